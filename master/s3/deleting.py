"""DeleteObject and DeleteObjects."""

import asyncio
from collections.abc import Mapping
from typing import Any

from aiohttp import web

from master.s3 import conditions, documents, traits
from master.s3.body import Body
from master.s3.buckets import BucketCalls
from master.s3.call import Call, file_name, target_of
from master.s3.errors import S3Error
from tiger.client.asynchronous import AsyncClient
from tiger.errors import NotFoundError, TigerError
from tiger.wire.limits import BATCH_MAX, check_name
from tiger.wire.messages import Entry
from tiger.wire.versions import is_marker, version_id

_CONDITIONS = {
    "ETag": "if-match",
    "Size": "x-amz-if-match-size",
    "LastModifiedTime": "x-amz-if-match-last-modified-time",
}


class Deleting:
    def __init__(self, client: AsyncClient, buckets: BucketCalls) -> None:
        self._client, self._buckets = client, buckets

    async def delete(self, call: Call) -> web.StreamResponse:
        terms = {field: call.headers.get(name) for field, name in _CONDITIONS.items()}
        await self._buckets.require_lately(call.bucket)
        (outcome,) = await self._delete(call, [await self._deletable(call.target, terms)])
        if isinstance(outcome, TigerError):
            raise outcome
        headers = {traits.VERSION_ID: call.query["versionId"]} if "versionId" in call.query else {}
        if outcome and is_marker(outcome):
            headers = {"x-amz-delete-marker": "true", traits.VERSION_ID: version_id(outcome)}
        return call.reply(204, headers)

    async def delete_many(self, call: Call) -> web.StreamResponse:
        document = await Body(call).document("Delete")
        given = documents.only(document, "Quiet", many="Object")
        asked = [
            documents.only(element, "Key", "VersionId", *_CONDITIONS)
            for element in document.iterfind("Object")
        ]
        if not 0 < len(asked) <= BATCH_MAX or not all(terms.get("Key") for terms in asked):
            raise documents.malformed(f"it needs 1 to {BATCH_MAX} objects, each with a key")
        await self._buckets.require(call.bucket)
        found = await asyncio.gather(*(self._judge(call.bucket, terms) for terms in asked))
        deleted, errors = [], []
        for terms, outcome in zip(asked, await self._delete(call, found), strict=True):
            named: dict[str, Any] = {"Key": terms["Key"], "VersionId": terms.get("VersionId")}
            if isinstance(outcome, TigerError):
                errors.append(named | {"Code": S3Error.of(outcome).code, "Message": str(outcome)})
                continue
            if outcome and is_marker(outcome):
                named |= {"DeleteMarker": True, "DeleteMarkerVersionId": version_id(outcome)}
            deleted.append(named)
        quiet = given.get("Quiet", "").lower() == "true"
        return call.document("DeleteResult", {"Deleted": [] if quiet else deleted, "Error": errors})

    async def _delete(
        self, call: Call, found: list[str | Entry | TigerError | None]
    ) -> list[Entry | TigerError | None]:
        files = [one for one in found if isinstance(one, str | Entry)]
        done = iter(await self._client.delete_each(files, bypass_governance=call.bypasses))
        return [next(done) if isinstance(one, str | Entry) else one for one in found]

    async def _judge(self, bucket: str, terms: dict[str, str]) -> str | Entry | TigerError | None:
        try:
            target = target_of(file_name(bucket, terms["Key"]), terms.get("VersionId") or None)
            return await self._deletable(target, terms)
        except TigerError as error:
            return error

    async def _deletable(self, target: str, terms: Mapping[str, str | None]) -> str | Entry | None:
        """With no condition, the name: even if it is free, an earlier PUT must be overtaken."""
        if all(terms.get(field) is None for field in _CONDITIONS):
            check_name(target)
            return target
        try:
            entry = await self._client.stat(target)
        except NotFoundError:
            # As in S3, only a condition on the ETag needs the object to exist.
            if terms.get("ETag") is not None:
                raise
            return None
        conditions.require_deletable(entry, *map(terms.get, _CONDITIONS))
        return entry
