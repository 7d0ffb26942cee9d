"""GetObject and HeadObject."""

import asyncio
from contextlib import aclosing

from aiohttp import web

from master.s3 import attributes, conditions, parts
from master.s3.call import REPLY_DEADLINE_S, Call
from master.s3.errors import S3Error
from master.s3.finding import Finder
from master.s3.slots import Slots
from tiger.client.asynchronous import AsyncClient
from tiger.errors import ConflictError, NotFoundError
from tiger.wire.blocks import BLOCK_BYTES
from tiger.wire.messages import Located

OVERRIDES = {f"response-{name}": header for name, header in attributes.KEPT.items()}

_TRIES = 3
_DOWNLOADS_MAX = 1024


class ObjectReads:
    def __init__(self, client: AsyncClient, finder: Finder) -> None:
        self._finder = finder
        self._client, self._slots = client, Slots(_DOWNLOADS_MAX, "large downloads")

    async def get(self, call: Call) -> web.StreamResponse:
        """If the object is replaced before its first byte has gone, the new one is read."""
        for _ in range(_TRIES):
            try:
                return await self._get(call, await self._client.locate(call.target))
            except NotFoundError:
                raise await self._finder.absence(call.target) from None
            except ConflictError:
                if call.response is not None:
                    raise
            except TimeoutError:
                raise S3Error("SlowDown", f"no copy answered in {REPLY_DEADLINE_S:g} s") from None
        raise S3Error("SlowDown", "the object keeps being replaced")

    async def _get(self, call: Call, located: Located) -> web.StreamResponse:
        entry = located.entry
        if conditions.is_unchanged(call.headers, entry):
            return call.reply(304, attributes.validators(entry))
        status, headers, wanted = _describe(call, located)
        if call.method == "HEAD" or not wanted:
            return call.reply(status, headers)
        if entry.size_bytes > BLOCK_BYTES:
            return await self._stream(call, located, status, headers, wanted)
        reading = self._client.get(located, wanted.start, len(wanted))
        data = await (asyncio.wait_for(reading, REPLY_DEADLINE_S) if located.cold else reading)
        return call.reply(status, headers, data)

    async def _stream(
        self, call: Call, located: Located, status: int, headers: dict[str, str], wanted: range
    ) -> web.StreamResponse:
        """The status waits for the first block, so that a failure can still be told as one."""
        pieces = self._client.stream(located, wanted.start, len(wanted))
        until_s = asyncio.get_running_loop().time() + REPLY_DEADLINE_S
        with await self._client.pin(located):
            async with self._slots.held(call.request), aclosing(pieces):
                async with asyncio.timeout_at(until_s):
                    first = await anext(pieces)
                response = await call.begin(status, headers)
                await response.write(first)
                del first  # a slow download would hold it throughout
                async for piece in pieces:
                    await response.write(piece)
        return response


def _describe(call: Call, located: Located) -> tuple[int, dict[str, str], range]:
    """The status and headers of the reply, and the bytes that it holds."""
    entry = located.entry
    headers, wanted = attributes.to_headers(entry), conditions.wanted_range(call.headers, entry)
    for parameter, value in call.query.items():
        if parameter in OVERRIDES:
            headers[OVERRIDES[parameter]] = attributes.header_value(value)
    if "partNumber" in call.query:
        wanted = _part_range(call, located, headers)
    if not wanted:
        if call.headers.get("x-amz-checksum-mode") == "ENABLED":
            headers |= attributes.object_sum_headers(entry)
        headers["Content-Length"] = str(entry.size_bytes if wanted is None else 0)
        return 200, headers, range(entry.size_bytes) if wanted is None else wanted
    headers["Content-Range"] = f"bytes {wanted.start}-{wanted.stop - 1}/{entry.size_bytes}"
    headers["Content-Length"] = str(len(wanted))
    return 206, headers, wanted


def _part_range(call: Call, located: Located, headers: dict[str, str]) -> range:
    if "range" in call.headers:
        raise S3Error("InvalidRequest", "a request cannot have both a Range and a partNumber")
    entry = located.entry
    found = [parts.ObjectPart(range(entry.size_bytes), attributes.sums_of(entry))]
    if count := parts.count_of(entry):
        found, headers["x-amz-mp-parts-count"] = parts.parts_of(located), str(count)
    if not 0 < (number := call.count("partNumber", 0)) <= len(found):
        raise S3Error("InvalidPart", f"the object has no part {number}")
    span, sums = found[number - 1]
    if sums and call.headers.get("x-amz-checksum-mode") == "ENABLED":
        headers |= attributes.object_sum_headers(entry) | attributes.sum_headers(sums)
    return span
