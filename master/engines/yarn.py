"""YARN, through the ResourceManager's REST API: TASH's rule sets each node's capacity."""

import ssl
from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import quote, urlsplit

import aiohttp
import numpy as np
from pydantic import AliasPath, BaseModel, Field, ValidationError

from master.engines.engine import (
    COMMAND_TIMEOUT_S,
    EngineState,
    JobQueue,
    Key,
    Originals,
    Proposal,
    SettingChange,
    Settings,
)
from master.engines.room import ELSEWHERE, EngineRoom, Forecast, abridged, unlisted_note
from tiger.arrays import Bools, Floats, Ints
from tiger.errors import DeniedError, InputError, UnavailableError
from tiger.progress import Progress
from tiger.scheduling.capacity import capacity
from tiger.tables.toml import first_fault

CAPACITY = "capacity"

# Left out, this counts as 0, which kills the containers that no longer fit.
_NO_TIMEOUT = -1
_SMALLEST = 1024, 1


class _Size(NamedTuple):
    memory_mb: int
    cores: int

    def __str__(self) -> str:
        return f"{self.memory_mb} MB {self.cores} vcores"

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(*map(int, text.split()[::2]))


class _Resource(BaseModel):
    name: str
    value: int


class _NodeManager(BaseModel):
    id: str
    host: str = Field(alias="nodeHostName")
    used_mb: int = Field(alias="usedMemoryMB")
    used_cores: int = Field(alias="usedVirtualCores")
    total_mb: int = Field(validation_alias=AliasPath("totalResource", "memory"))
    total_cores: int = Field(validation_alias=AliasPath("totalResource", "vCores"))
    resources: list[_Resource] = Field(
        [],
        validation_alias=AliasPath("totalResource", "resourceInformations", "resourceInformation"),
    )

    @property
    def size(self) -> _Size:
        return _Size(self.total_mb, self.total_cores)

    @property
    def has_devices(self) -> bool:
        """A change replaces the whole resource, and would take these away."""
        return any(r.value and r.name not in ("memory-mb", "vcores") for r in self.resources)


class _Listing(BaseModel):
    nodes: dict[str, list[_NodeManager]] | None


class Yarn:
    name = "yarn"
    period_s: float | None = None
    writable = True
    queue: JobQueue | None = None

    def __init__(self, url: str, user: str, ca_file: Path | None) -> None:
        if not url.startswith(("http://", "https://")):
            raise InputError("--url must start with http:// or https://")
        if "@" in url.split("/")[2]:
            raise InputError("keep credentials out of --url, and give --user")
        self._url, self._user = url.rstrip("/").removesuffix("/cluster"), user
        self._tls = ssl.create_default_context(cafile=ca_file) if ca_file else None

    async def read(self) -> EngineState:
        # A node's id holds its host name, and the cluster's own id changes at each restart.
        return EngineState("", _settings(await self._nodes()))

    async def plan(self, room: EngineRoom, originals: Originals, progress: Progress) -> Proposal:
        everything = await self._nodes()
        hosts = [node.host for node in everything]
        located, held = room.locate(hosts), originals.held(_settings(everything))
        notes = unlisted_note(hosts, located)
        if devices := [node.host for node in everything if node.has_devices]:
            notes.append(f"not steered, as they offer devices such as GPUs: {abridged(devices)}")
        steered = (located != ELSEWHERE) & [not node.has_devices for node in everything]
        if not steered.any():
            return Proposal(notes=notes)
        listed, nodes = [everything[at] for at in np.flatnonzero(steered)], located[steered]
        real = np.array([_Size.parse(held.get(Key(CAPACITY, n.id), str(n.size))) for n in listed])
        share = capacity(room.site.recirculated_share[nodes], np.ones(len(nodes)))
        before = np.array([node.size for node in listed])
        # A timeout that someone once set on a node still holds, so leave it all that it has lent.
        lent = np.minimum([(node.used_mb, node.used_cores) for node in listed], before)
        wanted = np.maximum((real * (share * ~room.hot[nodes])[:, None]).round(), _SMALLEST)
        after = np.minimum(np.maximum(wanted, lent), real).astype(np.int64)
        hot = room.hot[nodes]
        reasons = [
            "too hot" if h else f"TASH offers {s:.0%}" for h, s in zip(hot, share, strict=True)
        ]
        # A hot node that is already whole stays the one, so that the choice does not flap.
        whole, inlet_c = (before == real).all(axis=1), np.nan_to_num(room.measured_c[nodes])
        preferred = np.lexsort((inlet_c, ~whole, -share * ~hot, hot))
        others = [node.size for node in compress(everything, ~steered)]
        for at in _kept_whole(real, preferred, hot, others):
            if (after[at] != real[at]).any():
                after[at], reasons[at] = real[at], "the largest requests need it"
                notes.append(f"{listed[at].host} stays whole, or the largest jobs could not run")
        changes = [
            SettingChange(CAPACITY, node.id, str(node.size), str(_Size(*size)), reason)
            for node, size, reason in zip(listed, after.tolist(), reasons, strict=True)
            if _Size(*size) != node.size
        ]
        # Whole nodes first, so that there is a largest node at every moment.
        restored = {node.id for node in compress(listed, (after == real).all(axis=1))}
        changes.sort(key=lambda change: change.target not in restored)
        offered = float(after[:, 0].sum() / max(real[:, 0].sum(), 1))
        notes.append(f"the steered nodes offer {offered:.0%} of their memory under this plan")
        forecast = _forecast(room, nodes, *(s[:, 0] / real[:, 0].clip(1) for s in (before, after)))
        return Proposal(changes, forecast, notes, figures={"offered_share": offered})

    async def write(self, changes: Sequence[SettingChange], progress: Progress) -> None:
        async with self._session() as session:
            for done, change in enumerate(changes):
                progress(done / len(changes))
                size = _Size.parse(change.after)
                resource = {"memory": size.memory_mb, "vCores": size.cores}
                body = {"resource": resource, "overCommitTimeout": _NO_TIMEOUT}
                await self._call(session, f"/{quote(change.target, safe=':')}/resource", body)

    async def _nodes(self) -> list[_NodeManager]:
        async with self._session() as session:
            answer = await self._call(session, "", states="RUNNING")
        try:
            return (_Listing.model_validate_json(answer).nodes or {}).get("node", [])
        except ValidationError as error:
            fault = first_fault(error)
            raise InputError(f"{self._url}: not Hadoop 3.3 or later: {fault}") from None

    def _session(self) -> aiohttp.ClientSession:
        # A ResourceManager may be set to refuse a POST that lacks the second header.
        headers = {"Accept": "application/json", "X-XSRF-HEADER": "tiger"}
        return aiohttp.ClientSession(
            headers=headers, timeout=aiohttp.ClientTimeout(COMMAND_TIMEOUT_S)
        )

    async def _call(
        self, session: aiohttp.ClientSession, path: str, body: Any = None, **query: str
    ) -> bytes:
        method, url = "POST" if body else "GET", f"{self._url}/ws/v1/cluster/nodes{path}"
        query["user.name"] = self._user
        try:
            reply = await session.request(
                method, url, params=query, json=body, ssl=self._tls or True
            )
            answer = await reply.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise UnavailableError(f"{self._url}: {str(error) or 'no answer'}") from None
        # A standby that knows of no active manager gives a 307 that leads nowhere, or a 200.
        if reply.status == 307 or answer.startswith(b"There is no active RM"):
            raise UnavailableError(f"{self._url}: no ResourceManager is active")
        if reply.status >= 300:
            fault = DeniedError if reply.status in (401, 403) else UnavailableError
            text = answer[:300].decode(errors="replace")
            raise fault(f"{method} {urlsplit(url).path} as {self._user}: {reply.status} {text!r}")
        return answer


def _settings(listed: Sequence[_NodeManager]) -> Settings:
    return {Key(CAPACITY, node.id): str(node.size) for node in listed}


def _kept_whole(real: Ints, preferred: Ints, hot: Bools, others: Sequence[_Size]) -> list[int]:
    """The nodes that must keep their size. `others` are the sizes of those that are not steered.

    YARN refuses a request for more memory, or more cores, than any node has. One that is within
    both limits but fits no node waits, so only a cool node is kept for such a request.
    """
    sizes = [_Size(*size) for size in real.tolist()]
    best: dict[_Size, int] = {}
    for at in preferred.tolist():
        best.setdefault(sizes[at], at)
    offered, kept = set(others), []
    for size in sorted((size for size, at in best.items() if not hot[at]), reverse=True):
        if not any(o.memory_mb >= size.memory_mb and o.cores >= size.cores for o in offered):
            offered.add(size)
            kept.append(best[size])
    for part in range(len(_SMALLEST)):
        size = max(best, key=lambda size: (size[part], size))
        if all(other[part] < size[part] for other in offered):
            offered.add(size)
            kept.append(best[size])
    return kept


def _forecast(room: EngineRoom, nodes: Ints, *offered_shares: Floats) -> Forecast:
    """The same work on both sides, spread in proportion to what each node offers."""
    site, count = room.site, len(room.site.nodes)
    managers = np.bincount(nodes, minlength=count).clip(1)
    offers = [np.bincount(nodes, s, count) / managers * site.nodes.cores for s in offered_shares]
    work = min(room.usual_cores(np.unique(nodes)), *(cores.sum() for cores in offers))
    return room.forecast(*(c * site.nodes.core_w * work / (c.sum() or 1) for c in offers))
