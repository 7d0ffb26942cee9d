from contextlib import suppress
from dataclasses import astuple, replace

import numpy as np
import pytest

import tiger
from monitor.control.controller import Controller
from tiger.errors import FullError, InputError
from tiger.placement.parity.coding import form_stripes
from tiger.placement.parity.groups import groups, reserve_bytes
from tiger.placement.parity.stripes import Due, find_stripe_fault, old_enough, to_rewrite
from tiger.placement.problem import NOWHERE, Conditions, Files
from tiger.policies import BUILT_IN, load_policy
from tiger.units import DAY_S

GB = 10**9


def room(parity="4+2", nodes=8, disks=3, **keys):
    changes = {"nodes.0.count": nodes, "nodes.0.enclosures": 1, "service.parity": parity}
    changes |= {"nodes.0.disks_per_enclosure": disks, "disks.nearline.capacity_bytes": 100 * GB}
    return tiger.load_site("cold", changes | keys)


def due_on(volumes, size_bytes, folder=0):
    size_bytes = np.broadcast_to(size_bytes, len(volumes)).astype(np.int64)
    none = np.zeros(len(volumes))
    return Due(size_bytes, none.astype(int) + folder, np.array(volumes), none > 0, none)


def stored(site, due):
    stored_bytes = np.zeros(len(site.volumes))
    np.add.at(stored_bytes, due.volumes, due.size_bytes[:, None])
    return replace(Conditions.empty(site), stored_bytes=stored_bytes)


@pytest.mark.parametrize("seed", range(40))
def test_no_domain_holds_two_lanes_and_every_coded_byte_lies_in_one(seed):
    rng = np.random.default_rng(seed)
    data, parity = rng.integers(1, 7), rng.integers(1, 4)
    site = room(f"{data}+{parity}", int(rng.integers(max(data + parity, 3), 13)), seed % 3 + 1)
    count, volumes = rng.integers(1, 400), len(site.volumes)
    first = rng.integers(rng.integers(1, volumes + 1), size=count)
    size_bytes = rng.lognormal(15, 2, count).clip(0, GB) * (rng.random(count) > 0.05)
    due = due_on((first[:, None] + [0, 3]) % volumes, size_bytes, rng.integers(9, size=count))
    due = replace(due, rewritten=rng.random(count) < seed % 2 / 5)
    conditions = replace(stored(site, due), writable=rng.random(volumes) > 0.1)

    stripes = form_stripes(site, due, conditions)

    lanes, ranges = {}, {}
    for blob, offset, size, stripe, lane, volume in zip(*stripes.members, strict=True):
        lanes.setdefault(stripe, {}).setdefault(lane, []).append((volume, size))
        ranges.setdefault(blob, []).append((offset, size, volume))
    for stripe, members in lanes.items():
        domains = [{site.failure_domain[v] for v, _ in lane} for lane in members.values()]
        domains += [{site.failure_domain[v]} for v in stripes.parity[stripe]]
        assert len(set.union(*domains)) == sum(map(len, domains)) == len(members) + parity
        longest = max(sum(size for _, size in lane) for lane in members.values())
        assert longest <= stripes.lane_bytes[stripe]
    for blob, pieces in ranges.items():
        offsets, sizes, homes = zip(*sorted(pieces), strict=True)
        assert [*offsets, due.size_bytes[blob]] == [0, *np.cumsum(sizes)]
        assert len(set(homes)) == 1
        assert homes[0] in due.volumes[blob] or not due.rewritten[blob]
    assert conditions.writable[stripes.parity].all()


def test_blobs_that_fill_their_groups_lanes_stay_where_they_are():
    site = room()
    due = due_on(groups(site, 6)[0][:5].repeat(40)[:, None], GB // 10)
    stripes = form_stripes(site, due, stored(site, due))
    assert (stripes.homes(200) == due.volumes[:, 0]).all()
    assert np.isin(stripes.parity, groups(site, 6)[0]).all()
    assert stripes.lane_bytes.sum() == 5 * GB


def test_blobs_on_one_volume_move_to_one_group_with_each_folder_together():
    site = room()
    due = due_on(np.zeros((80, 1), int), GB // 10, np.arange(80) % 4)
    stripes = form_stripes(site, due, stored(site, due))
    home = stripes.homes(80)
    assert [len(set(home[due.folder == folder])) for folder in range(4)] == [1] * 4
    assert {*home, *stripes.parity.ravel()} in [set(group) for group in groups(site, 6)]


def test_a_trickle_waits_for_its_lanes():
    site = room()
    due = due_on([[0, 3]] * 3, GB)
    assert (form_stripes(site, due, stored(site, due)).homes(3) == NOWHERE).all()


def test_a_nearly_full_cluster_codes_in_whatever_room_is_left():
    site = room()
    due = due_on(np.zeros((40, 1), int), GB // 10)
    stored_bytes = np.full(24, 100.0 * GB)
    stored_bytes[3:21:3] -= 2 * GB
    stored_bytes[[3, 4]] = stored_bytes[[4, 3]]
    stripes = form_stripes(site, due, replace(Conditions.empty(site), stored_bytes=stored_bytes))
    assert (stripes.homes(40) != NOWHERE).all()


def coded_in_rounds(site, due, conditions):
    """As the master does: batches until one codes nothing. Return the raw bytes and the waiting."""
    raw, waiting = stored(site, due).stored_bytes, np.arange(len(due.size_bytes))
    kept_bytes = reserve_bytes(site) // 2
    while len(waiting):
        some = Due(*(column[waiting[:4096]] for column in astuple(due)[:5]))
        stripes = form_stripes(site, some, replace(conditions, stored_bytes=raw + kept_bytes))
        home = stripes.homes(len(some.size_bytes))
        if not len(coded := np.flatnonzero(home != NOWHERE)):
            break
        assert conditions.writable[np.append(home[coded], stripes.parity)].all()
        raw = raw + stripes.parity_bytes(len(raw))
        np.add.at(raw, home[coded], some.size_bytes[coded])
        np.subtract.at(raw, some.volumes[coded], some.size_bytes[coded, None])
        waiting = np.delete(waiting, coded)
    return raw.sum(), waiting


def written(site, policy, size_bytes, batches=8):
    """The copies that a policy gives these files, for as long as they fit."""
    controller, rows = Controller(site, load_policy, policy), []
    stored_bytes = reserve_bytes(site) * 1.0
    with suppress(FullError):
        for sizes in np.array_split(size_bytes, batches):
            conditions = replace(Conditions.empty(site), stored_bytes=stored_bytes)
            rows.append(controller.place(Files(sizes, np.full(len(sizes), 1e-6)), conditions))
            np.add.at(stored_bytes, rows[-1], sizes[:, None])
    return np.concatenate(rows)


def small_room(rng):
    domains = int(rng.integers(4, 13))
    parity = int(rng.integers(1, 3))
    data = int(rng.integers(2, domains - parity + 1))
    return room(f"{data}+{parity}", domains, int(rng.integers(1, 3))), data, parity


@pytest.mark.parametrize("seed", range(105))
def test_a_small_cluster_ends_within_a_twentieth_of_the_ideal_raw_bytes(seed):
    rng = np.random.default_rng(seed)
    site, data, parity = small_room(rng)
    count, spread = int(36 * 100 ** rng.random()), rng.choice([0, 0, 0.5, 1, 2])
    size_bytes = rng.choice([10, 10**4, 10**6]) * rng.lognormal(0, spread, count)
    size_bytes *= rng.random(count) >= rng.choice([0, 0.1])
    # A blob lies whole on one volume, so "enough" is as many bytes as fill the largest one's lanes.
    while size_bytes.max() > 1.0001 * size_bytes.sum() / data:
        size_bytes = size_bytes.clip(0, size_bytes.sum() / data)
    size_bytes = size_bytes.astype(np.int64)
    volumes = written(site, list(BUILT_IN)[seed % len(BUILT_IN)], size_bytes)
    due, conditions = (
        due_on(volumes, size_bytes, rng.integers(5, size=count)),
        Conditions.empty(site),
    )
    if site.failure_domain.max() >= data + parity and seed % 2:
        conditions = replace(conditions, writable=site.failure_domain != 1)
    raw_bytes, _ = coded_in_rounds(site, due, conditions)
    assert raw_bytes <= 1.05 * (data + parity) / data * size_bytes.sum()


@pytest.mark.parametrize("seed", range(21))
def test_a_cluster_that_is_full_of_copies_codes_its_way_out(seed):
    rng = np.random.default_rng(seed)
    site, data, parity = small_room(rng)
    room_bytes = (100 * GB - reserve_bytes(site)).sum()
    weight = rng.lognormal(0, 0.5, 3000)
    size_bytes = (weight / weight.sum() * room_bytes / 3).astype(np.int64)
    volumes = written(site, list(BUILT_IN)[seed % len(BUILT_IN)], size_bytes, 100)
    size_bytes = size_bytes[: len(volumes)]
    raw_bytes, _ = coded_in_rounds(site, due_on(volumes, size_bytes), Conditions.empty(site))
    assert raw_bytes <= 1.05 * (data + parity) / data * size_bytes.sum()


def test_too_few_usable_domains_code_nothing():
    site = room()
    due = due_on(np.arange(240).reshape(-1, 1) % 24, GB // 10)
    for rewritten in (due.rewritten, ~due.rewritten):
        due = replace(due, rewritten=rewritten)
        assert not form_stripes(
            site, due, replace(stored(site, due), writable=site.failure_domain > 2)
        )


def test_an_old_stripe_is_rewritten_whole_though_its_volumes_now_lie_in_several_groups():
    site = room()
    volumes = [next(v for v in groups(site, 6)[n] if site.failure_domain[v] == n) for n in range(4)]
    due = due_on(np.repeat(volumes, 5)[:, None], GB // 10)
    due = replace(due, rewritten=~due.rewritten, stripe=np.full(20, 7))
    assert form_stripes(site, due, stored(site, due)).lane_bytes.tolist() == [GB // 2]


def test_with_little_room_some_old_stripes_are_rewritten_and_each_of_them_whole():
    site = room(nodes=6, disks=1)
    due = due_on(np.tile(np.arange(4), 8)[:, None], GB)
    due = replace(due, rewritten=~due.rewritten, stripe=np.arange(32) // 4)
    conditions = replace(Conditions.empty(site), stored_bytes=np.full(6, 97.0 * GB))
    assert (form_stripes(site, due, conditions).homes(32) != NOWHERE).tolist() == [1] * 8 + [0] * 24


def test_the_guard_names_each_fault():
    site = room()
    due = due_on(np.zeros((8, 1), int), GB // 10)
    now = stored(site, due)
    good = form_stripes(site, due, now)
    members = good.members
    faults = {
        "of their own": replace(good, parity=good.parity * 0 + members.volume[0]),
        "longer than its parity": replace(good, lane_bytes=good.lane_bytes - 1),
        "exactly once": replace(good, members=members._replace(size_bytes=members.size_bytes - 1)),
        "4+2 lanes": replace(good, parity=good.parity[:, :1]),
        "full or takes no writes": replace(good, lane_bytes=good.lane_bytes + 100 * GB),
    }
    for fault, stripes in faults.items():
        assert fault in find_stripe_fault(site, due, now, stripes)


def test_a_stripe_is_rewritten_when_much_is_dead_or_long_dead_or_space_is_short():
    site = room()
    empty = Conditions.empty(site)
    full = replace(empty, stored_bytes=site.volumes.capacity_bytes * 0.99)
    dead, days = np.array([0, 1, 1, 10, 30]), np.array([-np.inf, 1, 30, 1, 1])
    assert to_rewrite(site, empty, 100 - dead, dead, days * DAY_S).tolist() == [0, 0, 1, 0, 1]
    assert to_rewrite(site, full, 100 - dead, dead, days * DAY_S).tolist() == [0, 0, 1, 1, 1]
    assert not to_rewrite(site, full, np.array([10**6]), np.array([1]), np.zeros(1)).any()


def test_a_blob_waits_a_while_for_its_growing_folder():
    days, folder = np.array([0.5, 1.5, 2.5, 1.5]), np.array([0, 0, 0, 1])
    assert old_enough(room(), days * DAY_S, folder).tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("policy", [*BUILT_IN, "striped"])
@pytest.mark.parametrize("fill", [0.1, 0.6])
def test_every_policy_plans_with_parity_and_a_file_larger_than_a_volume(policy, fill):
    rng = np.random.default_rng(0)
    weight = rng.lognormal(0, 1, 5000)
    size_bytes = np.append(weight / weight.sum() * (fill * 2400 - 120) * GB, 120 * GB).astype(int)
    files = {"size_bytes": size_bytes, "rate_per_s": rng.exponential(1e-5, 5001)}
    planned = tiger.plan(room(), files, policy)
    summary = planned.summary()
    assert (summary["files"], summary["stored_bytes"]) == (5001, size_bytes.sum())
    assert 1.5 <= summary["raw_bytes"] / summary["stored_bytes"] < 1.56
    assert planned.table()["name"].n_unique() == 5001


def test_files_that_do_not_fit_with_their_parity_are_refused():
    with pytest.raises(FullError, match="do not fit with their parity"):
        tiger.plan(room(), {"size_bytes": [GB] * 1700, "rate_per_s": [0.0] * 1700}, "random")


@pytest.mark.parametrize("parity", [None, "4+2"])
def test_folders_that_were_written_at_once_each_lie_together(parity):
    file = np.arange(2000)
    files = {"name": [f"a/{n % 40}/{n}" for n in file], "modified_s": file}
    table = tiger.plan(room(parity), files | {"size_bytes": file * 0 + GB // 4}).table()
    preferred = table.unique("name", keep="first")
    folder = preferred["name"].str.split("/").list.get(1)
    assert preferred.with_columns(folder).n_unique() <= 40 + 8


@pytest.mark.parametrize("parity", ["8", "8+0", "0+2", "8:2", 10, "31+2", ""])
def test_a_wrong_width_is_refused(parity):
    with pytest.raises(InputError, match=r'service.parity.*"8\+2"'):
        room(parity)


def test_lanes_need_as_many_domains():
    with pytest.raises(InputError, match="10 lanes, but fewer nodes"):
        room("8 + 2")
    assert room("6+2", nodes=1, disks=8).topology.domain_level == "volume"
