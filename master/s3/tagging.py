"""The tags of objects and buckets."""

from collections.abc import Iterable, Mapping
from xml.etree.ElementTree import Element

from aiohttp import web

from master.s3 import documents, traits
from master.s3.body import Body
from master.s3.buckets import BucketCalls
from master.s3.call import Call
from master.s3.documents import Fields
from master.s3.errors import S3Error
from master.s3.finding import Finder
from tiger.client.asynchronous import AsyncClient
from tiger.wire.buckets import BUCKET_TAGS_MAX
from tiger.wire.versions import TAGS_MAX, tags_of


class Tagging:
    def __init__(self, client: AsyncClient, buckets: BucketCalls, finder: Finder) -> None:
        self._client, self._buckets, self._finder = client, buckets, finder

    async def get(self, call: Call) -> web.StreamResponse:
        entry = await self._finder.entry(call.target)
        fields = {"TagSet": {"Tag": listed(tags_of(entry))}}
        return call.document("Tagging", fields, traits.made(entry))

    async def put(self, call: Call) -> web.StreamResponse:
        return await self._set(call, tag_set(await Body(call).document("Tagging")), 200)

    async def delete(self, call: Call) -> web.StreamResponse:
        return await self._set(call, {}, 204)

    async def get_bucket(self, call: Call) -> web.StreamResponse:
        if not (tags := (await self._buckets.settings(call.bucket)).tags):
            raise S3Error("NoSuchTagSet", "the bucket has no tags")
        return call.document("Tagging", {"TagSet": {"Tag": listed(tags)}})

    async def put_bucket(self, call: Call) -> web.StreamResponse:
        tags = tag_set(await Body(call).document("Tagging"), BUCKET_TAGS_MAX)
        await self._buckets.configure(call.bucket, tags=tags)
        return call.reply(204)

    async def delete_bucket(self, call: Call) -> web.StreamResponse:
        await self._buckets.configure(call.bucket, tags={})
        return call.reply(204)

    async def _set(self, call: Call, tags: dict[str, str], status: int) -> web.StreamResponse:
        entry = await self._finder.apply(lambda at: self._client.set_tags(at, tags), call.target)
        return call.reply(status, traits.made(entry))


def tag_set(document: Element, most: int = TAGS_MAX) -> dict[str, str]:
    documents.only(document, nested=["TagSet"])
    documents.only(tags := documents.child(document, "TagSet"), many="Tag")
    return read_tags(tags, most)


def read_tags(elements: Iterable[Element], most: int = TAGS_MAX) -> dict[str, str]:
    pairs = [documents.only(element, "Key", "Value") for element in elements]
    return traits.checked_tags([(tag.get("Key", ""), tag.get("Value", "")) for tag in pairs], most)


def listed(tags: Mapping[str, str]) -> list[Fields]:
    return [{"Key": key, "Value": tags[key]} for key in sorted(tags)]
