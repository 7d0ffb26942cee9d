"""Plans, their scores and the bound, where the disks of a node differ."""

import numpy as np
import pytest

from tests.tiger.placement.builders import (
    GB,
    drawn_site,
    like_files,
    place,
    preset,
    problem_of,
    score,
    with_tables,
)
from tests.tiger.placement.test_every_policy import assert_sound
from tiger.errors import InputError
from tiger.placement.bound import lower_bound
from tiger.placement.guard import OVERLOADED, find_fault
from tiger.placement.problem import Files, Plan
from tiger.policies import BUILT_IN
from tiger.tables.site import load_site

FLASH = {"capacity_bytes": GB, "access_s": 1e-5, "active_w": 4, "idle_w": 1, "spins": False}


def one_machine(disks, flash_bytes_s=2e9, **tables):
    small = preset("small")
    shelves = {"enclosures": 2, "enclosure_w": 50, "enclosure_off_w": 5}
    return with_tables(
        small,
        disks=dict(small.spec.disks) | {"ssd": FLASH | {"transfer_bytes_s": flash_bytes_s}},
        nodes=[{"count": 1, "disk": disks} | shelves],
        **tables,
    )


@pytest.mark.parametrize("seed", range(16))
def test_plans_are_sound_and_none_beats_the_bound(seed):
    rng = np.random.default_rng(seed)
    site, count = drawn_site(rng), 2_000
    domain_bytes = np.sort(np.bincount(site.failure_domain, site.volumes.capacity_bytes))[::-1]
    copies = site.spec.copies
    room_bytes = min(domain_bytes[at:].sum() / (copies - at) for at in range(copies))
    size = rng.lognormal(0, 1, count)
    size = (size * rng.choice([0.05, 0.4, 0.9]) * room_bytes / size.sum()).astype(np.int64)
    rate, slowest_s = (rng.permutation(count) + 1.0) ** -0.8, 0.02 + size / 100e6
    rate *= rng.choice([1e-5, 1e-2, 0.2]) * len(site.volumes) / (rate @ slowest_s)
    problem = problem_of(site, Files(size, np.minimum(rate, 0.5 / slowest_s)))
    bound = lower_bound(problem)
    for policy in BUILT_IN:
        plan = place(policy, problem)
        assert_sound(problem, plan)
        cost = score(problem, plan)
        assert policy != "min-energy" or not cost.broken_limits
        if not cost.broken_limits:
            assert bound.it_w <= cost.it_w * (1 + 1e-6)
            assert bound.cooling_w <= cost.cooling_w * (1 + 1e-6)


def test_flash_never_sleeps_and_keeps_its_enclosure_on():
    site = one_machine(["ssd", *["nearline"] * 3], power={"enclosure_off": True})
    problem = problem_of(site, like_files(1, 1000, 0))
    assert score(problem, Plan(np.array([[2, 3]]))).it_w == pytest.approx(50 + 1 + 1.2 + 5)


def test_the_guard_holds_each_volume_to_its_own_size_and_domain():
    problem = problem_of(one_machine(["nearline", "ssd"] * 2), like_files(1, 1.5 * GB, 0))
    assert find_fault(problem, Plan(np.array([[0, 2]]))) is None
    assert "volume 1 of node 0" in find_fault(problem, Plan(np.array([[0, 1]])))
    assert "two copies in one volume" in find_fault(problem, Plan(np.array([[2, 2]])))


def test_an_overloaded_batch_is_placed_where_the_slowest_to_seek_streams_fastest():
    site = one_machine(["nearline", "ssd"], flash_bytes_s=100e6)
    assert OVERLOADED in place("pdc", problem_of(site, like_files(3, 10, 1e4), True)).reasons


def test_more_volume_domains_than_a_short_integer_counts():
    keys = {"service.failure_domain": "volume", "nodes.0.disks_per_enclosure": 11_000}
    problem = problem_of(load_site("small", keys), like_files(1, 1000, 0))
    assert find_fault(problem, Plan(np.array([[1, 1 + 2**16]]))) is None


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"disk": ["nearline", "sdd"], "disks_per_enclosure": 2}, "unknown disk 'sdd'"),
        ({"disk": ["nearline"] * 3}, "disk lists 3 disks, but .* disks_per_enclosure is 4"),
        ({"disk": []}, "disk should list entries"),
        ({"disk": ["nearline", "ssd"] * 2, "layout": "raid5"}, "array must be alike"),
    ],
)
def test_a_bad_list_of_disks(keys, message):
    with pytest.raises(InputError, match=message):
        load_site("small", {f"nodes.0.{key}": value for key, value in keys.items()})
