from dataclasses import replace

import polars as pl
import pytest

from tests.browser import HOSTILE, open_page
from tiger.tables.site import load_site
from workloads.report import print_summary, write_report, write_results, write_series
from workloads.simulator.options import Options
from workloads.simulator.run import simulate
from workloads.traces.zipf import Zipf

TARIFF = {"price_per_kwh": 0.2, "co2_kg_per_kwh": 0.5, "currency": "EUR"}
SITE = load_site("small", {"tariff": TARIFF})


@pytest.fixture(scope="module")
def results():
    trace = Zipf(files=200, duration_s=6 * 3_600, rate_per_s=0.1).trace()
    ours = simulate(SITE, trace, "min-energy", Options(warmup_s=3_600))
    always_on = simulate(SITE, trace, "random", Options(warmup_s=3_600, sleep="never"))
    return {"min-energy": ours, HOSTILE: replace(always_on, broken_limits=("It was slow.",))}


@pytest.mark.parametrize(("suffix", "read"), [("csv", pl.read_csv), ("parquet", pl.read_parquet)])
def test_a_year_of_idle_disks_costs_what_it_does_by_hand(results, tmp_path, suffix, read):
    write_results(SITE, results, tmp_path / f"out.{suffix}", {"seed": 3, "set": ["a=1"]})
    ours, idle = read(tmp_path / f"out.{suffix}").to_dicts()
    it_kwh = 6 * (70 + 50 + 4 * 5.3) * 8_760 / 1_000
    cop = 0.0068 * idle["mean_supply_c"] ** 2 + 0.0008 * idle["mean_supply_c"] + 0.458
    kwh = it_kwh * (1 + 1 / cop)
    year = [idle[key] for key in ("kwh_per_year", "cost_per_year", "co2_kg_per_year")]
    assert year == pytest.approx([kwh, 0.2 * kwh, 0.5 * kwh], rel=1e-3)
    assert ours["total_saved"] == pytest.approx(1 - ours["kwh_per_year"] / idle["kwh_per_year"])
    assert (idle["total_saved"], idle["seed"], idle["payback_s"]) == (0, 3, None)


def test_the_series_adds_up_to_the_totals(results, tmp_path):
    write_series(SITE, results, tmp_path / "series.csv")
    series = pl.read_csv(tmp_path / "series.csv").filter(policy="min-energy")
    energy_j = (series["it_w"] * series["length_s"]).sum()
    assert energy_j == pytest.approx(results["min-energy"].it_energy_j)
    for parts, whole in (("^node.*$", series["it_w"].to_numpy()), ("^disks_.*$", 24)):
        assert series.select(parts).sum_horizontal().to_numpy() == pytest.approx(whole)


def test_the_terminal_names_the_baseline_and_broken_limits(results, capsys):
    print_summary(SITE, results)
    out = capsys.readouterr().out
    assert f"Savings are against {HOSTILE}." in out and f"{HOSTILE}: It was slow." in out
    for kind in results[HOSTILE].responses:
        (line,) = (line for line in out.splitlines() if line.startswith(f"Reads of {kind.size}"))
        assert float(line.split()[-1]) == pytest.approx(kind.mean_response_s, rel=0.01)
    assert "Reads of under 1 MB" in out
    assert f"{results[HOSTILE].requests:,}" in out and "Payback" not in out


async def test_the_page_draws_every_figure(results, tmp_path):
    write_report(SITE, results, tmp_path / "report.html", {"trace": HOSTILE})
    ours, base = (run.it_energy_j + run.cooling_energy_j for run in results.values())
    async with open_page((tmp_path / "report.html").as_uri(), offline=True) as page:
        assert await page.locator("h1").text_content() == f"min-energy against {HOSTILE}"
        saved_kwh = (base - ours) / results[HOSTILE].span_s * 8.76
        energy, money, *_ = await page.locator(".tile strong").all_text_contents()
        assert float(energy.removesuffix(" kWh").replace(",", "")) == pytest.approx(saved_kwh, 0.02)
        assert float(money.removesuffix(" EUR")) == pytest.approx(0.2 * saved_kwh, 0.02)
        await page.get_by_text("give a listing of all the files").wait_for()
        assert await page.locator(".plot:has(svg)").count() == 10
        assert await page.locator("img, main a").count() == 0
