"""PutObject, CopyObject, DeleteObject and DeleteObjects."""

import asyncio
from collections.abc import Mapping

from aiohttp import web

from master.s3 import attributes, checksums, conditions, documents
from master.s3.body import Body
from master.s3.buckets import BucketCalls
from master.s3.call import Call, file_name
from master.s3.documents import Fields
from master.s3.errors import S3Error
from master.s3.transfers import Transfers, require_null_version
from tiger.client.asynchronous import AsyncClient
from tiger.errors import NotFoundError, TigerError
from tiger.wire.limits import BATCH_MAX, check_name
from tiger.wire.messages import Entry, Located

DELETE_CONDITIONS = {
    "ETag": "if-match",
    "Size": "x-amz-if-match-size",
    "LastModifiedTime": "x-amz-if-match-last-modified-time",
}


class Objects:
    def __init__(self, client: AsyncClient, buckets: BucketCalls, transfers: Transfers) -> None:
        self._client, self._buckets, self._transfers = client, buckets, transfers

    async def put(self, call: Call) -> web.StreamResponse:
        body, metadata = Body(call), attributes.from_headers(call.headers)
        if_version = await self._prepare(call)
        with conditions.racing(if_version):
            entry = await self._transfers.receive(call.name, body, metadata, if_version=if_version)
        headers = attributes.object_sum_headers(entry)
        return call.reply(200, headers | {"ETag": attributes.etag(entry)})

    async def copy(self, call: Call) -> web.StreamResponse:
        directive = call.headers.get("x-amz-metadata-directive", "COPY")
        if directive not in ("COPY", "REPLACE"):
            raise S3Error("InvalidArgument", "x-amz-metadata-directive is COPY or REPLACE")
        if_version, source = await self._prepare(call), await self._transfers.source(call)
        metadata = attributes.described(source.entry.metadata)
        if directive == "REPLACE":
            metadata = attributes.from_headers(call.headers)
        algorithms = had = [*attributes.sums_of(source.entry)]
        if asked := call.headers.get("x-amz-checksum-algorithm"):
            algorithms = [checksums.named(asked)]
        if source.entry.name != call.name or algorithms != had:
            copying = self._copy(call, source, algorithms, metadata, if_version)
            return await call.slow_document("CopyObjectResult", copying)
        if directive == "COPY":
            raise S3Error("InvalidRequest", "a copy onto itself must replace the metadata")
        entry = await self._annotate(source.entry, metadata, if_version)
        return call.document("CopyObjectResult", _copied(entry))

    async def delete(self, call: Call) -> web.StreamResponse:
        terms = {field: call.headers.get(name) for field, name in DELETE_CONDITIONS.items()}
        await self._buckets.require_lately(call.bucket)
        if file := await self._deletable(call.name, terms):
            await self._client.delete_many([file])
        return call.reply(204)

    async def delete_many(self, call: Call) -> web.StreamResponse:
        document = await Body(call).document("Delete")
        asked = [documents.children(element) for element in document.iterfind("Object")]
        if not 0 < len(asked) <= BATCH_MAX or not all(terms.get("Key") for terms in asked):
            raise documents.malformed(f"it needs 1 to {BATCH_MAX} objects, each with a key")
        await self._buckets.require(call.bucket)
        found = await asyncio.gather(*(self._judge(call.bucket, terms) for terms in asked))
        await self._client.delete_many([file for file in found if isinstance(file, str | Entry)])
        deleted, errors = [], []
        for terms, outcome in zip(asked, found, strict=True):
            named = {"Key": terms["Key"], "VersionId": terms.get("VersionId")}
            if isinstance(outcome, S3Error):
                errors.append(named | {"Code": outcome.code, "Message": str(outcome)})
            else:
                deleted.append(named)
        quiet = document.findtext("Quiet", "").lower() == "true"
        return call.document("DeleteResult", {"Deleted": [] if quiet else deleted, "Error": errors})

    async def _prepare(self, call: Call) -> int | None:
        call.require_storable_key()
        await self._buckets.require_lately(call.bucket)
        return await conditions.version_to_replace(self._client, call.name, call.headers)

    async def _copy(
        self,
        call: Call,
        source: Located,
        algorithms: list[str],
        metadata: dict[str, str],
        if_version: int | None,
    ) -> Fields:
        whole = range(source.entry.size_bytes)
        with conditions.racing(if_version):
            return _copied(
                await self._transfers.copy(
                    call, call.name, source, whole, algorithms, metadata, if_version=if_version
                )
            )

    async def _annotate(self, entry: Entry, new: dict[str, str], if_version: int | None) -> Entry:
        if if_version not in (None, entry.version):
            raise conditions.failed("on the target")
        kept = attributes.with_sums(attributes.sums_of(entry))
        with conditions.racing(if_version):
            return await self._client.annotate(entry, new | kept)

    async def _judge(self, bucket: str, terms: dict[str, str]) -> str | Entry | S3Error | None:
        try:
            require_null_version(terms.get("VersionId"))
            return await self._deletable(file_name(bucket, terms["Key"]), terms)
        except TigerError as error:
            return S3Error.of(error)

    async def _deletable(self, name: str, terms: Mapping[str, str | None]) -> str | Entry | None:
        """With no condition, the name: even if it is free, an earlier PUT must be overtaken."""
        if all(terms.get(field) is None for field in DELETE_CONDITIONS):
            check_name(name)
            return name
        try:
            entry = await self._client.stat(name)
        except NotFoundError:
            return None
        conditions.require_deletable(entry, *map(terms.get, DELETE_CONDITIONS))
        return entry


def _copied(entry: Entry) -> Fields:
    fields = {"LastModified": documents.timestamp(entry.modified_s), "ETag": attributes.etag(entry)}
    return fields | attributes.object_sum_fields(entry)
