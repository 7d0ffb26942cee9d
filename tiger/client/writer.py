"""Writes files: ask the master where, send the bytes to each copy, then commit."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterable, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing, suppress
from dataclasses import dataclass
from hashlib import md5
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from tiger.client.fanout import Fanout
from tiger.client.link import Link, Patience, batches, in_doubt
from tiger.client.renewal import Renewal
from tiger.client.sources import Content, Feed, Rewinder, read_small
from tiger.errors import DeniedError, FullError, InputError, TigerError, UnavailableError
from tiger.tuples import new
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
from tiger.wire.permits import attach
from tiger.wire.reading import read_frames

_SHUN_S = 10.0
_ABANDON_S = 3.0
_RENEWALS_A_LEASE = 5
_LOCAL_READS_MAX = 64
_SEALED_AT_ONCE = 64

Send = tuple[Copy, bytes, Ticket]


class DigestError(InputError):
    """The bytes of an upload do not have the MD5 that was expected."""


class _UnansweredError(UnavailableError):
    """A commit had no reply, so the write may have been made, and since replaced."""


class Upload(Struct):
    wanted: Wanted
    content: Content
    metadata: Mapping[str, str]
    expect_md5: str | None = None
    result: asyncio.Future[Entry] | None = None
    """Where it shares a batch, what its caller waits for."""

    @property
    def cancelled(self) -> bool:
        return self.result is not None and self.result.cancelled()


@dataclass
class _StoredCopies:
    """A stream's bytes, read back from the datanodes that took them."""

    link: Link
    parts: list[Part]

    async def __aiter__(self) -> AsyncGenerator[bytes]:
        for blob, size_bytes, _, places in self.parts:
            sources = list(map(self.link.source, places))
            wanted = range(blocks.block_count(size_bytes))
            reading = read_frames(self.link.transport, sources, blob, size_bytes, wanted, "repair")
            async with aclosing(reading) as frames:
                async for frame in frames:
                    yield frame[: -blocks.CHECKSUM_BYTES]


class Writer:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._put_small = Batcher(self.put_small, BATCH_MAX, lanes=2, slow_lanes=64)
        self._read_small = Batcher(read_small, _LOCAL_READS_MAX, lanes=2, slow_lanes=4)
        self.leases = Renewal(link.masters, "renew", 1.0)
        self._sealing = asyncio.Lock()
        """Batches are hashed in turn and with pauses, so that each is sent during the next."""
        self._shunned: dict[int, tuple[float, bool]] = {}
        """For a place that lately failed a write: until when, and whether its whole node did."""

    async def put(self, upload: Upload) -> Entry:
        if upload.wanted.size_bytes > blocks.BLOCK_BYTES:
            return await self._put_large(upload)
        if isinstance(path := upload.content, Path):
            data = await self._read_small((path, upload.wanted.size_bytes))
            upload = replace(upload, content=data)
        content, result = await _whole(upload), asyncio.get_running_loop().create_future()
        return await self._put_small(replace(upload, content=content, result=result), result)

    async def put_small(self, uploads: list[Upload]) -> list[Entry | TigerError]:
        """One batch of files that are in memory and no longer than a block."""
        results, begun = await self._try_small(uploads)
        patience, doubtful = Patience(self._link.patience_s), set[int]()
        while again := [
            at
            for at, got in enumerate(results)
            if isinstance(got, UnavailableError) and not uploads[at].cancelled
        ]:
            try:
                await patience.wait(UnavailableError())
            except UnavailableError:
                break
            retried, _ = await self._try_small([_stamped(uploads[at], begun + at) for at in again])
            doubtful.update(at for at in again if isinstance(results[at], _UnansweredError))
            for at, got in zip(again, retried, strict=True):
                results[at] = got
        for at in doubtful:
            if isinstance(got := results[at], TigerError):
                results[at] = in_doubt(got)
        return results

    async def _try_small(self, uploads: list[Upload]) -> tuple[list[Entry | TigerError], int]:
        """Also gives the stamp of the first."""
        terms, grants = await self._allocate(uploads)
        async with self._sealing:
            outcomes, by_url = await self._seal(uploads, grants, terms)
        faults: dict[int, dict[int, TigerError]] = defaultdict(dict)
        granted = {one.parts[0][0]: at for at, one in enumerate(grants) if isinstance(one, Grant)}
        with self.leases.holding(list(granted)):
            await asyncio.gather(*(self._send(url, some, faults) for url, some in by_url.items()))
        for at in map(granted.__getitem__, faults):
            if isinstance(written := outcomes[at], Written):
                try:
                    needed, own = terms.min_copies, faults[written.blob]
                    written.synced = [self._synced(uploads[at], written.synced[0], own, needed)]
                except TigerError as error:
                    outcomes[at] = error
        results, settled = await self._commit(uploads, outcomes)
        await self._abandon(sorted(granted.keys() - settled))
        return results, terms.begun

    async def _seal(
        self, uploads: list[Upload], grants: list[Grant | TigerError], terms: Grants
    ) -> tuple[list[Written | TigerError], dict[str, list[Send]]]:
        """What to commit if all is synced, and what to send to each server."""
        sends: dict[int, list[Send]] = defaultdict(list)
        outcomes: list[Written | TigerError] = []
        for begun, (upload, grant) in enumerate(zip(uploads, grants, strict=True), terms.begun):
            if not (len(outcomes) + 1) % _SEALED_AT_ONCE:
                await asyncio.sleep(0)
            if isinstance(grant, TigerError):
                outcomes.append(grant)
                continue
            content, (blob, size_bytes, model_bytes, places) = upload.content, grant.parts[0]
            assert isinstance(content, bytes)
            etag = md5(content, usedforsecurity=False).hexdigest()
            if fault := _wrong_digest(upload, etag):
                outcomes.append(fault)
                continue
            label = _label(upload, begun, 0, etag, terms.now_s)
            frame = content + blocks.checksum(blob, 0, content) if size_bytes else b""
            for place in places:
                copy = new(Copy, (place, blob, blob, size_bytes, model_bytes, label))
                sends[place].append((copy, frame, grant.ticket))
            outcomes.append(Written(blob, [places], etag, label.metadata))
        by_url: dict[str, list[Send]] = defaultdict(list)
        for place, some in sends.items():
            by_url[self._link.urls[node_of(place)]] += some
        return outcomes, by_url

    async def _send(
        self, url: str, sends: list[Send], faults: dict[int, dict[int, TigerError]]
    ) -> None:
        for batch in batches(sends, lambda send: len(send[1])):
            copies, frames, tickets = zip(*batch, strict=True)
            try:
                message = {"copies": copies, "frames": frames, "tickets": tickets}
                wait = self._link.transport.wait(url, self._link.knows_several_servers)
                replies = await self._link.transport.call(url, "write", message, wait=wait)
            except UnavailableError as error:
                replies = [error] * len(batch)
            for copy, fault in zip(copies, replies, strict=True):
                if fault:
                    faults[copy.blob][copy.place] = fault

    async def _put_large(self, upload: Upload) -> Entry:
        """A stream that loses a copy goes on to the rest, and is then stored again from them."""
        patience, doubtful = Patience(self._link.patience_s), False
        if isinstance(upload.content, AsyncIterable):
            upload = replace(upload, content=Rewinder(upload.content))
        async with AsyncExitStack() as kept:
            while True:
                terms, (grant,) = await self._allocate([upload])
                upload = _stamped(upload, terms.begun)
                try:
                    if isinstance(grant, FullError) and isinstance(upload.content, _StoredCopies):
                        break
                    if isinstance(grant, TigerError):
                        raise grant
                    async with AsyncExitStack() as lease:
                        blob = grant.parts[0].blob
                        lease.push_async_callback(self._abandon, [blob])
                        hold = self.leases.holding([blob])
                        lease.enter_context(hold)
                        parts, written = await self._send_parts(upload, grant, terms)
                        if min(map(len, written.synced)) < terms.min_copies:
                            upload = replace(upload, content=_StoredCopies(self._link, parts))
                            kept.push_async_exit(lease.pop_all())
                            continue
                        (entry,), _ = await self._commit([upload], [written])
                        lease.pop_all()
                        hold.release()
                    if isinstance(entry, TigerError):
                        raise entry
                    return entry
                except UnavailableError as error:
                    if _is_spent(upload):
                        raise
                    doubtful |= isinstance(error, _UnansweredError)
                    await patience.wait(error)
                except TigerError as error:
                    raise (in_doubt(error) if doubtful else error) from None
        raise UnavailableError(f"{upload.wanted.name!r} lost a copy, with no room to replace it")

    async def _send_parts(
        self, upload: Upload, grant: Grant, terms: Grants
    ) -> tuple[list[Part], Written]:
        """Gives the parts with the places that synced them."""

        def copies_needed() -> int:
            return 1 if _is_spent(upload) else terms.min_copies

        first, ticket, digest = grant.parts[0].blob, grant.ticket, md5(usedforsecurity=False)
        parts, offset_bytes = [], 0

        async def accept() -> None:
            await feed.finish()
            if fault := _wrong_digest(upload, digest.hexdigest()):
                raise fault

        async with aclosing(Feed(upload.wanted.name, upload.content)) as feed:
            for number, part in enumerate(grant.parts):
                if number:
                    ticket = await self._link.call("ticket", blob=first, part=number)
                    if ticket is None:
                        raise UnavailableError("the upload's lease has ended")
                blob, size_bytes, model_bytes, places = part
                label = _label(upload, terms.begun, offset_bytes, "", terms.now_s)
                copies = {
                    target: Copy(target.place, blob, blob, size_bytes, model_bytes, label)
                    for target in map(self._link.source, places)
                }
                fanout = Fanout(self._link.transport, copies, ticket)
                last = accept if offset_bytes + size_bytes == label.file_bytes else None
                faults = await fanout.send(feed, digest.update, copies_needed, last)
                synced = self._synced(upload, places, faults, copies_needed())
                parts.append(part._replace(places=synced))
                offset_bytes += size_bytes
        held = [part.places for part in parts]
        return parts, Written(first, held, digest.hexdigest(), dict(upload.metadata))

    def _synced(
        self, upload: Upload, places: list[int], faults: Mapping[int, TigerError], needed: int
    ) -> list[int]:
        """The places that hold a part, if they are enough."""
        until_s = asyncio.get_running_loop().time() + _SHUN_S
        for place, fault in faults.items():
            if isinstance(fault, DeniedError | InputError):
                raise fault
            self._shunned[place] = until_s, not isinstance(fault, FullError)
        if len(places) - len(faults) < needed:
            causes = "; ".join(f"{describe(place)}: {fault}" for place, fault in faults.items())
            raise UnavailableError(f"{upload.wanted.name!r} was not stored: {causes}")
        return [place for place in places if place not in faults]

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
        if terms.permits:
            attach(terms.files, terms.permits)
        return terms, with_errors(terms.files)

    async def _commit(
        self, uploads: list[Upload], outcomes: list[Written | TigerError]
    ) -> tuple[list[Entry | TigerError], set[int]]:
        """Also gives the blobs that the master ruled on. Each try leaves out cancelled uploads."""

        tries = 0

        async def attempt() -> dict[int, Entry | TigerError]:
            nonlocal tries
            tries += 1
            files = [
                outcome
                for upload, outcome in zip(uploads, outcomes, strict=True)
                if isinstance(outcome, Written) and not upload.cancelled
            ]
            replies = await self._link.masters.call("commit", files=files) if files else []
            return dict(zip([file.blob for file in files], with_errors(replies), strict=True))

        try:
            found = await self._link.retry(attempt)
        except UnavailableError as error:
            raise _UnansweredError(str(error)) from None
        for blob, got in found.items() if tries > 1 else ():
            if isinstance(got, UnavailableError):
                found[blob] = _UnansweredError(str(got))
        gone = UnavailableError("the write was cancelled")
        results = [
            found.get(one.blob, gone) if isinstance(one, Written) else one for one in outcomes
        ]
        return results, set(found)

    async def _abandon(self, blobs: list[int]) -> None:
        """Give space back now. If the master does not hear, the leases run out by themselves."""
        if blobs:
            with suppress(TigerError, TimeoutError):
                async with asyncio.timeout(_ABANDON_S):
                    await self._link.masters.call("abandon", blobs=blobs)


def _is_spent(upload: Upload) -> bool:
    return isinstance(upload.content, Rewinder) and upload.content.spent


async def _whole(upload: Upload) -> bytes:
    if isinstance(upload.content, bytes) and len(upload.content) == upload.wanted.size_bytes:
        return upload.content
    async with aclosing(Feed(upload.wanted.name, upload.content)) as feed:
        data = b""
        while left_bytes := upload.wanted.size_bytes - len(data):
            data += await feed.take(left_bytes)
        await feed.finish()
    return data


def _stamped(upload: Upload, begun: int) -> Upload:
    """Every try keeps the first one's stamp, so that none lands over a change that began later."""
    return replace(upload, wanted=replace(upload.wanted, begun=upload.wanted.begun or begun))


def _label(upload: Upload, begun: int, offset_bytes: int, etag: str, now_s: float) -> Label:
    wanted, metadata = upload.wanted, dict(upload.metadata)
    version = wanted.begun or begun
    return new(
        Label, (wanted.name, version, offset_bytes, wanted.size_bytes, etag, now_s, metadata)
    )


def _wrong_digest(upload: Upload, etag: str) -> DigestError | None:
    if upload.expect_md5 in (None, etag):
        return None
    return DigestError(f"{upload.wanted.name!r} has MD5 {etag}, not {upload.expect_md5}")
