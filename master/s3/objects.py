"""PutObject and CopyObject."""

from aiohttp import web

from master.s3 import attributes, checksums, conditions, documents, traits
from master.s3.body import Body
from master.s3.buckets import BucketCalls
from master.s3.call import Call
from master.s3.documents import Fields
from master.s3.errors import S3Error
from master.s3.transfers import Transfers, source_headers
from tiger.client.asynchronous import AsyncClient
from tiger.wire.messages import Entry
from tiger.wire.versions import COLD, TAGS


class Objects:
    def __init__(self, client: AsyncClient, buckets: BucketCalls, transfers: Transfers) -> None:
        self._client, self._buckets, self._transfers = client, buckets, transfers

    async def put(self, call: Call) -> web.StreamResponse:
        body, metadata = Body(call), attributes.from_headers(call.headers)
        if_version = await self.prepare(call, metadata)
        with conditions.racing(if_version):
            entry = await self._transfers.receive(call.name, body, metadata, if_version=if_version)
        return call.reply(200, attributes.written(entry))

    async def copy(self, call: Call) -> web.StreamResponse:
        replaces, retags = _replaces(call, "metadata"), _replaces(call, "tagging")
        metadata = attributes.from_headers(call.headers) if replaces else {}
        if_version, source = await self.prepare(call, metadata), await self._transfers.source(call)
        old = source.entry
        if not replaces:
            metadata |= attributes.described(old.metadata)
        if not retags:
            metadata.pop(TAGS, None)
            metadata |= {key: old.metadata[key] for key in old.metadata.keys() & {TAGS}}
        algorithms = had = [*attributes.sums_of(old)]
        if asked := call.headers.get("x-amz-checksum-algorithm"):
            algorithms = [checksums.named(asked)]
        headers = source_headers(old)
        if old.name == call.name and algorithms == had:
            if not (replaces or retags or traits.CLASS in call.headers):
                raise S3Error("InvalidRequest", "a copy onto itself must change something")
            if (await self._client.bucket(call.bucket)).versioning == "off":
                entry = await self._annotate(old, metadata, if_version)
                return call.document("CopyObjectResult", _copied(entry))

        async def copy() -> Fields:
            whole = range(old.size_bytes)
            with conditions.racing(if_version):
                entry = await self._transfers.copy(
                    call, call.name, source, whole, algorithms, metadata, if_version=if_version
                )
            headers.update(traits.made(entry))
            return _copied(entry)

        return await call.slow_document("CopyObjectResult", copy(), headers)

    async def prepare(self, call: Call, metadata: dict[str, str]) -> int | None:
        """Adds the traits that the request asks for, and gives the version that it may replace."""
        call.require_storable_key()
        await self._buckets.require_lately(call.bucket)
        if not traits.HEADERS.isdisjoint(call.headers):
            metadata |= await self._buckets.traits_asked(call)
        return await conditions.version_to_replace(self._client, call.name, call.headers)

    async def _annotate(self, entry: Entry, new: dict[str, str], if_version: int | None) -> Entry:
        if if_version not in (None, entry.version):
            raise conditions.failed("on the target")
        cleared = dict.fromkeys(entry.metadata.keys() & {TAGS, COLD}, "")
        with conditions.racing(if_version):
            return await self._client.annotate(entry, cleared | new | attributes.of_bytes(entry))


def _replaces(call: Call, what: str) -> bool:
    if (directive := call.headers.get(f"x-amz-{what}-directive", "COPY")) not in (
        "COPY",
        "REPLACE",
    ):
        raise S3Error("InvalidArgument", f"x-amz-{what}-directive is COPY or REPLACE")
    return directive == "REPLACE"


def _copied(entry: Entry) -> Fields:
    fields = {"LastModified": documents.timestamp(entry.modified_s), "ETag": attributes.etag(entry)}
    return fields | attributes.object_sum_fields(entry)
