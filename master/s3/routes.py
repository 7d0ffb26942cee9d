"""Which S3 call a request is. Whatever it holds that the call would ignore is refused."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from aiohttp import web

from master.s3 import attributes, checksums
from master.s3.buckets import BucketCalls
from master.s3.call import Call
from master.s3.errors import S3Error, not_implemented
from master.s3.listing import Listing
from master.s3.multipart import Multipart
from master.s3.objects import Objects
from master.s3.reading import OVERRIDES, ObjectReads
from master.s3.transfers import COPY_SOURCE, Transfers, require_null_version
from tiger.client.asynchronous import AsyncClient

_LISTED = "prefix delimiter encoding-type"
_READ = " ".join([*OVERRIDES, "partNumber versionId"])
_PARAMETERS = {
    "ListBuckets": "prefix max-buckets continuation-token bucket-region",
    "ListMultipartUploads": f"{_LISTED} max-uploads key-marker upload-id-marker",
    "ListObjectVersions": f"{_LISTED} max-keys key-marker version-id-marker",
    "ListObjectsV2": f"{_LISTED} max-keys continuation-token start-after fetch-owner",
    "ListObjects": f"{_LISTED} max-keys marker",
    "ListParts": "max-parts part-number-marker",
    "GetObjectTagging": "versionId",
    "GetObject": _READ,
    "HeadObject": _READ,
    "UploadPart": "partNumber",
    "UploadPartCopy": "partNumber",
    "DeleteObject": "versionId",
}
_UNDERSTOOD = """
    api-version bypass-governance-retention checksum-algorithm checksum-mode checksum-type
    content-sha256 copy-source copy-source-if-match copy-source-if-modified-since
    copy-source-if-none-match copy-source-if-unmodified-since copy-source-range date
    decoded-content-length if-match-last-modified-time if-match-size metadata-directive
    mp-object-size optional-object-attributes request-payer sdk-checksum-algorithm
    tagging-directive te trailer user-agent
"""
_ANY_VALUE = {*checksums.HEADERS, *(f"x-amz-{name}" for name in _UNDERSTOOD.split())}
_ONLY_VALUES = {
    "x-amz-acl": ("", "private", "bucket-owner-full-control"),
    "x-amz-bucket-object-lock-enabled": ("false",),
    "x-amz-object-ownership": ("bucketownerenforced",),
    "x-amz-storage-class": ("", "standard"),
    "x-amz-tagging": ("",),
}
"""Headers whose listed values ask for what TIGER does anyway."""


class Route(NamedTuple):
    name: str
    handler: Callable[[Call], Awaitable[web.StreamResponse]]
    marker: str
    """The query parameter that tells this call from others of its method and target."""
    parameters: frozenset[str]
    copies: bool


class Router:
    def __init__(self, client: AsyncClient, buckets: BucketCalls) -> None:
        transfers = Transfers(client, buckets)
        listing, reading = Listing(client, buckets), ObjectReads(client)
        objects, parts = Objects(client, buckets, transfers), Multipart(client, buckets, transfers)
        self._routes: dict[str, list[Route]] = {}
        for name, handler, request in [
            ("ListBuckets", buckets.list, "GET /"),
            ("CreateBucket", buckets.create, "PUT /bucket"),
            ("HeadBucket", buckets.head, "HEAD /bucket"),
            ("DeleteBucket", parts.delete_bucket, "DELETE /bucket"),
            ("GetBucketLocation", buckets.location, "GET /bucket?location"),
            ("GetBucketVersioning", buckets.versioning, "GET /bucket?versioning"),
            ("ListMultipartUploads", parts.list_uploads, "GET /bucket?uploads"),
            ("ListObjectVersions", listing.versions, "GET /bucket?versions"),
            ("ListObjectsV2", listing.objects_v2, "GET /bucket?list-type"),
            ("ListObjects", listing.objects, "GET /bucket"),
            ("DeleteObjects", objects.delete_many, "POST /bucket?delete"),
            ("ListParts", parts.list_parts, "GET /key?uploadId"),
            ("GetObjectTagging", reading.tagging, "GET /key?tagging"),
            ("GetObject", reading.get, "GET /key"),
            ("HeadObject", reading.get, "HEAD /key"),
            ("UploadPart", parts.put_part, "PUT /key?uploadId"),
            ("UploadPartCopy", parts.copy_part, "PUT /key?uploadId"),
            ("PutObject", objects.put, "PUT /key"),
            ("CopyObject", objects.copy, "PUT /key"),
            ("CreateMultipartUpload", parts.create, "POST /key?uploads"),
            ("CompleteMultipartUpload", parts.complete, "POST /key?uploadId"),
            ("AbortMultipartUpload", parts.abort, "DELETE /key?uploadId"),
            ("DeleteObject", objects.delete, "DELETE /key"),
        ]:
            target, _, marker = request.partition("?")
            allowed = frozenset([*_PARAMETERS.get(name, "").split(), marker, "x-id"])
            route = Route(name, handler, marker, allowed, "Copy" in name)
            self._routes.setdefault(target, []).append(route)

    @property
    def names(self) -> list[str]:
        return [route.name for routes in self._routes.values() for route in routes]

    def find(self, call: Call) -> Route:
        target = f"{call.method} /{'key' if call.key else 'bucket' if call.bucket else ''}"
        query, copies = call.query, COPY_SOURCE in call.headers
        for route in self._routes.get(target, ()):
            if (not route.marker or route.marker in query) and route.copies == copies:
                break
        else:
            raise not_implemented(f"this call: {target} {' '.join(query)}")
        if not route.parameters.issuperset(query):
            raise not_implemented(f"?{min(query.keys() - route.parameters)} on {target}")
        require_null_version(query.get("versionId"))
        _check_headers(call.headers)
        return route


def _check_headers(headers: dict[str, str]) -> None:
    for name in headers.keys() - _ANY_VALUE:
        if name.startswith("x-amz-") and not name.startswith(attributes.USER):
            if name == "x-amz-security-token":
                raise S3Error("InvalidToken", "TIGER's keys have no session token; unset it")
            if headers[name].lower() not in _ONLY_VALUES.get(name, ()):
                raise not_implemented(f"the header {name} with this value")
