"""`tiger slurm --schedule` places the jobs of a real Slurm."""

import asyncio
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from master.engines.room import EngineRoom
from master.engines.slurm import queue
from monitor.job_policies import BUILT_IN, load_scheduler
from tests.master.engines.rig import end, set_inlet, until, watching, write_site
from tests.master.engines.slurm_rig import started
from tests.support import tiger_error, tiger_json
from tiger.scheduling.cluster import ComputeCluster, ComputeJob
from tiger.tables.hostlist import expand
from tiger.tables.profiles import read_profiles
from tiger.tables.site import load_site
from tiger.thermal.cooling import cool
from workloads.jobs.simulator import LogReplay

HOSTS = ["n3", "n1", "n4", "n2"]
EXTRA = """
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=10
PartitionName=short Nodes=ALL MaxTime=60
PartitionName=tiger Nodes=ALL State=DOWN Alternate=short
"""
OWN_POLICY = """
import numpy as np

def policy(cluster, job):
    if cluster.free.sum() >= job.cores:
        return np.diff(np.minimum(cluster.free[::-1].cumsum(), job.cores), prepend=0)[::-1]
"""


class Jobs:
    """Each job notes its nodes when it starts, and ends once the file `end` is there."""

    def __init__(self, slurm, folder):
        self.slurm, self.folder, self.env = slurm, folder, slurm.env
        self.site = write_site(folder, HOSTS)

    def submit(self, *options):
        script = (
            f"cd {self.folder}; echo $SLURM_JOB_ID $SLURM_JOB_NODELIST >> ran; "
            "until [ -e end ]; do sleep 0.2; done"
        )
        usual = ["--parsable", "-ptiger", "-t10", "-o/dev/null"]
        return self.slurm.run("sbatch", *usual, *options, "--wrap", script).strip()

    def ran(self):
        (self.folder / "ran").touch()
        rows = [line.split() for line in (self.folder / "ran").read_text().splitlines()]
        assert len(dict(rows)) == len(rows), "a job ran twice"
        return {job: set(expand(nodes)) for job, nodes in rows}

    def field(self, name, *options):
        rows = self.slurm.run("squeue", "-h", f"--Format=JobID:0 ,{name}:0", *options)
        return {job: value for job, _, value in (row.partition(" ") for row in rows.splitlines())}

    def let_end(self):
        (self.folder / "end").touch()

    def scheduler(self, policy="fcfs", profiles=None):
        """The rounds of a watch, in this process."""
        room = EngineRoom(load_site(self.site), self.folder)
        jobs = queue.SlurmQueue(load_scheduler(policy), profiles)
        asyncio.run(jobs.prepare(room))

        def one_round():
            asyncio.run(room.sense([]))
            outcomes = asyncio.run(jobs.dispatch(room, True)).outcomes
            return {c.target.split()[1]: (outcome, c.after, c.reason) for outcome, c in outcomes}

        return one_round


@pytest.fixture(scope="module")
def daemons():
    with started(sorted(HOSTS), EXTRA) as slurm:
        yield slurm


@pytest.fixture
def jobs(daemons, tmp_path, monkeypatch):
    daemons.env["XDG_STATE_HOME"] = str(tmp_path)
    monkeypatch.setenv("SLURM_CONF", daemons.env["SLURM_CONF"])
    jobs = Jobs(daemons, tmp_path)
    yield jobs
    jobs.let_end()
    daemons.run("scancel", "--me")
    daemons.update("n[1-4]", "Weight=10")
    for name in HOSTS:
        daemons.run("scontrol", "update", f"NodeName={name}", "State=UNDRAIN", check=False)
    until(lambda: not jobs.field("State") and set(daemons.column("%T").values()) == {"idle"})


BATCH = [
    (["-Jchess"], 1, {}),
    (["-Jvideo", "-c2"], 2, {"part_cores": 2}),
    (["-Jgraph", "-N2", "--ntasks-per-node=1"], 2, {"apart": True}),
    (["-Jstream", "--mem=600"], 1, {"core_mb": 0, "node_mb": 600}),
    (["-Jparse", "--mem=600"], 1, {"core_mb": 0, "node_mb": 600}),
    (["-Jroute"], 1, {}),
]


@pytest.mark.parametrize("policy", [*BUILT_IN, "own"])
def test_jobs_run_where_the_simulator_puts_them_and_never_on_a_hot_node(jobs, policy):
    if policy == "own":
        (jobs.folder / "own.py").write_text(OWN_POLICY)
        policy = f"{jobs.folder}/own.py"
    site, profiles = load_site(jobs.site), read_profiles()
    cluster = ComputeCluster(site, profiles)
    cluster.free_mb[:] = 1000
    cluster.close(np.array(HOSTS) == "n3")
    for host, inlet_c in zip(HOSTS, cool(site, cluster.idle_w).inlet_c, strict=True):
        set_inlet(jobs.folder, host, 35 if host == "n3" else inlet_c)
    kinds = [profiles.kinds.index(options[0][2:]) for options, *_ in BATCH]
    batch = [
        ComputeJob(number, 0, 600, cores, 600, 0, kind, core_mb=10)._replace(**shape)
        for number, ((_, cores, shape), kind) in enumerate(zip(BATCH, kinds, strict=True))
    ]
    simulated = LogReplay(cluster, load_scheduler(policy)(cluster), batch, 60).run(lambda _: None)
    assert not simulated.start_s.any()

    ids = [jobs.submit(*options) for options, *_ in BATCH]
    jobs.scheduler(policy, "example")()
    until(lambda: len(jobs.ran()) == len(ids))
    assert jobs.ran() == {ids[n]: {HOSTS[at] for at in simulated.nodes[n]} for n in range(len(ids))}

    # More than the cores that are left, so some must wait for the first to end.
    ids += [jobs.submit("-n3") for _ in range(3)]
    chosen = jobs.scheduler(policy, "example")()
    assert len(chosen) <= 1
    jobs.let_end()
    until(lambda: chosen.update(jobs.scheduler(policy, "example")()) or not jobs.field("State"))
    assert set(map(jobs.field("State", "-tall").get, ids)) == {"COMPLETED"}
    assert {job: set(nodes.split(",")) for job, (_, nodes, _) in chosen.items()} == {
        job: jobs.ran()[job] for job in ids[len(BATCH) :]
    }
    assert "n3" not in set.union(*jobs.ran().values())


def test_without_apply_it_only_shows_its_choices(jobs):
    job = jobs.submit()
    shown = tiger_json("slurm", jobs.site, "--schedule", "min-energy", env=jobs.env)
    assert shown["changes"][0] == {
        "setting": "nodes",
        "target": f"job {job}",
        "before": "",
        "after": "n3",
        "reason": "cheapest to power and cool; inlet 20.0 °C",
    }
    assert (jobs.field("Partition"), jobs.field("ReqNodes")) == ({job: "tiger"}, {job: ""})
    error = tiger_error(
        "slurm", jobs.site, "--schedule=tash", "--set=nodes.0.cores=8", env=jobs.env
    )
    assert "n1 (4 CPUs)" in error


def test_tasa_follows_the_sensors(jobs):
    for host, inlet_c in zip(HOSTS, [24, 22, 17, 26], strict=True):
        set_inlet(jobs.folder, host, inlet_c)
    job = jobs.submit()
    assert jobs.scheduler("tasa")()[job][1] == "n4"


def test_slurm_shares_a_job_among_its_nodes_as_we_expect(jobs):
    """If it did not, the later jobs would find their cores taken."""
    ids = [jobs.submit(*options.split()) for options in ("-n6", "-n2 -c2", "-c3", "-n3")]
    chosen = jobs.scheduler()()
    until(lambda: len(jobs.ran()) == len(ids), 20)
    assert jobs.ran() == {job: set(chosen[job][1].split(",")) for job in ids}


def test_jobs_that_we_do_not_model_are_passed_through_untouched(jobs):
    first = jobs.submit("--job-name", "a|b\nJobId=1 Features=x\n   UserId=me")
    reasons = {
        "--array=1-3%1": "array",
        f"--dependency=afterok:{first}": "dependency",
        "--constraint=fast": "constraints",
        "--nodelist=n2": "names nodes",
        "--exclude=n2": "names nodes",
        "--exclusive": "exclusive",
        "--gres=card:1": "generic resources",
        "--hold": "held",
        "--begin=now+1hour": "later",
        "--contiguous": "network",
        "--overcommit -n9": "layout",
    }
    ids = {jobs.submit(*options.split()): reason for options, reason in reasons.items()}
    chosen = {job.partition("_")[0]: choice for job, choice in jobs.scheduler()().items()}
    assert chosen.pop(first)[0] == "placed"
    assert {job: (outcome, ids[job] in why) for job, (outcome, _, why) in chosen.items()} == (
        dict.fromkeys(ids, ("passed", True))
    )
    assert set(jobs.field("Partition").values()) == {"short"}
    assert sorted(filter(None, jobs.field("ReqNodes").values())) == ["n2", "n3"]


def test_slurm_keeps_its_limits_and_a_job_that_does_not_start_loses_its_nodes(jobs, monkeypatch):
    job, one_round = jobs.submit("-t120"), jobs.scheduler()
    jobs.slurm.run("scontrol", "update", f"JobId={job}", "AdminComment=billed to $(physics)")
    assert one_round()[job][0] == "placed"
    until(lambda: jobs.field("Reason")[job] == "PartitionTimeLimit")
    assert one_round() == {}
    monkeypatch.setattr(queue, "START_MAX_S", -1)
    assert one_round()[job] == ("unpinned", "", "it has not started on them (PartitionTimeLimit)")
    assert jobs.field("ReqNodes") == {job: ""}
    assert jobs.field("admin_comment") == {job: "billed to $(physics)"}
    assert one_round() == jobs.ran() == {}


def test_a_requeued_job_is_not_held_to_a_node_that_has_failed(jobs):
    job, one_round = jobs.submit(), jobs.scheduler()
    node = one_round()[job][1]
    until(jobs.ran)
    jobs.slurm.update(node, "State=DRAIN", "Reason=bad fan")
    jobs.slurm.run("scontrol", "requeue", job)
    assert until(one_round)[job][0] == "unpinned"
    assert jobs.field("ReqNodes") == {job: ""}


def test_undo_releases_every_job(jobs):
    placed = jobs.submit("-t120")
    jobs.scheduler()()
    waiting = [jobs.submit(), jobs.submit("--array=1-2"), jobs.submit(":", "-n1")]
    result = tiger_json("slurm", "--undo", env=jobs.env)
    assert "State=INACTIVE" in result["notes"][0]
    assert "tiger" not in jobs.field("Partition").values()
    assert jobs.field("ReqNodes")[placed] == ""
    until(lambda: waiting[0] in jobs.ran())

    jobs.slurm.run(*result["notes"][0].partition(": ")[2].split())
    try:
        later = jobs.submit()
        assert jobs.field("Partition")[later] == "short"
    finally:
        jobs.slurm.run("scontrol", "update", "PartitionName=tiger", "State=DOWN")


def test_a_kill_in_the_middle_of_a_round_loses_nothing(jobs, capfd):
    ids = [jobs.submit() for _ in range(20)]
    # This scontrol kills its caller after the fifth update of a job.
    (jobs.folder / "scontrol").write_text(f"""#!/bin/sh
        {shutil.which("scontrol")} "$@" || exit
        case "$2" in JobId=*) echo >> {jobs.folder}/updates ;; *) exit 0 ;; esac
        [ "$(wc -l < {jobs.folder}/updates)" -lt 5 ] || kill -9 $PPID
    """)
    (jobs.folder / "scontrol").chmod(0o755)
    command = ["slurm", jobs.site, "--schedule", "min-energy", "--apply"]
    env = jobs.env | {"PATH": f"{jobs.folder}{os.pathsep}{jobs.env['PATH']}"}
    killed = subprocess.Popen([sys.executable, "-m", "tiger", *command, "--watch"], env=env)
    try:
        assert killed.wait(120) == -9
    finally:
        end(killed)
    assert list(jobs.field("Partition").values()).count("tiger") == 15

    with watching(*command, env=jobs.env) as metric:
        until(lambda: len(jobs.ran()) == 16)
        until(lambda: metric("waiting_jobs") == 4)
        jobs.let_end()
        until(lambda: not jobs.field("State"))
        counts = {
            outcome: metric("jobs_total", outcome=outcome) for outcome in ("placed", "passed")
        }
    assert counts == {"placed": 15, "passed": 0}
    assert capfd.readouterr().err.count("): cheapest to power and cool; inlet 20.0 °C") == 15
    assert sorted(jobs.ran()) == sorted(ids)
    assert set(map(jobs.field("State", "-tall").get, ids)) == {"COMPLETED"}
