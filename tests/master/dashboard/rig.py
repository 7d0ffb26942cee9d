"""A dashboard on a loopback server, fed with a status that the test controls."""

from contextlib import asynccontextmanager

import numpy as np
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from master.service.dashboard import Dashboard, EventLog
from tiger.thermal.cooling import cool

MIDNIGHT_S = 1_800_057_600.0
KEY, SECRET = "admin", "sésame:1"


def status_of(site, time_s, awake_share=0.5):
    """The modelled room, with the first volumes of each node awake."""
    volumes = site.volumes
    awake = volumes.index < awake_share * (volumes.index.max() + 1)
    node_w = site.node_w(np.where(awake, volumes["idle_w"], volumes["sleep_w"]))
    climate = cool(site, node_w)
    healthy = {"measured": False, "online": True, "available": True, "reliability": 1.0}
    return {
        "time_s": time_s,
        "policy": "min-energy",
        "it_w": float(climate.it_w),
        "cooling_w": float(climate.cooling_w),
        "supply_c": float(climate.supply_c),
        "alerts": [],
        "files": 12,
        "stored_bytes": 34_000,
        "nodes": [{"inlet_c": inlet_c} | healthy for inlet_c in climate.inlet_c.tolist()],
        "volumes": [
            {"state": "idle" if on else "asleep", "starts_today": 1, "used_bytes": 0}
            for on in awake
        ],
    }


@asynccontextmanager
async def serving(site, folder, status):
    """`status` is a dict that the test may update."""

    events = EventLog()
    board = Dashboard(
        folder, lambda: (site, dict(status)), events, lambda *given: given == (KEY, SECRET)
    )
    board.log = events.add
    app = web.Application()
    app.add_routes(board.routes)
    async with TestClient(TestServer(app, host="127.0.0.1")) as client:
        yield board, client
    await board.close()
