"""Plans round after round, and serves the outcome to Prometheus."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge

from master.engines import workflow
from master.engines.engine import JOB_OUTCOMES, Engine, JobQueue, Proposal
from master.engines.journal import Journal
from master.engines.room import EngineRoom
from tiger.cli.output import printable
from tiger.errors import TigerError
from tiger.wire.listener import Listener, announce, listening
from tiger.wire.web import Monitoring

_JOB_PERIOD_S = 5.0

log = logging.getLogger(__name__)


class Watch:
    def __init__(
        self,
        engine: Engine,
        queue: JobQueue | None,
        room: EngineRoom,
        journal: Journal,
        applying: bool,
    ) -> None:
        self._engine, self._room, self._journal, self._applying = engine, room, journal, applying
        self._registry = registry = CollectorRegistry()

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(f"tiger_engine_{name}", text, labels, registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"tiger_engine_{name}", text, labels, registry=registry)

        self._rounds = counter("rounds", "Rounds of planning.", "outcome")
        self._changes = counter("changes", "Changes made and read back.")
        self._pending = gauge("pending_changes", "Changes that are planned and not made.")
        self._held = gauge("journal_entries", "Settings that --undo would restore.")
        self._done_s = gauge("last_success_timestamp_seconds", "When a round last ended well.")
        self._cooling_w = gauge("cooling_power_watts", "Modelled cooling power.", "layout")
        self._inlet_c = gauge("inlet_temperature_celsius", "The measured inlet.", "host")
        self._hot = gauge("node_hot", "Whether the node is too hot for work.", "host")
        for outcome in ("done", "stopped", "failed"):
            self._rounds.labels(outcome)
        self._queue = queue
        self._job_notes: Sequence[str] = ()
        if self._queue:
            self._job_rounds = counter("job_rounds", "Rounds of placing jobs.", "outcome")
            self._jobs = counter("jobs", "Choices made for jobs.", "outcome")
            self._waiting = gauge("waiting_jobs", "Jobs that the last round left waiting.")
            for outcome in ("done", "failed"):
                self._job_rounds.labels(outcome)
            for outcome in JOB_OUTCOMES:
                self._jobs.labels(outcome)

    async def run(self, listener: Listener, every_s: float | None) -> None:
        """A fault in the first round is most likely in the set-up, so that one ends the watch."""
        period_s = self._engine.period_s or self._room.site.spec.sensors.period_s
        async with listening(Monitoring(self._registry).page, listener) as url:
            announce(url)
            await self._round()
            if not self._queue:
                return await _repeat(self._round, every_s or period_s, self._rounds)
            place = partial(self._place, self._queue)
            await place()
            await asyncio.gather(
                _repeat(self._round, period_s, self._rounds),
                _repeat(place, every_s or _JOB_PERIOD_S, self._job_rounds),
            )
        return None

    async def _place(self, queue: JobQueue) -> None:
        result = await queue.dispatch(self._room, self._applying)
        for outcome, change in result.outcomes if self._applying else ():
            self._jobs.labels(outcome).inc()
            if outcome != "refused":
                words = change.target, outcome, change.after or change.before, change.reason
                log.info("%s", printable("{} {} ({}): {}".format(*words)))
        for note in set(result.notes) - set(self._job_notes):
            log.warning("%s", printable(note))
        self._job_notes = result.notes
        self._waiting.set(result.waiting)
        self._job_rounds.labels("done").inc()

    async def _round(self) -> None:
        self._journal.load()
        proposal = await workflow.propose(self._engine, self._room, self._journal)
        self._publish(proposal)
        if proposal.obstacles:
            self._rounds.labels("stopped").inc()
            log.warning("stopped: %s", printable("; ".join(proposal.obstacles)))
            return
        if self._applying:
            await workflow.apply(self._engine, self._journal, proposal)
            self._changes.inc(len(proposal.changes))
            self._pending.set(0)
            for change in proposal.changes:
                log.info("%s", change)
        self._held.set(len(self._journal.entries))
        self._done_s.set_to_current_time()
        self._rounds.labels("done").inc()

    def _publish(self, proposal: Proposal) -> None:
        room = self._room
        self._pending.set(len(proposal.changes))
        if proposal.forecast:
            for layout, watts in zip(
                ("found", "planned"), proposal.forecast.cooling_w, strict=True
            ):
                self._cooling_w.labels(layout).set(watts)
        for host, inlet_c, hot in zip(room.site.hosts, room.measured_c, room.hot, strict=True):
            self._inlet_c.labels(host).set(inlet_c)
            self._hot.labels(host).set(hot)


async def _repeat(step: Callable[[], Awaitable[None]], period_s: float, rounds: Counter) -> None:
    while True:
        await asyncio.sleep(period_s)
        try:
            await step()
        except TigerError as error:
            rounds.labels("failed").inc()
            log.error("%s", printable(str(error)))
