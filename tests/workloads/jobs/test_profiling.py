"""Profiles fitted to made-up logs whose true values are known."""

import numpy as np
import polars as pl
import pytest

from tests.support import tiger, tiger_error, tiger_json
from tiger.errors import InputError
from tiger.tables.profiles import read_profiles
from tiger.tables.site import load_site
from workloads.jobs.profiling.fit import UndeterminedProfilesError, fit_profiles
from workloads.jobs.profiling.logs import read_readings, read_runs

SITE = """room = { rows = 1, racks_per_row = 2, nodes_per_rack = 3 }
nodes = [
    { count = 3, machine = "new", base_w = 140, cores = 8, core_w = 20 },
    { count = 3, machine = "old", base_w = 120, cores = 8, core_w = 35 },
]
"""
FIGURES = ["run_s", "cpu_w", "memory_w", "rise_c", "rise_s"]
TRUTH = {
    ("solve", "new"): (1500, 18, 2, 0.9, 120),
    ("solve", "old"): (3300, 32, 2.4, 1.6, 200),
    ("stream", "new"): (960, 8, 6, 0.6, 400),
    ("stream", "old"): (2300, 14, 7, 1.1, 600),
    ("parse", "new"): (600, 12, 3, 0.7, 60),
    ("parse", "old"): (1100, 22, 3, 1.3, 90),
}
BEGAN_S = 1_700_000_000


def made_up(seed=0, days=4.0, noise=1.0):
    """Two jobs at a time on each node. Jobs differ by 8% in time, and by 3% in heat."""
    random, runs, readings = np.random.default_rng(seed), [], []
    time_s = np.arange(0, days * 86_400, 60.0)
    for node in range(6):
        machine = "new" if node < 3 else "old"
        watts, memory_w, rise_c = np.zeros((3, len(time_s)))
        for _ in range(2):
            start_s = 0
            while (start_s := start_s + round(random.exponential(400))) < time_s[-1]:
                kind, cores = random.choice(["solve", "stream", "parse"]), random.integers(1, 5)
                run_s, cpu, memory, rise, rise_s = TRUTH[kind, machine]
                end_s = start_s + round(run_s * random.normal(1, 0.08))
                heat = cores * random.normal(1, 0.03)
                busy = (start_s <= time_s) & (time_s < end_s)
                watts += busy * heat * (cpu + memory)
                memory_w += busy * heat * memory
                on, off = (np.exp(-(time_s - at_s).clip(0) / rise_s) for at_s in (start_s, end_s))
                rise_c += heat * rise * (off - on)
                runs.append((len(runs), kind, f"node{node}", start_s, end_s, cores))
                start_s = end_s
        errors = noise * random.normal(size=(4, len(time_s)))
        inlet_c = 20 + 2 * np.sin(time_s / 14_000)
        columns = {"time_s": BEGAN_S + time_s, "node": f"node{node}"}
        columns["power_w"] = 130 + 5 * node + watts + 4 * errors[0]
        columns["memory_w"] = 10 + memory_w + 0.5 * errors[1]
        columns["inlet_c"] = inlet_c + 0.2 * errors[2]
        columns["outlet_c"] = inlet_c + 8 + node + rise_c + 0.3 * errors[3]
        readings.append(pl.DataFrame(columns).with_columns(pl.col(pl.Float64).round(1)))
    log = pl.DataFrame(runs, ["job", "kind", "nodes", "start_s", "end_s", "cores"], orient="row")
    return log.with_columns(pl.col("start_s", "end_s") + BEGAN_S), pl.concat(readings)


@pytest.fixture(scope="module")
def logs():
    return made_up()


@pytest.fixture
def fitted(tmp_path):
    (tmp_path / "site.toml").write_text(SITE)

    def fit(log, readings, *options):
        log.write_csv(tmp_path / "log.csv")
        readings.write_csv(tmp_path / "readings.csv")
        site = load_site(tmp_path / "site.toml")
        runs = read_runs(tmp_path / "log.csv", site.hosts)
        return fit_profiles(
            site, runs, read_readings(tmp_path / "readings.csv", site.hosts), *options
        )

    return fit


def worst_error(rows):
    rows = list(rows)
    found = [[row[name] for name in FIGURES] for row in rows]
    return np.nanmax(
        abs(np.array(found, float) / [TRUTH[r["kind"], r["machine"]] for r in rows] - 1)
    )


@pytest.mark.parametrize("seed", range(3))
def test_every_figure_is_within_five_per_cent(fitted, seed):
    table = fitted(*made_up(seed)).table
    assert len(table) == len(TRUTH) and table["rise_s"].count() >= 4
    assert worst_error(table.to_dicts()) < 0.05


def test_the_command_reads_sacct_and_writes_what_the_simulator_reads(tmp_path, logs):
    log, readings = logs
    dates = pl.from_epoch(pl.col("start_s", "end_s")).dt.strftime("%Y-%m-%dT%H:%M:%S")
    lines = [
        "JobID|JobName|NodeList|Start|End|NCPUS|State",
        "9999|parse|None assigned|None|Unknown|1|PENDING",
    ]
    for job, kind, node, start, end, cores in log.with_columns(dates).iter_rows():
        place = f"{node.upper()[:4]}[{node[4:]}]|{start}"
        lines += [f"{job}|{kind}|{place}|Unknown|{cores}|RUNNING"] * (job % 7 == 0)
        lines += [f"{job}|{kind}|{place}|{end}|{cores}|COMPLETED"]
        lines += [f"{job}.batch|batch|{place}|{end}|{cores}|COMPLETED"]
        lines += [f"{job + 10_000}|{kind}|{place}|{start}|{cores}|CANCELLED by 7"]
    for name, text in {"site.toml": SITE, "sacct.txt": "\n".join(lines)}.items():
        (tmp_path / name).write_text(text)
    glitch = pl.when(pl.int_range(pl.len()) % 50 > 0).then("outlet_c").otherwise(0)
    readings.with_columns(outlet_c=glitch).rename({"power_w": "W"}).write_csv(tmp_path / "r.csv")
    command = ["profile", "site.toml", "sacct.txt", "r.csv", "--column", "readings.power_w=W"]

    result = tiger_json(*command, "--out", "profiles.csv", cwd=tmp_path)
    assert worst_error(result["profiles"]) < 0.05
    profiles = read_profiles(tmp_path / "profiles.csv")
    assert profiles.machines == ("new", "old")
    assert profiles.rise_s[profiles.kinds.index("stream"), 1] == pytest.approx(600, rel=0.05)
    assert "each figure is within" in tiger(*command, "--kind", "solve", cwd=tmp_path).stdout

    error = tiger_error(*command, "--tolerance=0.001", "--out", "none.csv", cwd=tmp_path)
    assert "is known only to" in error and not (tmp_path / "none.csv").exists()


def test_a_job_is_shared_evenly_among_its_nodes(tmp_path):
    (tmp_path / "log.csv").write_text('kind,nodes,start_s,end_s,cores\na,"n[1-2],far",0,9,12\n')
    runs = read_runs(tmp_path / "log.csv", ["n2.example", "n1.example"])
    assert runs.select("node", "cores").rows() == [(1, 4), (0, 4), (None, 4)]


def test_kinds_that_are_not_wanted_still_explain_their_heat(fitted, logs):
    log, readings = logs
    named = pl.when(kind="parse").then(pl.format("parse-{}", "job")).otherwise("kind")
    log = log.with_columns(kind=named)
    with pytest.raises(InputError, match="The busiest are solve, stream"):
        fitted(log, readings)
    readings = readings.drop("memory_w").with_columns(pl.col("node").replace("node5", "far"))
    result = fitted(log.with_columns(pl.col("job").cast(float)), readings, ["solve"])
    assert result.notes[0] == "readings on hosts that the site lacks are left out"
    assert result.table["cpu_w"].to_list() == pytest.approx([20, 34.4], rel=0.05)
    assert "all watts count as cpu_w" in result.notes[-1]


def shifted(readings, hours):
    return readings.with_columns(pl.col("time_s") + 3_600 * hours)


def with_twins(log):
    """Each `parse` is two jobs of different kinds, which start and end together."""
    twins = log.filter(kind="parse").with_columns(pl.col("job") + 10**6, kind=pl.lit("twin"))
    return pl.concat([log, twins])


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (
            lambda log, rows: (log.remove(pl.col("nodes") > "node2", kind="parse"), rows),
            "'parse' on 'old' never ran",
        ),
        (lambda log, rows: (with_twins(log), rows), "power of 'twin' on 'new' is not known"),
        (lambda log, rows: (log, rows.filter(pl.col("node") < "node3")), "no node of 'old'"),
        (lambda log, rows: (log, shifted(rows, 24 * 30)), "from the time of the jobs"),
        (lambda log, rows: (log, shifted(rows, -1)), r"best if \+1 h"),
        (lambda log, rows: (log, rows.with_columns(outlet_c=40)), "the rise of .* is not known"),
        (lambda log, rows: (log, rows.gather_every(2_000)), "the power of"),
        (lambda log, rows: made_up(days=0.1), "runs are too few"),
        (lambda log, rows: made_up(noise=30), "for the noise"),
    ],
)
def test_logs_that_cannot_determine_the_profiles_are_refused(fitted, logs, spoil, reason):
    with pytest.raises(UndeterminedProfilesError, match=reason):
        fitted(*spoil(*logs))
