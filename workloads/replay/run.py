"""Sends a trace's requests on its schedule, and times and checks the replies."""

import asyncio
import math
from array import array
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_64

from tiger.client.asynchronous import AsyncClient
from tiger.errors import CorruptError, InputError, NotFoundError, TigerError
from tiger.progress import Progress, unwatched
from tiger.tasks import task_group
from workloads.replay.contents import PossibleVersions, Version, and_since
from workloads.traces.trace import DELETE, OPS, READ, Row, Trace

PREFIX = "replay/"

_MARK = {"tiger-replay": "1"}
_SMALL_BYTES = 256 << 10
_IN_FLIGHT_MAX = 10_000
_LARGE_IN_FLIGHT_MAX = 256
_LOADS_AT_ONCE = 500
_BURST_REQUESTS = 100
_SHRUNK_BYTES_MIN = 16
_FAULT_KINDS_MAX = 10


@dataclass(frozen=True)
class ReplayResult:
    """Times are measured, in wall seconds. A response counts from when its request was due."""

    requests: int
    reads: int
    writes: int
    deletes: int
    errors: int
    faults: dict[str, int]
    """The first few error messages, and how often each came."""
    missing_reads: int
    """Reads that rightly found nothing, since the trace had deleted the file."""
    mean_response_s: float
    p50_response_s: float
    p99_response_s: float
    max_response_s: float
    max_lag_s: float
    """The furthest that sending fell behind the schedule."""
    elapsed_s: float
    speed: float
    it_energy_j: float
    """This and the rest are the cluster's modelled totals over the replay, in model time."""
    disk_energy_j: float
    cooling_energy_j: float
    starts: int


def replay_trace(
    trace: Trace, cluster: str | Path | None = None, *, prefix: str = PREFIX, shrink: float = 1.0
) -> ReplayResult:
    """Load the trace's files and replay it. See `Replay`."""

    async def run() -> ReplayResult:
        async with AsyncClient(cluster) as client:
            replay = Replay(client, trace, prefix=prefix, shrink=shrink)
            await replay.load()
            return await replay.play()

    return asyncio.run(run())


class Replay:
    """Files go under `prefix`. They hold `shrink` of their bytes, but the model sees them whole."""

    def __init__(
        self, client: AsyncClient, trace: Trace, *, prefix: str = PREFIX, shrink: float = 1.0
    ) -> None:
        if not 0 < shrink <= 1:
            raise InputError(f"shrink is {shrink:g}, but must be above 0 and at most 1")
        self._client, self._trace, self._prefix, self._shrink = client, trace, prefix, shrink
        self._names = trace.names
        self._histories: dict[int, PossibleVersions] = {}
        self._gates: dict[int, asyncio.Task[None]] = {}
        self._large = asyncio.Semaphore(_LARGE_IN_FLIGHT_MAX)
        self._faults: Counter[str] = Counter()
        self._response_s = array("f")
        self._op_counts = [0] * len(OPS)
        self._errors = self._missing_reads = 0

    async def load(self, progress: Progress = unwatched) -> None:
        """Clear away an earlier replay, and store the files that exist at the start."""
        old = [entry async for entry in self._client.ls(self._prefix)]
        if foreign := next((entry for entry in old if entry.metadata != _MARK), None):
            raise InputError(f"{foreign.name!r} is not a replay's file; choose another prefix")
        await self._client.delete_many(old)
        existing, hints = np.flatnonzero(self._trace.existing), self._trace.hint_per_s
        waiting = enumerate(existing.tolist())

        async def store() -> None:
            for count, file in waiting:
                hint = float(hints[file]) if hints is not None and file < len(hints) else math.nan
                history, model_bytes = self._fresh_history(file), int(self._trace.size_bytes[file])
                await self._put(history.name, history.newest, model_bytes, hint)
                progress(count / len(existing))

        async with task_group() as tasks:
            for _ in range(_LOADS_AT_ONCE):
                tasks.create_task(store())

    async def play(
        self, progress: Progress = unwatched, rows: Iterable[Row] | None = None
    ) -> ReplayResult:
        """Send each request when it is due, whether or not earlier ones have finished.

        `rows` takes the place of the trace's requests, for a load that is made up as it runs.
        """
        before, clock = await self._client.status(fresh=True), asyncio.get_running_loop().time
        began_s = clock()
        max_lag_s = await self._send_all(
            rows or self._trace.rows(), began_s, before["speed"], progress
        )
        elapsed_s, after = clock() - began_s, await self._client.status(fresh=True)
        response_s = np.array(self._response_s or [0.0], np.float64)
        p50_s, p99_s, max_s = np.percentile(response_s, [50, 99, 100]).tolist()
        reads, writes, deletes = self._op_counts
        return ReplayResult(
            requests=sum(self._op_counts),
            reads=reads,
            writes=writes,
            deletes=deletes,
            errors=self._errors,
            faults=dict(self._faults),
            missing_reads=self._missing_reads,
            mean_response_s=float(response_s.mean()),
            p50_response_s=p50_s,
            p99_response_s=p99_s,
            max_response_s=max_s,
            max_lag_s=max_lag_s,
            elapsed_s=elapsed_s,
            speed=before["speed"],
            it_energy_j=after["it_energy_j"] - before["it_energy_j"],
            disk_energy_j=after["disk_energy_j"] - before["disk_energy_j"],
            cooling_energy_j=after["cooling_energy_j"] - before["cooling_energy_j"],
            starts=_starts(after) - _starts(before),
        )

    async def _send_all(
        self, rows: Iterable[Row], began_s: float, speed: float, progress: Progress
    ) -> float:
        clock, slots = asyncio.get_running_loop().time, asyncio.Semaphore(_IN_FLIGHT_MAX)
        max_lag_s = 0.0
        async with asyncio.TaskGroup() as tasks:
            for sent, (time_s, op, file, size_bytes) in enumerate(rows):
                due_s = began_s + time_s / speed
                if due_s > clock() or sent % _BURST_REQUESTS == 0:
                    await asyncio.sleep(due_s - clock())
                    progress(time_s / (self._trace.end_s or 1))
                await slots.acquire()
                self._op_counts[op] += 1
                max_lag_s = max(max_lag_s, clock() - due_s)
                self._start(tasks, due_s, op, file, size_bytes).add_done_callback(
                    lambda _: slots.release()
                )
        return max_lag_s

    def _start(
        self, tasks: asyncio.TaskGroup, due_s: float, op: int, file: int, size_bytes: int
    ) -> "asyncio.Task[None]":
        """A request waits only for a create or delete of its own file, lest it overtake that."""
        if file not in self._histories:
            self._histories[file] = self._fresh_history(file)
        history, gate = self._histories[file], self._gates.get(file)
        creates = op != READ and history.newest.size_bytes is None
        stored_bytes = None if op == DELETE else self._stored_bytes(size_bytes)
        version = None if op == READ else history.begin(stored_bytes)
        task = tasks.create_task(self._request(gate, due_s, op, history, version, size_bytes))
        if creates or op == DELETE:
            self._gates[file] = task
            task.add_done_callback(lambda _: self._gates[file] is task and self._gates.pop(file))
        return task

    async def _request(
        self,
        gate: "asyncio.Task[None] | None",
        due_s: float,
        op: int,
        history: PossibleVersions,
        version: Version | None,
        size_bytes: int,
    ) -> None:
        if gate:
            await asyncio.wait([gate])
        succeeded = False
        try:
            if version is None:
                await self._check(history, self._stored_bytes(size_bytes))
            elif op == DELETE:
                await self._client.delete_many([history.name])
            else:
                await self._put(history.name, version, size_bytes)
            succeeded = True
            self._response_s.append(asyncio.get_running_loop().time() - due_s)
        except TigerError as error:
            self._errors += 1
            message = f"{OPS[op]}: {error}"
            if message in self._faults or len(self._faults) < _FAULT_KINDS_MAX:
                self._faults[message] += 1
        if version:
            history.finish(version, succeeded=succeeded)

    async def _put(
        self, name: str, version: Version, model_bytes: int, hint: float = math.nan
    ) -> None:
        async def stream() -> AsyncIterator[bytes]:
            for chunk in version.chunks():
                yield chunk

        size_bytes = version.size_bytes or 0
        rate_per_s = None if math.isnan(hint) else hint
        options: dict[str, Any] = {
            "metadata": _MARK,
            "model_bytes": model_bytes,
            "rate_per_s": rate_per_s,
        }
        if size_bytes <= _SMALL_BYTES:
            await self._client.put(name, b"".join(version.chunks()), **options)
            return
        async with self._large:
            await self._client.put(name, stream(), size_bytes=size_bytes, **options)

    async def _check(self, history: PossibleVersions, length: int) -> None:
        possible = history.possible.copy()
        try:
            digest = await self._digest(history.name, length)
        except NotFoundError:
            if all(version.size_bytes is not None for version in and_since(possible)):
                raise
            self._missing_reads += 1
            return
        if all(version.digest(length) != digest for version in and_since(possible)):
            raise CorruptError(f"{history.name!r} came back with wrong or stale bytes")

    async def _digest(self, name: str, length: int) -> int:
        if length <= _SMALL_BYTES:
            return xxh3_64(await self._client.get(name, 0, length)).intdigest()
        digest = xxh3_64()
        async with self._large, aclosing(self._client.stream(name, 0, length)) as pieces:
            async for piece in pieces:
                digest.update(piece)
        return digest.intdigest()

    def _fresh_history(self, file: int) -> PossibleVersions:
        stored_bytes = self._stored_bytes(int(self._trace.size_bytes[file]))
        exists = self._trace.existing[file]
        return PossibleVersions(self._prefix + self._names[file], stored_bytes if exists else None)

    def _stored_bytes(self, model_bytes: int) -> int:
        return min(model_bytes, max(round(model_bytes * self._shrink), _SHRUNK_BYTES_MIN))


def _starts(status: dict[str, Any]) -> int:
    return sum(volume["starts"] for volume in status["volumes"])
