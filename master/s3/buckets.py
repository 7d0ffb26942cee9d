"""Buckets. One exists while it has a marker (a hidden file), or a file or upload under it."""

import asyncio
import re
from contextlib import suppress

from aiohttp import web

from master.s3.body import Body
from master.s3.call import Call
from master.s3.documents import OWNER, timestamp
from master.s3.errors import S3Error, not_implemented
from tiger.client import multipart
from tiger.client.asynchronous import AsyncClient
from tiger.errors import ConflictError, NotFoundError
from tiger.wire.limits import HIDDEN

REGION = "us-east-1"
MARKERS = f"{HIDDEN}{HIDDEN}bucket/"

_NAME = re.compile(r"(?!.*(\.\.|\.-|-\.))(?!(\d+\.){3}\d+$)[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]")
_TRUSTED_S = 1.0
_BUCKETS_PER_PAGE = 10_000


class BucketCalls:
    def __init__(self, client: AsyncClient) -> None:
        self._client = client
        self._recent: set[str] = set()

    async def require(self, bucket: str) -> None:
        try:
            await self._client.stat(MARKERS + bucket)
        except NotFoundError:
            if await self.is_empty(bucket) and not await self._has_uploads(bucket):
                raise S3Error("NoSuchBucket", f"there is no bucket {bucket!r}") from None

    async def require_lately(self, bucket: str) -> None:
        """For writes. One that slips past another gateway's DeleteBucket revives the bucket."""
        if bucket not in self._recent:
            await self.require(bucket)
            self._recent.add(bucket)
            asyncio.get_running_loop().call_later(_TRUSTED_S, self._recent.discard, bucket)

    async def is_empty(self, bucket: str) -> bool:
        return not (await self._client.page(f"{bucket}/", limit=1)).entries

    async def _has_uploads(self, bucket: str) -> bool:
        return await anext(multipart.unfinished(self._client, f"{bucket}/"), None) is not None

    async def create(self, call: Call) -> web.StreamResponse:
        """As in S3's us-east-1, making a bucket again succeeds and changes nothing."""
        if not _NAME.fullmatch(call.bucket):
            raise S3Error(
                "InvalidBucketName", "a bucket has a DNS name of 3 to 63 lower-case characters"
            )
        root = "CreateBucketConfiguration"
        for setting in await Body(call).document(root, f"<{root}/>".encode()):
            if setting.tag != "LocationConstraint":
                raise not_implemented(f"a bucket's {setting.tag}")
        try:
            await self._client.stat(MARKERS + call.bucket)
        except NotFoundError:
            with suppress(ConflictError):
                await self._client.put(MARKERS + call.bucket, b"", if_version=0)
        return call.reply(200, {"Location": f"/{call.bucket}"})

    async def remove(self, bucket: str) -> None:
        self._recent.discard(bucket)
        await self._client.delete_many([MARKERS + bucket])

    async def head(self, call: Call) -> web.StreamResponse:
        await self.require(call.bucket)
        return call.reply(200, {"x-amz-bucket-region": REGION})

    async def location(self, call: Call) -> web.StreamResponse:
        await self.require(call.bucket)
        return call.document("LocationConstraint", {})

    async def versioning(self, call: Call) -> web.StreamResponse:
        await self.require(call.bucket)
        return call.document("VersioningConfiguration", {})

    async def list(self, call: Call) -> web.StreamResponse:
        prefix, after = call.query.get("prefix", ""), call.query.get("continuation-token", "")
        if not 0 < (most := call.count("max-buckets", _BUCKETS_PER_PAGE)) <= _BUCKETS_PER_PAGE:
            raise S3Error("InvalidArgument", f"max-buckets is from 1 to {_BUCKETS_PER_PAGE}")
        created_s = await self._all() if call.query.get("bucket-region", REGION) == REGION else {}
        names = sorted(name for name in created_s if name.startswith(prefix) and name > after)
        shown = [
            {"Name": name, "CreationDate": timestamp(created_s[name]), "BucketRegion": REGION}
            for name in names[:most]
        ]
        fields = {
            "Owner": OWNER,
            "Buckets": {"Bucket": shown},
            "ContinuationToken": names[most - 1] if len(names) > most else None,
            "Prefix": prefix or None,
        }
        return call.document("ListAllMyBucketsResult", fields)

    async def _all(self) -> dict[str, float]:
        """When each was made. A folder of the native client has no such time."""
        created_s: dict[str, float] = {}
        after: str | None = ""
        while after is not None:
            _, folders, after = await self._client.page(after=after, delimiter="/")
            created_s |= {folder[:-1]: 0 for folder in folders if folder[:-1].isprintable()}
        async for upload, _ in multipart.unfinished(self._client, ""):
            created_s[upload.name.partition("/")[0]] = 0
        async for marker in self._client.ls(MARKERS):
            created_s[marker.name.removeprefix(MARKERS)] = marker.modified_s
        return created_s
