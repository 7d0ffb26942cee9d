"""GetObjectAttributes and RestoreObject. Neither reads an object's bytes."""

from aiohttp import web

from master.s3 import attributes, documents, parts, traits
from master.s3.body import Body
from master.s3.call import Call, whole_number
from master.s3.documents import Fields
from master.s3.errors import S3Error, not_implemented
from master.s3.finding import Finder
from tiger.client.asynchronous import AsyncClient
from tiger.wire.limits import BATCH_MAX
from tiger.wire.messages import Located

WANTED, MOST, MARKER = HEADERS = (
    "x-amz-object-attributes",
    "x-amz-max-parts",
    "x-amz-part-number-marker",
)
_ATTRIBUTES = ("ETag", "Checksum", "ObjectParts", "StorageClass", "ObjectSize")


class Inspection:
    def __init__(self, client: AsyncClient, finder: Finder) -> None:
        self._client, self._finder = client, finder

    async def attributes(self, call: Call) -> web.StreamResponse:
        wanted = {name.strip() for name in call.headers.get(WANTED, "").split(",")}
        if not wanted.issubset(_ATTRIBUTES):
            raise S3Error("InvalidArgument", f"{WANTED} lists some of {', '.join(_ATTRIBUTES)}")
        located = await self._finder.locate(call.target)
        entry = located.entry
        known = {
            "ETag": entry.etag,
            "Checksum": attributes.object_sum_fields(entry) or None,
            "ObjectParts": _parts(call, located) if "ObjectParts" in wanted else None,
            "StorageClass": traits.storage_class(entry),
            "ObjectSize": entry.size_bytes,
        }
        fields = {name: value for name, value in known.items() if name in wanted}
        headers = traits.made(entry) | attributes.validators(entry)
        return call.document("GetObjectAttributesResponse", fields, headers)

    async def restore(self, call: Call) -> web.StreamResponse:
        """Any object can be read at any time, which meets every tier and number of days."""
        document = await Body(call).document("RestoreRequest", b"<RestoreRequest/>")
        for tag in documents.children(document).keys() - {"Days", "GlacierJobParameters", "Tier"}:
            raise not_implemented(f"a restore's {tag}")
        located = await self._finder.locate(call.target)
        await self._client.prefetch([call.target])
        return call.reply(202 if located.cold else 200)


def _parts(call: Call, located: Located) -> Fields | None:
    if not (count := parts.count_of(located.entry)):
        return None
    most = min(whole_number(call.headers.get(MOST, str(BATCH_MAX)), MOST), BATCH_MAX)
    marker = whole_number(call.headers.get(MARKER, "0"), MARKER)
    shown = parts.parts_of(located)[marker : marker + most]
    return {
        "PartsCount": count,
        "PartNumberMarker": marker,
        "NextPartNumberMarker": marker + len(shown),
        "MaxParts": most,
        "IsTruncated": marker + len(shown) < count,
        "Part": [
            {"PartNumber": number, "Size": len(part.span)} | attributes.sum_fields(part.sums)
            for number, part in enumerate(shown, marker + 1)
        ],
    }
