"""`tiger yarn`, and the shared workflow, against a stand-in for the ResourceManager.

The stand-in follows Hadoop's REST documentation and source. No real YARN is involved.
"""

import json
import random
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

from master.engines import workflow
from master.engines.journal import Journal
from master.engines.room import ELSEWHERE, EngineRoom
from master.engines.yarn import Yarn
from tests.master.engines.rig import set_inlet, until, watching, write_site
from tests.support import free_port, tiger, tiger_error, tiger_json
from tiger.errors import ConflictError, DeniedError, InputError, UnavailableError
from tiger.tables.site import load_site

HOSTS = ["y0", "y1", "y2", "y3"]
FULL = 16384, 16


@dataclass
class Node:
    size: tuple = FULL
    used: tuple = (0, 0)
    gpus: int = 0
    state: str = "RUNNING"

    def info(self, host):
        amounts = zip(("memory-mb", "vcores", "yarn.io/gpu"), (*self.size, self.gpus), strict=True)
        kinds = {"resourceInformation": [{"name": name, "value": n} for name, n in amounts]}
        total = {"memory": self.size[0], "vCores": self.size[1], "resourceInformations": kinds}
        used = {"usedMemoryMB": self.used[0], "usedVirtualCores": self.used[1]}
        return {"id": f"{host}:8041", "nodeHostName": host, "totalResource": total, **used}


class Manager(BaseHTTPRequestHandler):
    def do_GET(self):
        rm, url = self.server, urlsplit(self.path)
        if rm.standby:
            return self.stand_by()
        if rm.broken or url.path != "/ws/v1/cluster/nodes":
            return self.reply(503 if rm.broken else 404, {})
        states = parse_qs(url.query)["states"]
        nodes = [node.info(host) for host, node in rm.nodes.items() if node.state in states]
        # A change is an event that the scheduler handles after the answer has gone.
        while rm.events:
            node, size = rm.events.pop(0)
            node.size, node.gpus = size, 0
            rm.request_limits.add(request_limit(sizes(rm)))
        return self.reply(200, {"nodes": {"node": nodes} if nodes else None})

    def do_POST(self):
        rm, url = self.server, urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if rm.standby:
            return self.stand_by()
        if parse_qs(url.query)["user.name"] != ["yarn"]:
            return self.reply(403, {"RemoteException": {"message": "not an administrator"}})
        node_id, verb = url.path.removeprefix("/ws/v1/cluster/nodes/").split("/")
        node = rm.nodes[unquote(node_id).removesuffix(":8041")]
        assert verb == "resource" and self.headers["Content-Type"] == "application/json"
        rm.journalled.append(unquote(node_id) in rm.journal.read_text())
        rm.timeouts.append(body.get("overCommitTimeout", 0))
        rm.events.append((node, (body["resource"]["memory"], body["resource"]["vCores"])))
        return self.reply(200, {"memory": node.size[0], "vCores": node.size[1]})

    def stand_by(self):
        """As RMWebAppFilter does."""
        status, active_url, text = self.server.standby
        self.send_response(status)
        if active_url:
            self.send_header("Location", active_url + self.path)
        self.end_headers()
        self.wfile.write(text.encode())

    def reply(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def rm(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Manager) as server:
        server.nodes = {f"{host}.example": Node() for host in HOSTS}
        server.events, server.timeouts, server.journalled = [], [], []
        server.broken, server.standby, server.request_limits = False, None, set()
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.journal, server.site = tmp_path / "journal.json", write_site(tmp_path, HOSTS)
        server.command = "yarn", "--url", server.url, "--user=yarn", "--journal", server.journal
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


def sizes(rm):
    return [node.size for node in rm.nodes.values()]


def request_limit(sizes):
    """As ClusterNodeTracker has it: the most of each resource on any node."""
    return tuple(map(max, zip(*sizes, strict=True)))


def opened(rm, user="yarn"):
    journal = Journal(rm.journal, "yarn")
    journal.load()
    return Yarn(rm.url, user, None), journal


async def propose(rm):
    engine, journal = opened(rm)
    return await workflow.propose(engine, EngineRoom(load_site(rm.site), rm.site.parent), journal)


async def steer(rm):
    proposal = await propose(rm)
    await workflow.apply(*opened(rm), proposal)
    return proposal


def test_tash_is_shown_applied_and_undone(rm):
    assert "Changes planned: 2" in tiger(*rm.command, rm.site).stdout
    assert rm.timeouts == [] and not rm.journal.exists()

    result = tiger_json(*rm.command, rm.site, "--apply")
    share = load_site(rm.site).recirculated_share
    offered = [min(1, 2 - own / share.mean()) for own in share]
    assert sizes(rm) == [(round(16384 * part), round(16 * part)) for part in offered]
    assert result["modelled"]["cooling_w"][1] < result["modelled"]["cooling_w"][0]

    assert len(tiger_json(*rm.command, "--undo")["changes"]) == 2
    assert sizes(rm) == [FULL] * 4 and rm.timeouts == [-1] * 4 and all(rm.journalled)
    assert json.loads(rm.journal.read_text())["entries"] == []


async def test_applying_and_undoing_report_their_progress(rm):
    applied, undone = [], []
    await workflow.apply(*opened(rm), await propose(rm), applied.append)
    await workflow.undo(*opened(rm), undone.append)
    assert applied == undone == [0, 0.5]


async def test_cuts_do_not_compound_or_outgrow_a_node_that_has_shrunk(rm):
    await steer(rm)
    assert (await propose(rm)).changes == []
    rm.nodes["y2.example"].size = 512, 2
    await steer(rm)
    assert rm.nodes["y2.example"].size == (512, 1)
    await workflow.undo(*opened(rm))
    assert sizes(rm) == [FULL, FULL, (512, 2), FULL]


async def test_a_node_keeps_its_containers_and_its_devices(rm):
    rm.nodes["y2.example"].gpus, rm.nodes["y3.example"].used = 2, (9000, 20)
    await steer(rm)
    assert rm.nodes["y2.example"] == Node(gpus=2)
    assert rm.nodes["y3.example"].size == (9000, 16)
    rm.nodes["y3.example"].used = 5000, 7
    await steer(rm)
    assert rm.nodes["y3.example"].size == (5000, 7)


async def test_the_journal_follows_hot_hosts_though_no_setting_changes(rm):
    rm.nodes["y3.example"].gpus = 1
    await steer(rm)
    for inlet_c, hot_hosts in ((41, ["y3"]), (20, [])):
        set_inlet(rm.site.parent, "y3", inlet_c)
        assert (await steer(rm)).changes == []
        assert opened(rm)[1].hot_hosts == hot_hosts


async def test_when_all_are_hot_the_coolest_stays_whole_until_another_can_take_over(rm):
    for host, inlet_c in zip(HOSTS, (41, 42, 40, 43), strict=True):
        set_inlet(rm.site.parent, host, inlet_c)
    assert "y2.example stays whole" in " ".join((await steer(rm)).notes)
    assert sizes(rm) == [(1024, 1), (1024, 1), FULL, (1024, 1)]
    set_inlet(rm.site.parent, "y0", 39)
    assert (await propose(rm)).changes == []
    set_inlet(rm.site.parent, "y3", 20)
    await steer(rm)
    assert sizes(rm) == [(1024, 1)] * 3 + [FULL]
    assert rm.request_limits == {FULL}


@pytest.mark.parametrize("seed", range(12))
async def test_no_plan_lowers_the_limit_on_a_request(rm, seed):
    draw = random.Random(seed)
    rm.nodes["elsewhere"] = Node()
    for node in rm.nodes.values():
        node.size = 4096 << draw.randrange(3), 4 << draw.randrange(3)
    real = sizes(rm)
    for _ in range(3):
        for host in HOSTS:
            set_inlet(rm.site.parent, host, draw.choice([20, 40]))
        hot = (await steer(rm)).hot_hosts
        assert request_limit(sizes(rm)) == request_limit(real)
        for memory_mb, cores in (size for at, size in enumerate(real) if f"y{at}" not in hot):
            assert any(now[0] >= memory_mb and now[1] >= cores for now in sizes(rm))
    assert rm.request_limits <= {request_limit(real)}


@pytest.mark.parametrize(
    ("status", "text"),
    [(307, "Can not find any active RM."), (200, "There is no active RM right now.")],
)
async def test_a_standby_with_no_active_manager_is_an_outage(rm, status, text):
    changes = (await propose(rm)).changes
    rm.standby = status, None, text
    with pytest.raises(UnavailableError, match="no ResourceManager is active"):
        await propose(rm)
    with pytest.raises(UnavailableError, match="no ResourceManager is active"):
        await opened(rm)[0].write(changes, print)


async def test_a_standby_passes_reads_and_changes_to_the_active_manager(rm):
    with ThreadingHTTPServer(("127.0.0.1", 0), Manager) as standby:
        standby.standby, rm.url = (307, rm.url, ""), f"http://127.0.0.1:{standby.server_port}"
        threading.Thread(target=standby.serve_forever, args=[0.02]).start()
        try:
            assert len((await steer(rm)).changes) == len(rm.timeouts) == 2
        finally:
            standby.shutdown()


async def test_undo_leaves_others_changes_and_remembers_absent_nodes(rm):
    await steer(rm)
    rm.nodes["y2.example"].size, rm.nodes["y3.example"].state = (4096, 4), "LOST"
    result = await workflow.undo(*opened(rm))
    assert result.changes == [] and "someone else" in result.notes[0]
    rm.nodes["y3.example"].state = "RUNNING"
    await workflow.undo(*opened(rm))
    assert sizes(rm) == [FULL, FULL, (4096, 4), FULL]


async def test_a_change_that_is_only_acknowledged_fails_and_can_still_be_undone(rm, monkeypatch):
    monkeypatch.setattr(workflow, "READ_BACK_PAUSES_S", (0,))
    with pytest.raises(UnavailableError, match="2 of 2 changes did not take effect"):
        await steer(rm)
    assert sizes(rm) != [FULL] * 4
    monkeypatch.undo()
    await workflow.undo(*opened(rm))
    assert sizes(rm) == [FULL] * 4


async def test_a_stale_plan_or_a_plain_user_changes_nothing(rm):
    proposal = await propose(rm)
    with pytest.raises(DeniedError, match="not an administrator"):
        await workflow.apply(*opened(rm, "guest"), proposal)
    rm.nodes["y3.example"].size = 8192, 8
    with pytest.raises(ConflictError, match="changed during planning"):
        await workflow.apply(*opened(rm), proposal)
    assert rm.timeouts == []


async def test_an_odd_host_name_stays_one_step_of_the_path(rm):
    rm.nodes["y3.a/../b?c#d"] = rm.nodes.pop("y3.example")
    await steer(rm)
    assert rm.nodes["y3.a/../b?c#d"].size < FULL


def test_a_watch_shrinks_a_hot_node_holds_the_journal_and_outlives_an_outage(rm):
    set_inlet(rm.site.parent, "y0", 40)
    with watching(*rm.command, rm.site, "--apply") as metric:
        until(lambda: metric("rounds_total", outcome="done"))
        assert sizes(rm)[0] == (1024, 1)
        assert metric("changes_total") == metric("journal_entries") == 3
        assert "in use" in tiger_error(*rm.command, "--undo")
        rm.broken = True
        until(lambda: metric("rounds_total", outcome="failed"))
        done, rm.broken = metric("rounds_total", outcome="done"), False
        until(lambda: metric("rounds_total", outcome="done") > done)


async def test_faults_are_named(rm):
    with pytest.raises(UnavailableError, match=r"127\.0\.0\.1"):
        await Yarn(f"http://127.0.0.1:{free_port()}", "yarn", None).read()
    await steer(rm)
    with pytest.raises(ConflictError, match="its own --journal"):
        opened(rm)[1].bind("another")
    with pytest.raises(InputError, match="journal of tiger yarn"):
        Journal(rm.journal, "ceph").load()
    rm.nodes = {"x0": Node()}
    with pytest.raises(InputError, match="unknown host 'x0'; did you mean 'y0'"):
        await propose(rm)
    rm.nodes = {}
    with pytest.raises(InputError, match="no running hosts"):
        await propose(rm)
    rm.journal.write_text(rm.journal.read_text()[:50])
    with pytest.raises(InputError, match="is not a journal"):
        opened(rm)


def test_hosts_match_in_any_case_and_when_one_side_has_no_domain(tmp_path):
    site = write_site(tmp_path, ["a", "B.east", "c.east", "c.west", "10.0.0.1"])
    names = ["A.east", "b", "c.west", "10.0.0.1", "c", "b.west", "10.0.0.2"]
    nodes = EngineRoom(load_site(site), tmp_path).locate(names)
    assert nodes.tolist() == [0, 1, 3, 4, ELSEWHERE, ELSEWHERE, ELSEWHERE]
