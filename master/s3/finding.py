"""Finds the version that a request names, or says as S3 does why there is none."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from master.s3 import attributes, traits
from master.s3.buckets import BucketCalls
from master.s3.errors import S3Error
from tiger.client.asynchronous import AsyncClient
from tiger.errors import NotFoundError
from tiger.wire import versions
from tiger.wire.messages import Entry, Located

T = TypeVar("T")


class Finder:
    """A `target` is a file's name, or the address of one of its versions."""

    def __init__(self, client: AsyncClient, buckets: BucketCalls) -> None:
        self._client, self._buckets = client, buckets

    async def locate(self, target: str) -> Located:
        return await self.apply(self._client.locate, target)

    async def entry(self, target: str) -> Entry:
        if versions.is_marker(entry := await self.apply(self._client.stat, target)):
            raise await self.absence(target)
        return entry

    async def apply(self, act: Callable[[str], Awaitable[T]], target: str) -> T:
        try:
            return await act(target)
        except NotFoundError:
            raise await self.absence(target) from None

    async def absence(self, target: str) -> S3Error:
        name, version = versions.split(target)
        if version:
            with suppress(NotFoundError):
                if versions.is_marker(entry := await self._client.stat(target)):
                    return S3Error("MethodNotAllowed", "that is a delete marker", _marker(entry))
        else:
            for latest in (await self._client.version_page(name, limit=1)).versions:
                if latest.is_marker and latest.entry.name == name:
                    return S3Error("NoSuchKey", f"{name!r} was deleted", _marker(latest.entry))
        await self._buckets.require_lately(name.partition("/")[0])
        code = "NoSuchVersion" if version else "NoSuchKey"
        return S3Error(code, str(versions.no_such_file(target)))


def _marker(entry: Entry) -> dict[str, str]:
    return {
        "x-amz-delete-marker": "true",
        traits.VERSION_ID: versions.version_id(entry),
        "Last-Modified": attributes.validators(entry)["Last-Modified"],
    }
