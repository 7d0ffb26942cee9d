"""Buckets. One exists while it has a marker (a hidden file), or anything under it."""

import asyncio
import re
from contextlib import suppress
from typing import Any

from aiohttp import web

from master.s3 import traits
from master.s3.body import Body
from master.s3.call import Call
from master.s3.documents import OWNER, children, timestamp
from master.s3.errors import S3Error, not_implemented
from tiger.client import multipart
from tiger.client.asynchronous import AsyncClient
from tiger.errors import ConflictError, NotFoundError
from tiger.wire.buckets import Bucket
from tiger.wire.messages import Entry
from tiger.wire.scopes import BUCKETS

REGION = "us-east-1"
LOCK_ENABLED = "x-amz-bucket-object-lock-enabled"

_NAME = re.compile(r"(?!.*(\.\.|\.-|-\.))(?!(\d+\.){3}\d+$)[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]")
_REGION_NAME = re.compile(r"[\w.:-]{1,64}", re.ASCII)
_TRUSTED_S = 1.0
_BUCKETS_PER_PAGE = 10_000


class BucketCalls:
    def __init__(self, client: AsyncClient) -> None:
        self._client = client
        self._recent: set[str] = set()

    async def require(self, bucket: str) -> None:
        if not await self._exists(bucket):
            raise S3Error("NoSuchBucket", f"there is no bucket {bucket!r}")

    async def _exists(self, bucket: str) -> bool:
        try:
            return bool(await self._client.stat(BUCKETS + bucket))
        except NotFoundError:
            return not await self._is_empty(bucket) or await self._has_uploads(bucket)

    async def require_lately(self, bucket: str) -> None:
        """For writes. One that slips past another gateway's DeleteBucket revives the bucket."""
        if bucket not in self._recent:
            await self.require(bucket)
            self._recent.add(bucket)
            asyncio.get_running_loop().call_later(_TRUSTED_S, self._recent.discard, bucket)

    async def _is_empty(self, bucket: str) -> bool:
        return not (await self._client.version_page(f"{bucket}/", limit=1)).versions

    async def settings(self, bucket: str) -> Bucket:
        await self.require(bucket)
        return await self._client.bucket(bucket)

    async def configure(self, bucket: str, **changes: Any) -> None:
        await self.require(bucket)
        try:
            await self._client.configure(bucket, **changes)
        except ConflictError as error:
            raise S3Error("InvalidBucketState", str(error)) from None

    async def require_locking(self, bucket: str) -> None:
        if not (await self._client.bucket(bucket)).locking:
            await self.require(bucket)
            raise S3Error("InvalidRequest", "the bucket has no object lock configuration")

    async def traits_asked(self, call: Call) -> dict[str, str]:
        """A lock that the master would refuse is refused before the bytes are sent."""
        asked = traits.asked(call.headers)
        if any(name in call.headers for name in traits.LOCK_HEADERS):
            await self.require_locking(call.bucket)
        return asked

    async def _has_uploads(self, bucket: str) -> bool:
        return await anext(multipart.unfinished(self._client, f"{bucket}/"), None) is not None

    async def create(self, call: Call) -> web.StreamResponse:
        """As in S3's us-east-1, making a bucket again succeeds and changes nothing."""
        if not _NAME.fullmatch(call.bucket):
            raise S3Error(
                "InvalidBucketName", "a bucket has a DNS name of 3 to 63 lower-case characters"
            )
        root = "CreateBucketConfiguration"
        settings = children(await Body(call).document(root, f"<{root}/>".encode()))
        if not _REGION_NAME.fullmatch(region := settings.pop("LocationConstraint", "") or REGION):
            raise S3Error("InvalidLocationConstraint", "a region is a name such as eu-west-1")
        if settings:
            raise not_implemented(f"a bucket's {min(settings)}")
        if (locked := call.headers.get(LOCK_ENABLED, "false").lower()) not in ("true", "false"):
            raise S3Error("InvalidArgument", f"{LOCK_ENABLED} is true or false")
        if locked == "true":
            await self._lock_new(call.bucket)
        try:
            await self._client.stat(BUCKETS + call.bucket)
        except NotFoundError:
            with suppress(ConflictError):
                metadata = {"region": region}
                await self._client.put(BUCKETS + call.bucket, b"", metadata=metadata, if_version=0)
        return call.reply(200, {"Location": f"/{call.bucket}"})

    async def _lock_new(self, bucket: str) -> None:
        """Before the marker, so that nobody finds the bucket without its lock."""
        if not await self._exists(bucket):
            await self._client.configure(bucket, versioning="enabled", locking=True)
        elif not (await self._client.bucket(bucket)).locking:
            raise S3Error("BucketAlreadyOwnedByYou", "the bucket exists, without object lock")

    async def forget(self, bucket: str) -> None:
        """Clear the settings of an empty bucket."""
        await self.require(bucket)
        try:
            await self._client.forget_bucket(bucket)
        except ConflictError:
            raise S3Error("BucketNotEmpty", f"the bucket {bucket!r} is not empty") from None

    async def remove(self, bucket: str) -> None:
        self._recent.discard(bucket)
        await self._client.delete_many([BUCKETS + bucket])

    async def head(self, call: Call) -> web.StreamResponse:
        return call.reply(200, {"x-amz-bucket-region": await self._region(call.bucket)})

    async def location(self, call: Call) -> web.StreamResponse:
        region = await self._region(call.bucket)
        return call.document("LocationConstraint", "" if region == REGION else region)

    async def _region(self, bucket: str) -> str:
        """It is only a name: the one that the bucket was made with."""
        try:
            return _region_of(await self._client.stat(BUCKETS + bucket))
        except NotFoundError:
            await self.require(bucket)
            return REGION

    async def list(self, call: Call) -> web.StreamResponse:
        prefix, after = call.query.get("prefix", ""), call.query.get("continuation-token", "")
        if not 0 < (most := call.count("max-buckets", _BUCKETS_PER_PAGE)) <= _BUCKETS_PER_PAGE:
            raise S3Error("InvalidArgument", f"max-buckets is from 1 to {_BUCKETS_PER_PAGE}")
        known, region = await self._all(), call.query.get("bucket-region")
        names = sorted(name for name in known if name.startswith(prefix) and name > after)
        names = [name for name in names if region in (None, known[name][1])]
        shown = [
            {
                "Name": name,
                "CreationDate": timestamp(known[name][0]),
                "BucketRegion": known[name][1],
            }
            for name in names[:most]
        ]
        fields = {
            "Owner": OWNER,
            "Buckets": {"Bucket": shown},
            "ContinuationToken": names[most - 1] if len(names) > most else None,
            "Prefix": prefix or None,
        }
        return call.document("ListAllMyBucketsResult", fields)

    async def _all(self) -> dict[str, tuple[float, str]]:
        """When and where each was made. A folder of the native client has no such time."""
        names: set[str] = set()
        after: tuple[str, str] | None = "", ""
        while after is not None:
            _, folders, after = await self._client.version_page(after=after, delimiter="/")
            names |= {folder[:-1] for folder in folders if folder[:-1].isprintable()}
        async for upload, _ in multipart.unfinished(self._client, ""):
            names.add(upload.name.partition("/")[0])
        return dict.fromkeys(names, (0, REGION)) | {
            marker.name.removeprefix(BUCKETS): (marker.modified_s, _region_of(marker))
            async for marker in self._client.ls(BUCKETS)
        }


def _region_of(marker: Entry) -> str:
    return marker.metadata.get("region", REGION)
