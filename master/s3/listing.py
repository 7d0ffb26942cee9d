"""ListObjects, ListObjectsV2 and ListObjectVersions. They read only the catalogue."""

from base64 import b64decode, urlsafe_b64encode
from typing import Any
from urllib.parse import quote

from aiohttp import web

from master.s3 import traits
from master.s3.attributes import etag
from master.s3.buckets import BucketCalls
from master.s3.call import Call, target_of
from master.s3.documents import OWNER, Fields, timestamp
from master.s3.errors import S3Error
from tiger.client.asynchronous import AsyncClient, Page, VersionPage
from tiger.wire.limits import BATCH_MAX
from tiger.wire.messages import Entry
from tiger.wire.versions import Version

_OPTIONAL = "x-amz-optional-object-attributes"


class ListingOptions:
    """What every listing of keys is asked for, and how it shows them."""

    def __init__(self, call: Call, most_parameter: str = "max-keys") -> None:
        self.bucket, self.prefix = call.bucket, call.query.get("prefix", "")
        self.delimiter = call.query.get("delimiter", "")
        self.asked = call.count(most_parameter, BATCH_MAX)
        self.most = min(self.asked, BATCH_MAX)
        self.shows_restores = "RestoreStatus" in call.headers.get(_OPTIONAL, "")
        self._encoding = call.query.get("encoding-type")
        if self._encoding not in (None, "url"):
            raise S3Error("InvalidArgument", "the only encoding-type is url")

    def shown(self, text: str | None) -> str | None:
        return quote(text) if text and self._encoding else text

    def key(self, name: str | None) -> str | None:
        return name and self.shown(name[len(self.bucket) + 1 :])

    def fields(self, folders: list[str], truncated: bool) -> dict[str, Any]:
        return {
            "Prefix": self.shown(self.prefix),
            "Delimiter": self.shown(self.delimiter) or None,
            "EncodingType": self._encoding,
            "IsTruncated": truncated,
            "CommonPrefixes": [{"Prefix": self.key(folder)} for folder in folders],
        }


class Listing:
    def __init__(self, client: AsyncClient, buckets: BucketCalls) -> None:
        self._client, self._buckets = client, buckets

    async def objects(self, call: Call) -> web.StreamResponse:
        terms, marker = ListingOptions(call), call.query.get("marker", "")
        page = await self._page(terms, marker)
        fields = _summary(terms, page) | {
            "Prefix": terms.prefix,  # botocore decodes every field of this reply but this one
            "Marker": terms.shown(marker),
            "NextMarker": terms.key(page.after) if terms.delimiter else None,
            "Contents": _rows(terms, page, {"Owner": OWNER}),
        }
        return call.document("ListBucketResult", fields)

    async def objects_v2(self, call: Call) -> web.StreamResponse:
        if call.query["list-type"] != "2":
            raise S3Error("InvalidArgument", "the only list-type is 2")
        terms, token = ListingOptions(call), call.query.get("continuation-token")
        start_after = call.query.get("start-after")
        page = await self._page(terms, _untoken(token) if token else start_after or "")
        owned = call.query.get("fetch-owner", "").lower() == "true"
        fields = _summary(terms, page) | {
            "KeyCount": len(page.entries) + len(page.prefixes),
            "StartAfter": terms.shown(start_after),
            "ContinuationToken": token,
            "NextContinuationToken": page.after and _token(page.after.partition("/")[2]),
            "Contents": _rows(terms, page, {"Owner": OWNER} if owned else {}),
        }
        return call.document("ListBucketResult", fields)

    async def versions(self, call: Call) -> web.StreamResponse:
        terms, marker = ListingOptions(call), call.query.get("key-marker", "")
        if version := call.query.get("version-id-marker", ""):
            if not marker:
                raise S3Error("InvalidArgument", "a version-id-marker needs a key-marker")
            target_of(marker, version)
        page = VersionPage([], [], None)
        if terms.most:
            page = await self._client.version_page(
                call.name + terms.prefix,
                after=(call.name + marker, version),
                delimiter=terms.delimiter,
                limit=terms.most,
            )
        if not page.versions and not page.prefixes:
            await self._buckets.require(call.bucket)
        last_name, last_version = page.after or (None, None)
        fields = _summary(terms, page) | {
            "KeyMarker": terms.shown(marker),
            "VersionIdMarker": version,
            "NextKeyMarker": terms.key(last_name),
            "NextVersionIdMarker": last_version or None,
        }
        rows = (_version_row(terms, one) for one in page.versions)
        return call.document("ListVersionsResult", (fields, *rows))

    async def _page(self, terms: ListingOptions, after: str) -> Page:
        page, folder = Page([], [], None), f"{terms.bucket}/"
        if terms.most:
            page = await self._client.page(
                folder + terms.prefix,
                after=folder + after,
                delimiter=terms.delimiter,
                limit=terms.most,
            )
        if not page.entries and not page.prefixes:
            await self._buckets.require(terms.bucket)
        return page


def _summary(terms: ListingOptions, page: Page | VersionPage) -> dict[str, Any]:
    fields = {"Name": terms.bucket, "MaxKeys": terms.asked}
    return fields | terms.fields(page.prefixes, page.after is not None)


def _rows(terms: ListingOptions, page: Page, more: Fields) -> list[Fields]:
    return [_row(terms, entry, more) for entry in page.entries]


def _row(terms: ListingOptions, entry: Entry, more: Fields) -> Fields:
    row = {
        "Key": terms.key(entry.name),
        "LastModified": timestamp(entry.modified_s),
        "ETag": etag(entry),
        "Size": entry.size_bytes,
        "StorageClass": traits.storage_class(entry),
        **more,
    }
    if terms.shows_restores and (until_s := traits.restored_until_s(entry)):
        expiry = timestamp(until_s)
        row["RestoreStatus"] = {"IsRestoreInProgress": False, "RestoreExpiryDate": expiry}
    return row


def _version_row(terms: ListingOptions, version: Version) -> Fields:
    more = {"VersionId": version.id, "IsLatest": version.is_latest, "Owner": OWNER}
    row = _row(terms, version.entry, more)
    if version.is_marker:
        return {"DeleteMarker": {tag: row[tag] for tag in ("Key", "LastModified", *more)}}
    return {"Version": row}


def _token(key: str) -> str:
    return urlsafe_b64encode(key.encode()).decode()


def _untoken(token: str) -> str:
    try:
        return b64decode(token, b"-_", validate=True).decode()
    except ValueError:
        raise S3Error("InvalidArgument", "the continuation token is not valid") from None
