"""Stores a request's body, or another object's bytes, within the gateway's memory."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from contextlib import aclosing
from typing import Any

from master.s3 import attributes, checksums, conditions
from master.s3.body import Body
from master.s3.call import Call, decode, file_name, target_of
from master.s3.errors import S3Error
from master.s3.finding import Finder
from master.s3.slots import Slots
from tiger.client.asynchronous import AsyncClient
from tiger.wire import versions
from tiger.wire.blocks import BLOCK_BYTES
from tiger.wire.messages import Entry, Located

COPY_SOURCE = "x-amz-copy-source"

_UPLOADS_MAX = 512
_UNSIZED_BYTES_MAX = 4 * 2**20


class Transfers:
    """`options` are those of `AsyncClient.put`. Checksums join `metadata` at the last byte."""

    def __init__(self, client: AsyncClient, finder: Finder) -> None:
        self._client, self._finder = client, finder
        self.slots = Slots(_UPLOADS_MAX, "large uploads and copies")

    async def receive(
        self, name: str, body: Body, metadata: dict[str, str], **options: Any
    ) -> Entry:
        async def stream() -> AsyncIterator[bytes]:
            async for piece in body:
                yield piece
            metadata.update(attributes.with_sums(body.sums))

        async def whole(too_long: S3Error | None = None) -> Entry:
            data = await body.whole(_UNSIZED_BYTES_MAX, too_long)
            metadata.update(attributes.with_sums(body.sums))
            return await self._client.put(name, data, metadata=metadata, **options)

        if body.size_bytes is not None and body.size_bytes <= BLOCK_BYTES:
            return await whole()
        async with self.slots.held(body.request):
            if body.size_bytes is None:
                return await whole(S3Error("MissingContentLength", "a long body needs a length"))
            options |= {"size_bytes": body.size_bytes, "expect_md5": body.md5}
            return await self._client.put(name, stream(), metadata=metadata, **options)

    async def source(self, call: Call) -> Located:
        """The object to copy, if it meets the request's conditions."""
        path, _, version = call.headers[COPY_SOURCE].partition("?versionId=")
        bucket, _, key = decode(path).removeprefix("/").partition("/")
        if not bucket or not key:
            raise S3Error("InvalidArgument", f"{COPY_SOURCE} has the form bucket/key")
        try:
            located = await self._finder.locate(target_of(file_name(bucket, key), version or None))
        except S3Error as error:
            if error.code == "MethodNotAllowed":
                raise S3Error("InvalidRequest", "a delete marker cannot be copied") from None
            raise
        if conditions.is_unchanged(call.headers, located.entry, f"{COPY_SOURCE}-"):
            raise conditions.failed("on the source")
        return located

    async def copy(
        self,
        call: Call,
        name: str,
        source: Located,
        wanted: range,
        algorithms: Iterable[str],
        metadata: dict[str, str],
        **options: Any,
    ) -> Entry:
        async def stream() -> AsyncGenerator[bytes]:
            sums = checksums.Sums(algorithms)
            async with aclosing(self._client.stream(source, wanted.start, len(wanted))) as pieces:
                async for piece in pieces:
                    sums.update(piece)
                    yield piece
            metadata.update(attributes.with_sums(sums.checked()))

        with await self._client.pin(source):
            async with self.slots.held(call.request), aclosing(stream()) as pieces:
                return await self._client.put(
                    name, pieces, size_bytes=len(wanted), metadata=metadata, **options
                )


def source_headers(source: Entry) -> dict[str, str]:
    versioned = versions.RANK in source.metadata
    return {f"{COPY_SOURCE}-version-id": versions.version_id(source)} if versioned else {}
