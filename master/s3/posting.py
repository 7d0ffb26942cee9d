"""PostObject: an upload from a browser's form."""

import asyncio
import re
from collections.abc import AsyncIterator
from tempfile import SpooledTemporaryFile
from typing import IO, cast
from urllib.parse import quote, urlencode

from aiohttp import web

from master.s3 import attributes, checksums, conditions, documents, form_policy, tagging, traits
from master.s3.body import content_md5
from master.s3.call import Call
from master.s3.errors import S3Error
from master.s3.form import Form
from master.s3.objects import Objects
from master.s3.transfers import Transfers
from tiger.client.asynchronous import AsyncClient
from tiger.client.sources import CHUNK_BYTES
from tiger.wire.blocks import BLOCK_BYTES
from tiger.wire.messages import Entry

_REDIRECT = re.compile(r"(https?://[!-\"$-~]+)(#[!-~]*)?", re.IGNORECASE)


class Posting:
    def __init__(self, client: AsyncClient, objects: Objects, transfers: Transfers) -> None:
        self._client, self._objects, self._transfers = client, objects, transfers

    async def post(self, call: Call) -> web.StreamResponse:
        """A form does not state its file's size, so the file waits in a temporary one."""
        form = cast(Form, call.form)
        sizes = form_policy.allowed_sizes(form.fields)
        if "tagging" in form.fields:
            tags = tagging.tag_set(documents.parse(form.fields["tagging"].encode(), "Tagging"))
            call.headers[traits.TAGGING] = urlencode(tags)
        metadata = attributes.from_headers(call.headers)
        if_version = await self._objects.prepare(call, metadata)
        md5 = content_md5(call.headers["content-md5"]) if "content-md5" in call.headers else None
        async with self._transfers.slots.held(call.request):
            with SpooledTemporaryFile(BLOCK_BYTES) as spool, conditions.racing(if_version):
                metadata |= attributes.with_sums(await _receive(call, form.file, sizes, spool))
                entry = await self._client.put(
                    call.name,
                    _from_start(spool),
                    size_bytes=spool.tell(),
                    metadata=metadata,
                    if_version=if_version,
                    expect_md5=md5,
                )
        return _success(call, entry)


async def _receive(
    call: Call, pieces: AsyncIterator[bytes], sizes: range, spool: IO[bytes]
) -> dict[str, str]:
    """Gives the checksums."""
    claims = checksums.claimed(call.headers)
    named = filter(None, [call.headers.get("x-amz-checksum-algorithm")])
    checksums.require_one(algorithms := {*claims, *map(checksums.named, named)})
    sums = checksums.Sums(algorithms)
    async for piece in pieces:
        if spool.tell() + len(piece) >= sizes.stop:
            raise S3Error("EntityTooLarge", f"the file may have at most {sizes.stop - 1} bytes")
        sums.update(piece)
        await asyncio.to_thread(spool.write, piece)
    if spool.tell() < sizes.start:
        raise S3Error("EntityTooSmall", f"the file must have at least {sizes.start} bytes")
    return sums.checked(claims)


async def _from_start(spool: IO[bytes]) -> AsyncIterator[bytes]:
    spool.seek(0)
    while piece := await asyncio.to_thread(spool.read, CHUNK_BYTES):
        yield piece


def _success(call: Call, entry: Entry) -> web.Response:
    """As in S3, a redirect or status that makes no sense gives the default, 204."""
    fields, request = call.headers, call.request
    named = {"Bucket": call.bucket, "Key": call.key, "ETag": attributes.etag(entry)}
    location = f"{request.scheme}://{request.host}{call.raw_path.rstrip('/')}/{quote(call.key)}"
    headers = attributes.written(entry) | {"Location": location}
    if to := _REDIRECT.fullmatch(fields.get("success_action_redirect", fields.get("redirect", ""))):
        query = urlencode({name.lower(): value for name, value in named.items()})
        headers["Location"] = f"{to[1]}{'&' if '?' in to[1] else '?'}{query}{to[2] or ''}"
        return call.reply(303, headers)
    if (status := fields.get("success_action_status")) == "201":
        return call.document("PostResponse", {"Location": location} | named, headers, 201)
    return call.reply(200 if status == "200" else 204, headers)
