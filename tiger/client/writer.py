"""Writes files: ask the master where, send the bytes to each copy, then commit."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterable, Callable, Mapping, Sequence
from contextlib import aclosing, suppress
from hashlib import md5
from typing import NamedTuple

from tiger.client.fanout import Branch
from tiger.client.link import Link, Patience, batches
from tiger.client.renewal import Renewal
from tiger.client.sources import CHUNK_BYTES, Content, Feed, Rewinder
from tiger.errors import DeniedError, FullError, InputError, TigerError, UnavailableError
from tiger.wire import blocks
from tiger.wire.batching import Batcher
from tiger.wire.codec import with_errors
from tiger.wire.limits import BATCH_MAX
from tiger.wire.messages import (
    Copy,
    Entry,
    Grant,
    Grants,
    Label,
    Part,
    Ticket,
    Wanted,
    Written,
    describe,
    node_of,
)

_SHUN_S = 10.0
_RENEWALS_A_LEASE = 5

Send = tuple[Copy, bytes, Ticket]


class DigestError(InputError):
    """The bytes of an upload do not have the MD5 that was expected."""


class Upload(NamedTuple):
    wanted: Wanted
    content: Content
    metadata: Mapping[str, str]
    if_version: int | None = None
    expect_md5: str | None = None


class Writer:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._put_small = Batcher(self.put_small, BATCH_MAX, lanes=2, slow_lanes=64)
        self.leases = Renewal(link.masters, "renew", 1.0)
        self._shunned: dict[int, tuple[float, bool]] = {}
        """For a place that lately failed a write: until when, and whether its whole node did."""

    async def put(self, upload: Upload) -> Entry:
        if upload.wanted.size_bytes <= blocks.BLOCK_BYTES:
            return await self._put_small(upload._replace(content=await _whole(upload)))
        patience = Patience(self._link.patience_s)
        if isinstance(upload.content, AsyncIterable):
            upload = upload._replace(content=Rewinder(upload.content))
        while True:
            terms, (grant,) = await self._allocate([upload])
            upload = _stamped(upload, terms.begun)
            try:
                if isinstance(grant, TigerError):
                    raise grant
                with self.leases.holding([grant.parts[0].blob]):
                    return await self._put_large(upload, grant, terms)
            except UnavailableError as error:
                if isinstance(upload.content, Rewinder) and upload.content.spent:
                    raise
                await patience.wait(error)

    async def put_small(self, uploads: list[Upload]) -> list[Entry | TigerError]:
        """One batch of files that are in memory and no longer than a block."""
        results, begun = await self._try_small(uploads)
        patience = Patience(self._link.patience_s)
        while again := [at for at, got in enumerate(results) if isinstance(got, UnavailableError)]:
            try:
                await patience.wait(UnavailableError())
            except UnavailableError:
                break
            retried, _ = await self._try_small([_stamped(uploads[at], begun + at) for at in again])
            for at, result in zip(again, retried, strict=True):
                results[at] = result
        return results

    async def _try_small(self, uploads: list[Upload]) -> tuple[list[Entry | TigerError], int]:
        """Also gives the stamp of the first."""
        terms, grants = await self._allocate(uploads)
        sends: dict[str, list[Send]] = defaultdict(list)
        etags = {}
        for begun, (upload, grant) in enumerate(zip(uploads, grants, strict=True), terms.begun):
            if isinstance(grant, Grant) and isinstance(upload.content, bytes):
                blob, size_bytes, model_bytes, places = grant.parts[0]
                etags[blob] = md5(upload.content, usedforsecurity=False).hexdigest()
                label = _label(upload, begun, 0, etags[blob], terms.now_s)
                frame = (
                    upload.content + blocks.checksum(blob, 0, upload.content) if size_bytes else b""
                )
                for place in places:
                    copy = Copy(place, blob, blob, size_bytes, model_bytes, label)
                    sends[self._link.urls[node_of(place)]].append((copy, frame, grant.ticket))
        faults: dict[int, dict[int, TigerError]] = defaultdict(dict)
        with self.leases.holding(list(etags)):
            await asyncio.gather(*(self._send(url, some, faults) for url, some in sends.items()))
        outcomes: list[Written | TigerError] = []
        for upload, grant in zip(uploads, grants, strict=True):
            try:
                if isinstance(grant, TigerError):
                    raise grant
                part = grant.parts[0]
                synced = self._synced(upload, part, faults.get(part.blob, {}), terms)
                outcomes.append(_written(upload, part.blob, [synced], etags[part.blob]))
            except TigerError as error:
                outcomes.append(error)
        written = [outcome for outcome in outcomes if isinstance(outcome, Written)]
        await self._abandon(sorted(etags.keys() - {file.blob for file in written}))
        entries = iter(await self._commit(written))
        return [next(entries) if isinstance(got, Written) else got for got in outcomes], terms.begun

    async def _send(
        self, url: str, sends: list[Send], faults: dict[int, dict[int, TigerError]]
    ) -> None:
        for batch in batches(sends, lambda send: len(send[1])):
            copies, frames, tickets = zip(*batch, strict=True)
            try:
                message = {"copies": copies, "frames": frames, "tickets": tickets}
                replies = await self._link.transport.call(url, "write", message)
            except UnavailableError as error:
                replies = [error] * len(batch)
            for copy, fault in zip(copies, replies, strict=True):
                if fault:
                    faults[copy.blob][copy.place] = fault

    async def _put_large(self, upload: Upload, grant: Grant, terms: Grants) -> Entry:
        blob, ticket, digest = grant.parts[0].blob, grant.ticket, md5(usedforsecurity=False)
        try:
            synced, offset_bytes = [], 0
            async with aclosing(Feed(upload.wanted.name, upload.content)) as feed:
                for number, part in enumerate(grant.parts):
                    if number:
                        ticket = await self._link.call("ticket", blob=blob, part=number)
                    label = _label(upload, terms.begun, offset_bytes, "", terms.now_s)
                    faults = await self._stream(
                        part, label, ticket, feed, digest.update, terms.min_copies
                    )
                    synced.append(self._synced(upload, part, faults, terms))
                    offset_bytes += part.size_bytes
                await feed.finish()
            written = _written(upload, blob, synced, digest.hexdigest())
        except BaseException:
            await self._abandon([blob])
            raise
        (entry,) = await self._commit([written])
        if isinstance(entry, TigerError):
            raise entry
        return entry

    async def _stream(
        self,
        part: Part,
        label: Label,
        ticket: Ticket,
        feed: Feed,
        digest: Callable[[bytes | memoryview], None],
        min_copies: int,
    ) -> dict[int, TigerError]:
        blob, size_bytes, model_bytes, places = part
        branches = [
            Branch(
                self._link.transport,
                url,
                Copy(place, blob, blob, size_bytes, model_bytes, label),
                ticket,
            )
            for url, place in map(self._link.source, places)
        ]
        loop, hashing = asyncio.get_running_loop(), None
        try:
            for start in range(0, size_bytes, CHUNK_BYTES):
                if sum(not branch.failed for branch in branches) < min_copies:
                    break
                chunk = await feed.take(min(CHUNK_BYTES, size_bytes - start))
                if hashing:
                    await hashing
                hashing = loop.run_in_executor(None, digest, chunk)  # the slowest step by far
                frames = blocks.seal(blob, chunk, start // blocks.BLOCK_BYTES)
                for branch in branches:
                    await branch.send(frames)
            if hashing:
                await hashing
            for branch in branches:
                await branch.send(b"")
            return {b.place: fault for b in branches if (fault := await b.result())}
        finally:
            for branch in branches:
                branch.cancel()

    def _synced(
        self, upload: Upload, part: Part, faults: Mapping[int, TigerError], terms: Grants
    ) -> list[int]:
        """The places that hold the part, if they are enough."""
        if not faults:
            return part.places
        until_s = asyncio.get_running_loop().time() + _SHUN_S
        for place, fault in faults.items():
            if isinstance(fault, DeniedError | InputError):
                raise fault
            self._shunned[place] = until_s, not isinstance(fault, FullError)
        if len(part.places) - len(faults) < terms.min_copies:
            causes = "; ".join(f"{describe(place)}: {fault}" for place, fault in faults.items())
            raise UnavailableError(f"{upload.wanted.name!r} was not stored: {causes}")
        return [place for place in part.places if place not in faults]

    async def _allocate(self, uploads: Sequence[Upload]) -> tuple[Grants, list[Grant | TigerError]]:
        now_s = asyncio.get_running_loop().time()
        self._shunned = {place: why for place, why in self._shunned.items() if why[0] > now_s}
        terms: Grants = await self._link.call(
            "allocate",
            files=[upload.wanted for upload in uploads],
            avoid_places=list(self._shunned),
            avoid_nodes=[node_of(place) for place, (_, whole) in self._shunned.items() if whole],
        )
        self._link.urls |= terms.urls
        self.leases.period_s = terms.lease_s / _RENEWALS_A_LEASE
        return terms, with_errors(terms.files)

    async def _commit(self, files: list[Written]) -> list[Entry | TigerError]:
        return with_errors(await self._link.call("commit", files=files)) if files else []

    async def _abandon(self, blobs: list[int]) -> None:
        """Give space back now. If the master does not hear, the leases run out by themselves."""
        if blobs:
            with suppress(TigerError):
                await self._link.masters.call("abandon", blobs=blobs)


async def _whole(upload: Upload) -> bytes:
    if isinstance(upload.content, bytes) and len(upload.content) == upload.wanted.size_bytes:
        return upload.content
    async with aclosing(Feed(upload.wanted.name, upload.content)) as feed:
        data = bytes(await feed.take(upload.wanted.size_bytes))
        await feed.finish()
    return data


def _stamped(upload: Upload, begun: int) -> Upload:
    """Every try keeps the first one's stamp, so that none lands over a change that began later."""
    return upload._replace(wanted=upload.wanted._replace(begun=upload.wanted.begun or begun))


def _label(upload: Upload, begun: int, offset_bytes: int, etag: str, now_s: float) -> Label:
    name, size_bytes = upload.wanted[:2]
    version = upload.wanted.begun or begun
    return Label(name, version, offset_bytes, size_bytes, etag, now_s, dict(upload.metadata))


def _written(upload: Upload, blob: int, synced: list[list[int]], etag: str) -> Written:
    if upload.expect_md5 not in (None, etag):
        raise DigestError(f"{upload.wanted.name!r} has MD5 {etag}, not {upload.expect_md5}")
    return Written(blob, synced, etag, dict(upload.metadata), upload.if_version)
