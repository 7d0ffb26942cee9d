import numpy as np
import pytest

from tests.tiger.scheduling.support import log_of, site_of
from tiger.errors import InputError
from workloads.jobs.reader import read_job_log
from workloads.jobs.tables import read_machines, read_profiles

SWF = """\
; MaxProcs: 64
 1  20 0  100  8 -1 -1  8  300 -1 1 7 1 -1 -1 1 -1 -1
 2  10 0    0 -1 -1 -1  4   -1 -1 1 3 1 -1 -1 1 -1 -1
 3  30 0   -1  2 -1 -1  2  300 -1 5 7 1 -1 -1 1 -1 -1
 1  20 0   40  8 -1 -1  8  300 -1 2 7 1 -1 -1 1 -1 -1
 4  40 0    5 -1 -1 -1 -1  300 -1 5 7 1 -1 -1 1 -1 -1
"""
SACCT = """\
JobID|User|Submit|Start|Elapsed|AllocCPUS|Timelimit
7_1|ann|2024-03-01T10:00:00|2024-03-01T10:00:05|1-02:03:04|8|2-00:00:00
7_1.batch||2024-03-01T10:00:05|2024-03-01T10:00:05|1-02:03:04|8|
8|bob|2024-03-01T10:01:00|2024-03-01T10:02:00|03:04|2|UNLIMITED
9|bob|2024-03-01T10:02:00|Unknown|00:00:00|2|Partition_Limit
"""
PROFILES = "kind,machine,run_s,cpu_w,memory_w,rise_c\na,x,1,2,3,4\nb,y,5,1,1,1\na,y,6,1,1,1\n"


@pytest.fixture
def saved(tmp_path):
    def save(text, name="log"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "text", [SWF, "\ufeff" + SWF.replace("\n", "\r\n"), SWF.replace("  ", "\t")]
)
def test_swf(saved, text):
    log = read_job_log(saved(text))
    assert (log.ids, log.run_s.tolist(), log.cores.tolist()) == (["2", "1"], [0, 100], [4, 8])
    assert log.processors == 64
    assert log.skipped == {"the log lacks its run time": 1, "the log lacks its processors": 1}


@pytest.mark.parametrize("text", [SACCT, SACCT.replace("\n", "|\n"), SACCT.replace("|", ",")])
def test_sacct(saved, text):
    log = read_job_log(saved(text))
    assert (log.ids, log.run_s.tolist(), log.cores.tolist()) == (
        ["7_1", "8"],
        [93_784, 184],
        [8, 2],
    )
    assert np.diff(log.submit_s) == 60
    assert log.estimate_s == pytest.approx([172_800, np.nan], nan_ok=True)
    assert log.user[0] != log.user[1]
    assert log.skipped == {"it never started": 1}


@pytest.mark.parametrize(
    ("heading", "cells"),
    [("ElapsedRaw", "90"), ("Start|End", "2024-03-01T10:00:30|2024-03-01T10:02:00")],
)
def test_sacct_without_elapsed(saved, heading, cells):
    log = read_job_log(saved(f"JobID|Submit|NCPUS|{heading}\n1|2024-03-01T10:00:00|2|{cells}\n"))
    assert log.run_s.tolist() == [90]


def sacct(*jobs):
    """Each job is its id, the minutes of its submission and start, its run time and its name."""
    lines = ["JobID|JobName|Submit|Start|Elapsed|NCPUS"]
    for job, submit, start, elapsed, name in jobs:
        started = "Unknown" if start is None else f"2024-03-01T10:{start:02}:00"
        lines.append(f"{job}|{name}|2024-03-01T10:{submit:02}:00|{started}|{elapsed}|4")
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize("quiet", [0, 5_000], ids=["early", "past the sampled lines"])
def test_a_quote_in_a_job_name_swallows_no_job(saved, quiet):
    names = ["x"] * quiet + ['"scan', "plot", '"scan', 'disk 3.5"', '"a" b', '"', '"']
    log = read_job_log(saved(sacct(*((at, 0, 1, "00:10", name) for at, name in enumerate(names)))))
    assert (len(log.ids), log.skipped) == (len(names), {})


def test_a_job_in_joined_dumps_runs_once_and_whole(saved):
    done = (1, 0, 1, "01:00", "done")
    first = sacct(done, (2, 1, 2, "03:00", "runs"), (3, 2, None, "00:00", "waits"))
    second = sacct(done, (2, 1, 2, "09:00", "runs"), (3, 2, 8, "02:00", "waits"))
    for text in (first + second, second + first):
        log = read_job_log(saved(text))
        assert (log.ids, log.run_s.tolist(), log.skipped) == (["1", "2", "3"], [60, 540, 120], {})


def test_truncated_parts_add_up_but_a_requeued_job_runs_again(saved):
    parts = sacct((1, 0, 0, "05:00", "a"), (1, 0, 5, "02:00", "a"), (1, 9, 9, "01:00", "a"))
    assert read_job_log(saved(parts)).run_s.tolist() == [420, 60]


def test_joined_swf_logs(saved):
    assert read_job_log(saved(SWF + SWF)).ids == ["2", "1"]


def test_any_table_of_jobs_through_a_mapping(saved):
    path = saved(
        "Queued;Took;CPUs;Who\n20240301T100000;1:30:00;4;Ann\n20240301T100100;2 min;8; ann\n"
    )
    columns = {"submit_s": "Queued", "run_s": "Took", "cores": "CPUs", "user": "Who"}
    log = read_job_log(path, columns=columns)
    assert (log.run_s.tolist(), np.diff(log.submit_s), len(set(log.user))) == ([5_400, 120], 60, 1)


def test_kinds_come_from_the_table_or_a_file(saved):
    assert read_job_log(saved("submit_s,run_s,cores,kind\n5,1,1,a\n0,1,1,\n")).kind == [None, "a"]
    assert read_job_log(saved(SWF), saved("job,kind\n1,a\n", "kinds")).kind == [None, "a"]
    with pytest.raises(InputError, match="names no job"):
        read_job_log(saved(SWF), saved("job,kind\n99,a\n", "kinds"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SACCT.partition("\n")[2], "has no header; use sacct"),
        ("JobID|JobName|AllocCPUS|State\n1|a|2|COMPLETED\n", "no column Submit"),
        ("submit_s,run_s,cores\n0,-5,1\n", "row 2: run_s is negative"),
        (SWF.splitlines()[3], "no job that can run"),
        ("job,submit_s,run_s,cores\na,0,5,1\nTotal,0,5,1\n", "row 3 is the total of the others"),
        ("job,submit_s,run_s,cores\na,0,5,1\na,0,5,1\n", "row 3 repeats job 'a'"),
        ("", "is empty"),
    ],
)
def test_bad_logs(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_job_log(saved(text))


def test_fitting_a_log_to_a_site():
    log = log_of((100, 60, 100), (150, 120, 1), (200, 30, 51))
    fitted = log.fitted(site_of(), scale=True, utilization=0.5)
    assert fitted.cores.tolist() == [12, 1, 7]
    assert fitted.submit_s == pytest.approx([0, 87.5, 175])  # 1,050 core-seconds on 6 cores.
    assert log.fitted(site_of(), processors=200, time_scale=2).cores.tolist() == [6, 1, 4]


def test_profiles_need_each_kind_on_each_machine_once(saved):
    assert read_profiles(saved(PROFILES + "b,x,7,1,1,1\n")).run_s.tolist() == [[1, 6], [7, 5]]
    with pytest.raises(InputError, match="no row for kind 'b' on machine 'x'"):
        read_profiles(saved(PROFILES))
    with pytest.raises(InputError, match="row 5: repeats 'a' on 'x'"):
        read_profiles(saved(PROFILES + "a,x,7,1,1,1\n"))


def test_the_example_machines_are_the_papers():
    machines = read_machines()
    assert machines.cores.tolist() == [2, 4, 8]
    assert machines.airflow_m3_s * 3_600 == pytest.approx([118, 200, 130])
