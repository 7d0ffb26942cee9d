"""A dashboard on a loopback server, fed with a status that the test controls."""

from contextlib import asynccontextmanager

import numpy as np
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from master.service.dashboard import Dashboard, EventLog
from master.service.ledger import Ledger
from tiger.thermal.cooling import cool

MIDNIGHT_S = 1_800_057_600.0
KEY, SECRET = "admin", "sésame:1"


def status_of(site, time_s, awake_share=0.5):
    """The modelled room, with the first volumes of each node awake."""
    volumes = site.volumes
    awake = volumes.index < awake_share * (volumes.index.max() + 1)
    node_w = site.node_w(np.where(awake, volumes["idle_w"], volumes["sleep_w"]))
    climate = cool(site, node_w)
    node = dict.fromkeys(["online", "available", "joined", "reliability"], True)
    node |= dict.fromkeys(["measured", "draining", "held_until_s", "rack", "power_w"], 0)
    volume = {"health": "ok", "fault": "", "draining": False, "starts_today": 1, "used_bytes": 0}
    risk = dict.fromkeys(["counting", "unreadable_files", "short_files", "safe_since_s"], 0)
    return {
        "time_s": time_s,
        "speed": 1,
        "policy": "min-energy",
        "it_w": float(climate.it_w),
        "cooling_w": float(climate.cooling_w),
        "supply_c": float(climate.supply_c),
        "alerts": [],
        "broken_limits": ["Reads are slow."],
        "files": 12,
        "copies": 2,
        **dict.fromkeys(["starting", "halted", "parity", "parity_bytes"], 0),
        **dict.fromkeys(["stored_bytes", "raw_bytes", "free_bytes"], 34_000),
        "repair": {},
        "risk": risk | {"unreadable_names": [], "short_names": []},
        "savings": {"meters": [], "simulated_nodes": 0},
        "nodes": [
            {"host": host, "inlet_c": inlet_c} | node
            for host, inlet_c in zip(site.hosts, climate.inlet_c.tolist(), strict=True)
        ],
        "volumes": [
            volume
            | {"host": site.hosts[at], "index": index, "state": "idle" if on else "asleep"}
            | {"why_awake": "its idle timer is running" * bool(on), "wake_cause": "scrub"}
            for at, index, on in zip(volumes.node, volumes.index, awake, strict=True)
        ],
    }


@asynccontextmanager
async def serving(site, folder, status, ledger=None):
    """`status` is a dict that the test may update."""

    events = EventLog()
    board = Dashboard(
        folder,
        lambda: (site, dict(status), ledger or Ledger()),
        events,
        lambda *given: given == (KEY, SECRET),
    )
    board.log = events.add
    app = web.Application()
    app.add_routes(board.routes)
    async with TestClient(TestServer(app, host="127.0.0.1")) as client:
        yield board, client
    await board.close()
