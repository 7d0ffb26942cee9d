"""Runs the demo: a trace under the paper's baseline, through a shift, and then under min-energy.

Each step waits for what the cluster does, not for a set time, so a slow machine tells the same
story.
"""

import asyncio
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import aiohttp
import numpy as np

from tiger.client.asynchronous import AsyncClient
from tiger.errors import TigerError
from tiger.launcher.local import LocalCluster
from tiger.site.model import Site
from tiger.units import DAY_S, HOUR_S, format_bytes
from workloads.demo.loss import Loss, code_and_lose_a_node
from workloads.demo.samples import Sample, mean, scrape
from workloads.replay.run import Replay, ReplayResult
from workloads.traces.trace import Row
from workloads.traces.zipf import Zipf

SITE, BASELINE, POLICY = "small", "sortpart", "min-energy"
SPEED = 1_000
SETTINGS = {
    "placement.policy": BASELINE,
    "power.enclosure_off": True,
    "nodes.0.enclosure_off_w": 5,
    # The demo's hours pass in seconds, so the cluster must react sooner than it does by default.
    "migration.half_life_s": "1h",
    "migration.trial_period_s": "30m",
    "migration.stay_min_s": "1m",
    "migration.trigger_share": 0.5,
    "store.heartbeat_s": 0.2,
    "store.drop_delay_s": 0.1,
}

_WORKLOAD = Zipf(files=400, duration_s=2 * DAY_S, rate_per_s=0.2, mean_size_bytes=15_000_000)
_SHRINK = 1e-3
_STAGE_S = 0.75 * HOUR_S
_SCRAPE_S = 0.1


@dataclass(frozen=True)
class Demo:
    site: Site
    seed: int
    samples: list[Sample]
    events: list[tuple[float, str]]
    before: Sample
    after: Sample
    replay: ReplayResult
    migration: dict[str, Any]
    """That part of the cluster's last status."""


def run_demo(seed: int, say: Callable[[str], None]) -> tuple[Demo, Loss]:
    """Everything runs in a temporary folder, which is gone afterwards."""
    say(f"Starting a master and datanodes for the {SITE!r} preset, at {SPEED:,} times real time.")

    async def run(cluster: LocalCluster) -> Demo:
        async with AsyncClient(cluster.connection) as client, aiohttp.ClientSession() as session:
            return await _Director(cluster, client, session, seed, say).run()

    with tempfile.TemporaryDirectory(prefix="tiger-demo-") as folder:
        with LocalCluster(
            SITE, folder, speed=SPEED, overrides=SETTINGS, processes=2, roles=("master", "datanode")
        ) as cluster:
            demo = asyncio.run(run(cluster))
        return demo, code_and_lose_a_node(SITE, folder, SPEED, SETTINGS, say)


class _Director:
    def __init__(
        self,
        cluster: LocalCluster,
        client: AsyncClient,
        session: aiohttp.ClientSession,
        seed: int,
        say: Callable[[str], None],
    ) -> None:
        self._site, self._client, self._session = cluster.site, client, session
        self._metrics_url = f"{cluster.connection.master_url}/metrics"
        self._seed, self._say = seed, say
        workload = replace(_WORKLOAD, seed=seed)
        hint_per_s = workload.files_table()["rate_per_s"].to_numpy()
        self._trace = replace(workload.trace(), hint_per_s=hint_per_s)
        self._stand_in = np.arange(workload.files)
        """The file that is read in place of each of the trace's; a shift shuffles them."""
        self._samples: list[Sample] = []
        self._events: list[tuple[float, str]] = []
        self._status: dict[str, Any] = {}
        self._over = False

    async def run(self) -> Demo:
        replay = Replay(self._client, self._trace, shrink=_SHRINK)
        count, size = self._trace.file_count, format_bytes(int(self._trace.size_bytes.sum()))
        self._say(f"Storing {count} files under {BASELINE}: {size}, with {_SHRINK:.1%} on disk.")
        await replay.load()
        self._say(f"Replaying a Zipf trace, and scraping {self._metrics_url}.\n")
        self._status = await self._client.status()
        self._began_s = self._status["time_s"]
        self._playing = asyncio.create_task(replay.play(rows=self._rows()))
        try:
            before, after = await self._story()
            self._over = True
            result = await self._playing
        finally:
            self._playing.cancel()
        if result.errors:
            raise TigerError(f"{result.errors:,} reads failed: {next(iter(result.faults))}")
        seen = self._samples, self._events, before, after
        return Demo(self._site, self._seed, *seen, result, self._status["migration"])

    async def _story(self) -> tuple[Sample, Sample]:
        before = await self._stage()
        self._tell("Popularity shifts: other files are now the hot ones.")
        np.random.default_rng(self._seed).shuffle(self._stand_in)
        await self._migration("share")
        self._tell(f"The moves are done. Switching to {POLICY}.")
        await self._client.call("policy", name=POLICY)
        await self._migration("policy")
        self._tell("The moves are done, and idle disks begin to sleep.")
        await self._stage(2 * self._site.spec.power.idle_timeout_s)
        after = await self._stage()
        self._tell("The replay ends.")
        return before, after

    def _rows(self) -> Iterator[Row]:
        for time_s, op, file, _ in self._trace.rows():
            if self._over:
                return
            file = int(self._stand_in[file])
            yield time_s, op, file, int(self._trace.size_bytes[file])

    async def _stage(self, length_s: float = _STAGE_S) -> Sample:
        """Watch for a while, and return the means."""
        first = len(self._samples)
        end_s = self._status["time_s"] + length_s
        while self._status["time_s"] < end_s:
            await self._look()
        return mean(self._samples[first:])

    async def _migration(self, trigger: str) -> None:
        """Wait for the next plan that this trigger starts, and for its moves."""
        count = self._status["migration"]["replans"].get(trigger, 0)
        while self._status["migration"]["replans"].get(trigger, 0) == count:
            await self._look()
        while self._status["migration"]["active"]:
            await self._look()

    async def _look(self) -> None:
        if (await asyncio.wait([self._playing], timeout=_SCRAPE_S))[0]:
            self._playing.result()
            raise TigerError("the trace ended before the cluster had migrated")
        last_plan = self._status["migration"]["last_plan"]
        self._status = await self._client.status()
        time_s = self._status["time_s"] - self._began_s
        self._samples.append(await scrape(self._session, self._metrics_url, time_s))
        if (plan := self._status["migration"]["last_plan"]) != last_plan:
            share, size = plan["share"], format_bytes(plan["planned_bytes"])
            cause = "The monitor triggers" if plan["trigger"] == "share" else f"{POLICY} plans"
            self._tell(f"{cause} a migration: {share:.0%} of the files, {size}.")

    def _tell(self, event: str) -> None:
        now = self._samples[-1]
        self._events.append((now.time_s, event))
        state = f"{now.asleep:2.0f} disks asleep  {now.it_w:4.0f} W"
        self._say(f"  {now.time_s / HOUR_S:3.1f} h  {state}  {event}")
