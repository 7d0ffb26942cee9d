"""`--column` and units, through each command that reads a table."""

import pytest

from tests.support import tiger_error, tiger_json

TABLES = {
    "files": "Key,Len,Use\na,2,0.5\n",
    "trace": "When,Key,Len\n0,a,1000\n60,a,1000\n",
    "jobs": "Queued,Took,CPUs\n0,1:00:00,4\n",
    "weather": "When,Wet\n20250601T0000,59\n20250601T0100,59\n",
    "load": "time_s,Draw\n0,200 kW\n",
}
OF_FILES = ("name=Key", "size_kb=Len", "rate_per_s=Use")


@pytest.fixture
def run(tmp_path):
    for name, content in TABLES.items():
        (tmp_path / f"{name}.csv").write_text(content)

    def run(command, *columns, runner=tiger_json):
        return runner(*command.split(), *(f"--column={c}" for c in columns), cwd=tmp_path)

    return run


def test_plan(run):
    assert run("plan small files.csv --policy random", *OF_FILES)["files"] == 1


def test_a_trace_and_its_files(run):
    columns = ["time_min=When", "name=Key", "size_bytes=Len", *(f"files.{c}" for c in OF_FILES)]
    stats = run("trace stats trace.csv --files files.csv", *columns)
    assert (stats["span_s"], stats["existing_bytes"]) == (3_600, 2_000)


def test_jobs(run):
    result = run(
        "jobs compute jobs.csv --policy fcfs", "submit_s=Queued", "run_s=Took", "cores=CPUs"
    )
    assert result["policies"]["fcfs"]["jobs"] == 1


def test_weather_and_load(run):
    command = "cooling pod --weather weather.csv --load load.csv --control optimal"
    result = run(command, "time=When", "wet_bulb_f=Wet", "load.it_w=Draw")
    assert result["hours"] == 2
    assert result["controls"]["optimal"]["it_energy_kwh"] == pytest.approx(400, rel=0.15)


def test_a_wrong_name_is_explained(run):
    assert "did you mean 'name'" in run("plan small files.csv", "nme=Key", runner=tiger_error)
