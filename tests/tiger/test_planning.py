"""`tiger plan`, and the function under it."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from tests.support import shared, tiger, tiger_error, tiger_json
from tiger.errors import InputError
from tiger.placement.problem import Plan
from tiger.planning import plan
from tiger.policies import BUILT_IN
from tiger.tables.site import load_site
from tiger.tables.table import write_table

FILES = "name,size_bytes,rate_per_s\na,1000,2\nb,5000000,0.1\nc,0,0\n"


def referee(*args):
    command = [sys.executable, shared("tools/referee.py"), *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True).stdout


def refereed(site, files, policy):
    planned, out = plan(site, files, policy), files.with_name("plan.csv")
    write_table(out, planned.table())
    return planned.summary(), json.loads(referee("score", site, files, out))


@pytest.fixture
def files(tmp_path):
    (tmp_path / "files.csv").write_text(FILES)
    return tmp_path / "files.csv"


def test_every_policy_scores_as_the_referee_does(files):
    site = shared("sites/paper.toml")
    files.write_text(referee("files", site, 0.5))
    for policy in BUILT_IN:
        ours, theirs = refereed(site, files, policy)
        assert len(ours["broken_limits"]) == len(theirs.pop("broken_limits"))
        for key in ("it_w", "cooling_w", "supply_c", "mean_response_s", "slowdown"):
            assert ours[key] == pytest.approx(theirs[key], rel=0.005), (policy, key)


@pytest.mark.parametrize(("enclosure_off", "saving"), [("false", 0.12), ("true", 0.38)])
def test_min_energy_saves_by_the_referee(files, enclosure_off, saving):
    site, text = files.with_name("site.toml"), shared("sites/paper.toml").read_text()
    text = text.replace("enclosure_off = false", f"enclosure_off = {enclosure_off}")
    site.write_text(text.replace("../data", str(shared("data"))))
    saved = []
    for load in (0.3, 0.4, 0.5, 0.6):
        files.write_text(referee("files", site, load))
        ours, theirs = refereed(site, files, "min-energy")
        assert theirs["broken_limits"] == []
        assert ours["bound_cooling_w"] <= theirs["cooling_w"] <= 1.02 * ours["bound_cooling_w"]
        saved.append(theirs["cooling_saved"])
    assert np.mean(saved) >= saving


def test_the_command_writes_a_row_for_each_copy(files):
    out = files.with_name("plan.csv")
    got = tiger_json("plan", "small", files, "--out", out, "--set", "cooling.supply_c=follow")
    rows = pd.read_csv(out)
    assert rows["name"].tolist() == ["a", "a", "b", "b", "c", "c"]
    assert (rows["node"] // 2).groupby(rows["name"]).nunique().eq(2).all()
    assert rows["volume"].between(0, 3).all()
    assert got["policy"] == "min-energy"
    assert got["supply_c"] == got["allowed_supply_c"] > got["safe_supply_c"]


def test_the_table_shows_the_bound_and_both_supplies(files):
    text = tiger("plan", "small", files, "--policy", "tiger").stdout
    for words in (
        "Modelled",
        "bound",
        "the plan allows",
        "safe with all awake",
        "keep to the safe",
    ):
        assert words in text


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a,5,1", "row 5: the name 'a' is there twice"),
        ("Total,5001000,2.1", "row 5 is the total"),
        ("d,5,-1", "row 5: rate_per_s"),
        ("d,3000000000,0", "no room for a file of 3 GB"),
    ],
)
def test_bad_files_leave_the_last_plan_alone(files, row, message):
    files.write_text(FILES + row)
    out = files.with_name("plan.csv")
    out.write_text("earlier")
    assert message in tiger_error("plan", "small", files, "--out", out)
    assert out.read_text() == "earlier"


def test_the_plan_never_replaces_the_files(files):
    assert "would be overwritten" in tiger_error("plan", "small", files, "--out", files)
    assert files.read_text() == FILES


def test_the_function_takes_frames_dicts_and_functions(files):
    site, frame = load_site("small"), pd.read_csv(files)
    assert plan(site, frame).table().equals(plan("small", files).table())
    unnamed = {"size_bytes": [1e3], "rate_per_s": [1]}
    planned = plan(site, unnamed, lambda problem: Plan(np.array([[5, 23]])))
    assert planned.table().rows() == [(0, 1, 1), (0, 5, 3)]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"size_bytes": [1]}, "no rate_per_s"),
        ({"size_bytes": [1, 2], "rate_per_s": [1]}, "one entry a file"),
        ({"size_bytes": [1], "rate_per_s": [1], "name": ["a", "b"]}, "one entry a file"),
        ({"size_bytes": [1, 2], "rate_per_s": [1, np.nan]}, "rate_per_s of file 2 is nan"),
        ({"size_bytes": ["1"], "rate_per_s": [1]}, "list of numbers"),
    ],
)
def test_bad_columns(table, message):
    with pytest.raises(InputError, match=message):
        plan("small", table)
