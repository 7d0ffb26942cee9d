"""`tiger slurm` sets the weights and drains of a real Slurm."""

import json
from contextlib import nullcontext

import pytest

from master.engines.slurm import cluster
from master.engines.slurm.jobs import NodeTraits, NotModelledError, check_modelled
from tests.master.engines.rig import set_inlet, until, watching, write_site
from tests.master.engines.slurm_rig import started
from tests.support import tiger, tiger_error, tiger_json
from tiger.programs import Finished

NAMES = ["n1", "n2", "n3"]


@pytest.fixture(scope="module")
def daemons():
    with started(NAMES) as slurm:
        yield slurm


@pytest.fixture
def slurm(daemons, tmp_path):
    daemons.env["XDG_STATE_HOME"] = str(tmp_path)
    yield daemons
    daemons.update("n[1-3]", "Weight=10")
    daemons.run("scontrol", "update", "NodeName=n[1-3]", "State=UNDRAIN", check=False)


@pytest.fixture
def site(tmp_path):
    return write_site(tmp_path, ["n3.example", "n2.example", "n1.example"])


def test_jobs_land_on_the_preferred_node_and_avoid_a_hot_one(slurm, site):
    shown = tiger("slurm", site, env=slurm.env).stdout
    assert "Modelled cooling saved" in shown
    assert slurm.job_lands_on() == "n1"

    before_w, after_w = tiger_json("slurm", site, "--apply", env=slurm.env)["modelled"]["cooling_w"]
    assert after_w < before_w
    assert slurm.job_lands_on() == "n3"

    set_inlet(site.parent, "n3.example", 35)
    changes = tiger_json("slurm", site, "--apply", env=slurm.env)["changes"]
    assert [(change["setting"], change["target"]) for change in changes] == [("drain", "n3")]
    assert slurm.job_lands_on() == "n2"

    for reading in ("28.5", "no reading"):
        set_inlet(site.parent, "n3.example", reading)
        assert tiger_json("slurm", site, env=slurm.env)["changes"] == []

    tiger("slurm", "--undo", env=slurm.env)
    assert set(slurm.column("%w").values()) == {"10"}
    assert set(slurm.column("%E").values()) == {"none"}


def test_a_watch_resumes_only_its_own_drains_and_keeps_the_operators_order(slurm, site):
    slurm.update("n1", "State=DRAIN", "Reason=bad fan | $(call me)")
    slurm.update("n3", "Weight=11")
    for name in NAMES:
        set_inlet(site.parent, f"{name}.example", 35)
    brief = ["--set", "protection.readings=1", "--set", "protection.readings_min=1"]
    with watching("slurm", site, "--apply", *brief, env=slurm.env) as metric:
        until(lambda: metric("rounds_total", outcome="done"))
        assert set(slurm.column("%T").values()) == {"drained"}
        assert metric("node_hot", host="n3.example") == 1
        weights = slurm.column("%w")
        assert sorted(NAMES, key=lambda name: int(weights[name])) == ["n2", "n1", "n3"]

        slurm.update("n2", "State=DRAIN", "Reason=new memory")
        for name in NAMES:
            set_inlet(site.parent, f"{name}.example", 20)
        until(lambda: slurm.column("%T")["n3"] == "idle")
    tiger("slurm", "--undo", env=slurm.env)
    assert slurm.column("%E") == {"n1": "bad fan | $(call me)", "n2": "new memory", "n3": "none"}
    assert slurm.column("%w") == {"n1": "10", "n2": "10", "n3": "11"}


def test_scheduling_with_no_partition_to_wait_in_changes_nothing(slurm, site):
    error = tiger_error("slurm", site, "--schedule", "fcfs", "--apply", env=slurm.env)
    assert "PartitionName=tiger Nodes=ALL State=DOWN" in error
    assert set(slurm.column("%w").values()) == {"10"}


def test_under_a_network_topology_parallel_jobs_stay_on_one_switch(tmp_path):
    switches = "SwitchName=a Nodes=n[1-2]\nSwitchName=b Nodes=n[3-4]\nSwitchName=top Switches=a,b\n"
    extra = "TopologyPlugin=topology/tree\nPartitionName=tiger Nodes=ALL State=DOWN\n"
    # The cheapest two nodes are on different switches.
    site = write_site(tmp_path, ["n3", "n2", "n4", "n1"])
    with started([*NAMES, "n4"], extra, switches) as slurm:
        slurm.env["XDG_STATE_HOME"] = str(tmp_path)
        tiers = {"n3": 1001, "n2": 1006, "n4": 1011, "n1": 1016}
        for name, weight in tiers.items():
            slurm.update(name, f"Weight={weight}")
        assert slurm.job_lands_on("-N2") == "n[2-3]"

        # Those weights are ours, from before the topology was set up.
        entries = [
            {"setting": "weight", "target": name, "original": "10", "ours": [str(weight)]}
            for name, weight in tiers.items()
        ]
        journal = {"format": 1, "engine": "slurm", "cluster": "test", "hot_hosts": []}
        (tmp_path / "tiger").mkdir()
        (tmp_path / "tiger/slurm.json").write_text(json.dumps(journal | {"entries": entries}))
        assert "network topology" in tiger_json("slurm", site, "--apply", env=slurm.env)["notes"][0]
        assert set(slurm.column("%w").values()) == {"10"}
        assert slurm.job_lands_on("-N2") in ("n[1-2]", "n[3-4]")

        set_inlet(tmp_path, "n3", 35)
        for options in ("-N2", "-n3"):
            slurm.run("sbatch", "-p", "tiger", options, "-o", "/dev/null", "--wrap", "true")
        changes = tiger_json("slurm", site, "--schedule", "fcfs", env=slurm.env)["changes"]
        assert [(change["setting"], change["after"]) for change in changes] == [
            ("nodes", "n2"),
            ("partition", "all"),
            ("drain", "tiger: inlet too hot"),
        ]


@pytest.mark.parametrize(
    ("plugin", "partition", "tree", "expected"),
    [
        ("topology/none", "", None, False),
        ("topology/default", "", None, False),
        ("topology/block", "", None, True),
        ("topology/flat", "", "", True),
        ("topology/flat", "", "b", False),
        ("topology/flat", "Topology=b", "b", True),
    ],
)
async def test_the_topologies_of_later_releases(monkeypatch, plugin, partition, tree, expected):
    """`tree` names the topology that has switches. The default one has no name."""

    async def show(*command):
        assert "topoconf" not in command
        shown = ""
        if command[-1] == "partition":
            shown = f"PartitionName=all State=UP\nPartitionName=fast {partition} State=UP\n"
        elif " ".join(command[3:]) == tree:
            shown = "SwitchName=s Level=0 LinkSpeed=0 Nodes=n1\n"
        return Finished("scontrol", 0, shown, "")

    monkeypatch.setattr(cluster, "attempt", show)
    assert await cluster.places_by_network({"TopologyPlugin": plugin}) == expected


@pytest.mark.parametrize(
    ("details", "shares"),
    [
        ({"OverSubscribe": "OK"}, True),
        ({"OverSubscribe": "NO"}, False),
        ({"OverSubscribe": "NO", "Exclusive": "NO"}, True),
        ({"OverSubscribe": "NO", "Exclusive": "NODE"}, False),
        ({"OverSubscribe": "OK", "Exclusive": "USER"}, False),
    ],
)
def test_exclusive_jobs_are_known_in_old_and_new_releases(details, shares):
    traits = NodeTraits(4, 1, 1000, counts_memory=False, whole_nodes=False, by_network=False)
    with nullcontext() if shares else pytest.raises(NotModelledError, match="exclusive"):
        check_modelled(details, traits)


@pytest.mark.parametrize(
    ("error", "refusals", "status"),
    [
        ("Resource temporarily unavailable", 3, 0),
        ("Resource temporarily unavailable", 99, 1),
        ("Invalid job id specified", 1, 1),
    ],
)
async def test_only_a_passing_refusal_is_tried_again(monkeypatch, error, refusals, status):
    answers = [Finished("scontrol", 0, "", ""), *[Finished("scontrol", 1, "", error)] * refusals]

    async def answer(*command):
        return answers.pop()

    monkeypatch.setattr(cluster, "attempt", answer)
    assert (await cluster.update_job("7", "Partition=all")).status == status
