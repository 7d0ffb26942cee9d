import json

import pytest

from tests.support import tiger, tiger_error, tiger_json

FILE_BYTES = 10**10


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """10 TB in a thousand files, of which one is read each hour for two days."""
    folder = tmp_path_factory.mktemp("estimate")
    api = {"name": "GetObject", "bucket": "b", "tx": FILE_BYTES}
    reads = [
        {"time": f"2026-03-{1 + n // 24:02}T{n % 24:02}:00:00Z", "api": api | {"object": f"f{n}"}}
        for n in range(49)
    ]
    (folder / "audit.log").write_text("\n".join(map(json.dumps, reads)))
    (folder / "list").write_text("".join(f"{FILE_BYTES} ./f{n}\n" for n in range(1000)))
    (folder / "other").write_text("".join(f"{FILE_BYTES} ./g{n}\n" for n in range(1000)))
    return folder


def estimate(folder, *options):
    return tiger_json("estimate", "audit.log", "--disk-size", "2TB", *options, cwd=folder)


@pytest.mark.parametrize(("today", "raw", "disks"), [("4+2", 1.5, 11), ("3", 3, 22)])
def test_today_always_spins_on_disks_that_fit_the_listing(folder, today, raw, disks):
    found = estimate(folder, "--files", "list", "--today", today, "--report", "page.html")
    now, ours = found["policies"]["today"], found["policies"]["min-energy"]
    assert now["stored_bytes"] == ours["stored_bytes"] == 1000 * FILE_BYTES
    assert now["raw_per_stored"] == pytest.approx(raw)
    assert now["disk_energy_j"] / now["span_s"] == pytest.approx(disks * 5.3, rel=0.05)
    assert now["asleep_energy_j"] == 0 < ours["asleep_energy_j"]
    saved_kwh = now["kwh_per_year"] - ours["kwh_per_year"]
    assert 0 < found["kwh_saved_per_year"] == pytest.approx(saved_kwh)
    assert found["cost_saved_per_year"] == pytest.approx(0.12 * saved_kwh)
    (note,) = found["notes"]
    assert f"on {disks} disks" in note and note in (folder / "page.html").read_text()


def test_it_says_when_the_listing_is_missing_or_of_other_files(folder):
    text = tiger("estimate", "audit.log", "--set", "tariff.currency=EUR", cwd=folder).stdout
    assert text.startswith("TIGER would save") and "EUR" in text.splitlines()[0]
    assert "no listing" in text and "% full" in text
    assert "49 files that the log reads" in estimate(folder, "--files", "other")["notes"][1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--today", "raid"], "as 8+2"),
        (["--disks", "4"], "needs 10 disks"),
        (["--site", "cold", "--disks", "40"], "either --site"),
    ],
)
def test_bad_options_are_explained(folder, options, message):
    assert message in tiger_error("estimate", "audit.log", *options, cwd=folder)
