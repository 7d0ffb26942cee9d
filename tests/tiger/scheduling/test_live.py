"""Rounds against a queue that is only described."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.job_policies import BUILT_IN, load_scheduler
from tests.tiger.scheduling.support import job, site_of
from tiger.errors import InputError
from tiger.scheduling.cluster import ComputeCluster
from tiger.scheduling.live import LiveScheduler, PlacedJob, QueueState

IDLE = QueueState(
    now_s=0.0,
    busy=np.zeros(3, int),
    memory_mb=np.full(3, 100.0),
    free_mb=np.full(3, 100.0),
    closed=np.zeros(3, bool),
    measured_c=np.full(3, np.nan),
    order=np.arange(3),
)


def live(policy="fcfs", **tables):
    site = site_of(shares=[0.1, 0.5, 0.02], **tables)
    return LiveScheduler(ComputeCluster(site), load_scheduler(policy))


def chosen(scheduler, **state):
    choices = scheduler.choose(replace(IDLE, **state))
    return {c.job.number: c.reason if c.nodes is None else c.nodes.tolist() for c in choices}


def three(strategy):
    return st.lists(strategy, min_size=3, max_size=3).map(np.array)


@pytest.mark.parametrize("policy", BUILT_IN)
@settings(max_examples=25)
@given(
    three(st.integers(0, 4)),
    three(st.sampled_from([False, False, True])),
    three(st.sampled_from([20.0, 100.0])),
    st.lists(
        st.tuples(st.integers(1, 4), st.integers(1, 3), st.booleans(), st.sampled_from([0, 30])),
        max_size=6,
    ),
    st.booleans(),
)
def test_no_node_is_given_more_than_it_has(policy, busy, closed, free_mb, shapes, backfill):
    scheduler = live(policy, jobs={"backfill": backfill})
    waiting = [
        job(number, parts * part)._replace(part_cores=part, apart=apart, core_mb=core_mb)
        for number, (parts, part, apart, core_mb) in enumerate(shapes)
    ]
    state = replace(IDLE, busy=busy, closed=closed, free_mb=free_mb, waiting=waiting)
    choices = scheduler.choose(state)
    assert len({choice.job.number for choice in choices}) == len(choices)
    cores, memory_mb = busy.copy(), np.zeros(3)
    for each, nodes, reason in choices:
        if nodes is None:
            assert "cannot hold it" in reason or not busy.any()
            continue
        run = scheduler.cluster.running[each.number]
        assert run.nodes.tolist() == nodes.tolist() and not closed[nodes].any()
        assert run.cores.sum() == each.cores and not (run.cores % each.part_cores).any()
        assert not each.apart or (run.cores == each.part_cores).all()
        cores[nodes] += run.cores
        memory_mb[nodes] += run.cores * each.core_mb
    assert (cores <= 4).all() and (memory_mb <= free_mb).all()


def test_running_and_starting_jobs_hold_their_cores():
    running = [PlacedJob(job(0, 5), np.array([0, 1])), PlacedJob(job(1, 3), np.array([0]))]
    starting = [PlacedJob(job(2, 3), np.array([2])), PlacedJob(job(3, 1), np.array([0]))]
    waiting = [job(4, 1), job(5, 1)]
    choices = chosen(
        live(), busy=np.array([4, 4, 0]), running=running, starting=starting, waiting=waiting
    )
    assert choices == {3: "its nodes are hot, out of service or taken", 4: [2]}


def test_fair_order_counts_the_running_jobs():
    running = [PlacedJob(job(0, 11), np.arange(3))]
    waiting = [job(1, 1), job(2, 1)._replace(user=1)]
    scheduler = live(jobs={"order": "fair"})
    assert chosen(scheduler, busy=np.array([4, 4, 3]), running=running, waiting=waiting) == {2: [2]}


def test_no_job_waits_for_ever():
    full, old = np.full(3, 4), job(0, 1, submit_s=-101)
    choices = chosen(live(jobs={"wait_max_s": 100}), busy=full, waiting=[old, job(1, 1)])
    assert choices == {0: "it has waited for jobs.wait_max_s"}
    assert "even on an idle site" in chosen(live(lambda *_: None), waiting=[job(0, 1)])[0]


def test_a_faulty_policy_leaves_its_jobs_to_the_engine():
    def fails(cluster, each):
        if each.number == 2:
            raise InputError("line 3")
        return [1, 1, 0]

    waiting = [job(0, 2)._replace(part_cores=2), job(1, 2), job(2, 2), job(3, 2)]
    assert chosen(live(fails), waiting=waiting) == {
        0: "the policy's cores do not fit it",
        1: [0, 1],
        **dict.fromkeys([2, 3], "the policy failed: line 3"),
    }


def test_tasa_takes_new_jobs_at_its_next_round_and_remembers_which_nodes_were_busy():
    tasa, late = live("tasa"), job(1, 1, submit_s=10)
    measured_c, first = np.array([20.0, 22.0, 24.0]), np.array([4, 0, 0])
    assert chosen(tasa, measured_c=measured_c, waiting=[job(0, 1)]) == {0: [0]}
    assert chosen(tasa, measured_c=measured_c, now_s=290, busy=first, waiting=[late]) == {}
    assert chosen(tasa, measured_c=measured_c, now_s=301, waiting=[late]) == {1: [1]}
