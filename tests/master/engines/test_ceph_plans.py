"""Plans for made-up clusters, from saved JSON."""

import codecs
import json
import random
import subprocess
import sys
from collections import Counter

import pytest

from master.engines import workflow
from master.engines.ceph.adapter import Ceph
from master.engines.journal import Journal
from master.engines.room import EngineRoom
from tests.master.engines.rig import DISKS, set_inlet, write_site
from tests.support import ROOT, program, tiger_error
from tiger.errors import ConflictError, InputError
from tiger.tables.site import load_site

HOSTS = [f"h{host}" for host in range(8)]
OSDS, GROUPS, GROUP_KB, OSD_KB = 32, 512, 10**5, 10**7
AFFINITY, UPMAP = "primary-affinity", "pg-upmap-items"


def host(osd):
    return osd // 4


def rack(osd):
    return host(osd) % 4


def bucket(number, name, kind, children):
    items = [{"id": child, "weight": 65536} for child in children]
    return {"id": number, "name": name, "type_name": kind, "items": items}


class Cluster:
    """Three copies in three of four racks. It maps groups by the rules in Ceph's OSDMap."""

    def __init__(self, folder, seed=0):
        self.folder, draw = folder, random.Random(seed)
        self.site = write_site(folder, HOSTS, DISKS.format(access_s=0.01))
        self.journal = Journal(folder / "journal", "ceph")
        racks = [[osd for osd in range(OSDS) if rack(osd) == number] for number in range(4)]
        names = [f"1.{seed:x}" for seed in range(GROUPS)]
        self.raw = {name: [draw.choice(r) for r in draw.sample(racks, 3)] for name in names}
        self.reads = {name: draw.randrange(120) for name in names}
        self.upmaps = {
            name: [(osds[0], osds[0] ^ 1)] for name, osds in self.raw.items() if draw.random() < 0.5
        }
        self.affinity, self.used_kb = [1] * OSDS, [OSD_KB // 2] * OSDS
        self.classes, self.down, self.state = ["hdd"] * OSDS, set(), "active+clean+scrubbing"
        self.steps = [{"op": "chooseleaf_firstn", "type": "rack"}]
        self.balancer, self.pool_type = {"active": False, "mode": "upmap"}, 1
        self.flags, self.client = "sortbitwise", "luminous"

    def up(self, name):
        osds = self.raw[name]
        for source, target in self.upmaps.get(name, []):
            assert source in osds and target not in osds
            osds = [target if osd == source else osd for osd in osds]
        first = next((osd for osd in osds if self.affinity[osd]), osds[0])
        return [first, *(osd for osd in osds if osd != first)]

    def reads_by_osd(self):
        return sum((Counter({self.up(name)[0]: n}) for name, n in self.reads.items()), Counter())

    def osd_map(self):
        pool = {"pool": 1, "type": self.pool_type, "crush_rule": 0}
        pool |= dict.fromkeys(["pg_num", "pg_num_target", "pg_placement_num"], GROUPS)
        osds = [
            {"osd": osd, "up": int(osd not in self.down), "in": 1, "primary_affinity": affinity}
            for osd, affinity in enumerate(self.affinity)
        ]
        items = [
            {"pgid": name, "mappings": [{"from": a, "to": b} for a, b in pairs]}
            for name, pairs in self.upmaps.items()
        ]
        limits = {"nearfull_ratio": 0.85, "backfillfull_ratio": 0.9}
        header = {"fsid": "f", "flags": self.flags, "require_min_compat_client": self.client}
        return (
            header
            | limits
            | {"pools": [pool], "osds": osds, "pg_upmap": [], "pg_upmap_items": items}
        )

    def crush(self):
        buckets = [bucket(-10 - n, h, "host", range(4 * n, 4 * n + 4)) for n, h in enumerate(HOSTS)]
        buckets += [bucket(-2 - n, f"r{n}", "rack", [-10 - n, -14 - n]) for n in range(4)]
        buckets += [bucket(-1, "default", "root", range(-5, -1))]
        steps = [{"op": "take", "item": -1}, *self.steps, {"op": "emit"}]
        devices = [{"id": osd, "class": name} for osd, name in enumerate(self.classes)]
        return {"devices": devices, "buckets": buckets, "rules": [{"rule_id": 0, "steps": steps}]}

    def statistics(self, tens_s):
        stats = []
        for name, reads in self.reads.items():
            sums = {"num_read": 500 + reads * tens_s // 3, "num_write": tens_s * 2}
            sums |= {"num_bytes": GROUP_KB * 1024, "num_read_kb": 0, "num_write_kb": 0}
            stat = {"pgid": name, "state": self.state, "up": self.up(name), "stat_sum": sums}
            stats.append(stat | {"last_fresh": f"2025-01-01T00:00:{tens_s}0.000000+0000"})
        return {"pg_ready": True, "pg_stats": stats}

    def save(self):
        usage = [{"id": osd, "kb": OSD_KB, "kb_used": kb} for osd, kb in enumerate(self.used_kb)]
        dumps = {
            "osd-dump": self.osd_map(),
            "osd-crush-dump": self.crush(),
            "osd-df": {"nodes": usage},
            "balancer-status": self.balancer,
            "pg-dump-pgs-earlier": self.statistics(0),
            "pg-dump-pgs": self.statistics(3),
        }
        for name, dump in dumps.items():
            (self.folder / f"{name}.json").write_text(json.dumps(dump))

    async def plan(self, policy=None, upmaps=20, save=True, **overrides):
        if save:
            self.save()
        room = EngineRoom(load_site(self.site, overrides), self.folder)
        return await workflow.propose(
            Ceph(self.folder, 0, policy, upmaps, None), room, self.journal
        )

    async def steer(self, **options):
        proposal = await self.plan(**options)
        self.journal.intend(proposal.changes)
        for change in proposal.changes:
            numbers = [int(word) for word in change.after.split()]
            if change.setting == AFFINITY:
                self.affinity[int(change.target.removeprefix("osd."))] = numbers[0]
            elif numbers:
                self.upmaps[change.target] = list(zip(numbers[::2], numbers[1::2], strict=True))
            else:
                del self.upmaps[change.target]
        return proposal


@pytest.fixture
def cluster(tmp_path):
    return Cluster(tmp_path)


def targets(proposal, setting):
    return [change.target for change in proposal.changes if change.setting == setting]


@pytest.mark.parametrize(
    ("seed", "policy"), [*enumerate(["min-energy", "tiger", "coolest-inlet"] * 2)]
)
async def test_a_plan_saves_within_domains_fullness_and_its_bound(tmp_path, seed, policy):
    cluster = Cluster(tmp_path, seed)
    cluster.used_kb = random.Random(seed).choices([7_750_000, 7_850_000, 8_200_000], k=OSDS)
    for name in HOSTS:
        set_inlet(tmp_path, name, 16 + HOSTS.index(name))
    before = {name: set(cluster.up(name)) for name in cluster.raw}
    proposal = await cluster.steer(policy=policy)

    assert proposal.forecast.cooling_w[1] < proposal.forecast.cooling_w[0]
    assert targets(proposal, AFFINITY) and 0 < len(targets(proposal, UPMAP)) <= 20
    gained = Counter(osd for name, osds in before.items() for osd in set(cluster.up(name)) - osds)
    assert gained.total() * GROUP_KB * 1024 == proposal.figures["moved_bytes"]
    assert all(cluster.used_kb[osd] + n * GROUP_KB <= 0.8 * OSD_KB for osd, n in gained.items())
    assert all(len({rack(osd) for osd in cluster.up(name)}) == 3 for name in before)

    second = await cluster.steer(policy=policy)
    assert second.forecast.cooling_w[0] == pytest.approx(proposal.forecast.cooling_w[1])
    assert len(targets(proposal, UPMAP) + targets(second, UPMAP)) <= 20


async def test_a_copy_stays_in_its_rack_where_the_rule_first_chooses_racks(cluster):
    cluster.steps = [
        {"op": "choose_firstn", "type": "rack"},
        {"op": "chooseleaf_firstn", "type": "host"},
    ]
    assert targets(await cluster.steer(), UPMAP)
    assert all(rack(a) == rack(b) for pairs in cluster.upmaps.values() for a, b in pairs)


async def test_no_data_moves_for_no_saving_or_under_a_rule_of_two_roots(cluster):
    assert not targets(await cluster.plan(**{"cooling.supply_c": 10.0}), UPMAP)
    cluster.steps = [*cluster.steps, {"op": "emit"}, {"op": "take", "item": -1}, *cluster.steps]
    proposal = await cluster.plan()
    assert targets(proposal, AFFINITY) and not targets(proposal, UPMAP)
    cluster.pool_type = 3
    assert (await cluster.plan()).changes == []


async def test_other_classes_and_the_operators_affinities_are_left_alone(cluster):
    cluster.classes[0] = cluster.classes[31] = "ssd"
    cluster.affinity[1], cluster.affinity[30] = 0, 0.5
    before = cluster.reads_by_osd()
    changed = targets(await cluster.steer(), AFFINITY)
    after = cluster.reads_by_osd()
    assert changed and not {"osd.0", "osd.1", "osd.30", "osd.31"} & set(changed)
    assert (after[0], after[31]) == (before[0], before[31])


async def test_reads_leave_a_hot_host_and_return_when_it_cools(cluster):
    set_inlet(cluster.folder, "h0", 40)
    assert (await cluster.steer(upmaps=0)).hot_hosts == ["h0"]
    assert cluster.affinity[:4] == [0] * 4
    set_inlet(cluster.folder, "h0", 20)
    await cluster.steer(upmaps=0)
    assert any(cluster.affinity[:4])


async def test_affinities_come_back_as_the_load_grows(cluster):
    await cluster.steer(upmaps=0)
    lowered = cluster.affinity.count(0)
    cluster.reads = {name: reads * 2 for name, reads in cluster.reads.items()}
    before, after = (await cluster.steer(upmaps=0)).figures["max_utilization"]
    assert after < before and cluster.affinity.count(0) < lowered


@pytest.mark.parametrize(
    ("key", "value", "message", "stops_affinities"),
    [
        ("down", {3}, "osd.3 down", True),
        ("state", "active+undersized+degraded", "degraded", True),
        ("state", "active+clean+remapped", "moving data", True),
        ("balancer", {"active": True, "mode": "upmap-read"}, "balancer off", True),
        ("balancer", {"active": True, "mode": "upmap"}, "balancer off", False),
        ("flags", "noout,nobackfill", "nobackfill", False),
        ("client", "jewel", "luminous", False),
    ],
)
async def test_it_stops(cluster, key, value, message, stops_affinities):
    setattr(cluster, key, value)
    with pytest.raises(ConflictError, match=message):
        await workflow.apply(None, cluster.journal, await cluster.plan())
    assert bool((await cluster.plan(upmaps=0)).obstacles) == stops_affinities


async def test_saved_json_may_be_reformatted_but_not_cut_or_applied(cluster):
    plain, path = await cluster.plan(), cluster.folder / "osd-dump.json"
    pretty = json.dumps(json.loads(path.read_text()), indent=4).replace("\n", "\r\n")
    path.write_bytes(codecs.BOM_UTF8 + f"\n{pretty}".encode())
    assert await cluster.plan(save=False) == plain
    path.write_text(pretty[:500])
    with pytest.raises(InputError, match=r"osd-dump\.json: is not the output of `ceph osd dump"):
        await cluster.plan(save=False)
    assert "only shows" in tiger_error("ceph", cluster.site, "--from", cluster.folder, "--apply")


@pytest.mark.parametrize("indent", [None, 4])
async def test_the_bare_numbers_that_reef_prints_stop_nothing(cluster, indent):
    plain, osd_map = await cluster.plan(), cluster.osd_map()
    scores = {"score_acting": "INF", "score_stable": "-INF", "optimal_score": "-NAN", "raw": "NAN"}
    osd_map["pools"][0]["read_balance"], osd_map["fsid"] = scores, "a:inf,b"
    text = json.dumps(osd_map, indent=indent, separators=None if indent else (",", ":"))
    for score in scores.values():
        text = text.replace(f'"{score}"', score.lower())
    (cluster.folder / "osd-dump.json").write_text(text)
    assert await cluster.plan(save=False) == plain
    assert (await Ceph(cluster.folder, 0, None, 0, None).read()).cluster == "a:inf,b"


def test_osdmaptool_accepts_a_plan_for_1200_osds():
    program("osdmaptool"), program("crushtool")
    command = [sys.executable, ROOT / "scripts" / "benchmarks" / "engines.py", "50", "min-energy"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    _, policy, _, affinities, upmaps, *_ = done.stdout.splitlines()[-1].split("|")
    assert policy.strip() == "min-energy" and int(affinities) > 0 and int(upmaps) > 0
