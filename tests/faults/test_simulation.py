"""A quick set of seeds, and proof that the simulation can fail."""

import inspect
import os
import subprocess
import sys
import textwrap

import pytest

from datanode.store.folder import VolumeFolder
from datanode.store.index import VolumeIndex
from master.courier import Courier
from master.leftovers import Leftovers
from master.mover import Mover
from master.server import Master
from master.writing import Writing
from tests.faults.simulation import simulate
from tests.support import ROOT

SEEDS_MAX = 200

BUGS = {
    "a small write is not synced": (
        VolumeFolder.append,
        "[data])\n            file.sync()",
        "[data])",
    ),
    "a new segment's name is not synced": (VolumeFolder.append, 'mode == "create"', "False"),
    "a failed copy is committed": (Mover._settle, "blob is None or fault", "blob is None"),
    "a drop ignores generations": (VolumeIndex.drop_up_to, " and row.generation <= most", ""),
    "a late delete ignores versions": (
        Writing._delete_requests,
        "file.first_version <= version <= file.version",
        "True",
    ),
    "the audit ignores uploads": (Leftovers.sort, "self._placer.leased_blobs() | ", ""),
    "the audit ignores moves": (Leftovers.sort, " | self._mover.busy", ""),
    "drops are not delivered": (Courier._deliver, "if drops :=", "if drops := [] and"),
    "damage is not repaired": (Master._repair_all, "self.repair.step()", "asyncio.sleep(0)"),
}


def plant(monkeypatch, method, right, wrong):
    source = textwrap.dedent(inspect.getsource(method))
    assert source.count(right) == 1
    names = dict(method.__globals__)
    exec(source.replace(right, wrong), names)
    monkeypatch.setattr(method, "__code__", names[method.__name__].__code__)


@pytest.mark.parametrize("seed", range(40))
def test_nothing_is_lost_or_revived_and_the_cluster_converges(seed):
    simulate(seed)


def test_a_seed_gives_the_same_run_in_another_process():
    script = "from tests.faults.simulation import simulate; print(simulate(7).trace.hexdigest())"
    environment = os.environ | {"PYTHONHASHSEED": "1"}
    there = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, env=environment)
    assert there.decode().strip() == simulate(7).trace.hexdigest() != simulate(8).trace.hexdigest()


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught(monkeypatch, bug):
    plant(monkeypatch, *BUGS[bug])
    with pytest.raises(AssertionError) as caught:
        for seed in range(SEEDS_MAX):
            simulate(seed)
    print(f"{bug}: caught by seed {seed}: {caught.value}")
