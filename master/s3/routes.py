"""Which S3 call a request is. Whatever it holds that the call would ignore is refused."""

import re
from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple

from aiohttp import web

from master.s3 import attributes, checksums, inspection, traits
from master.s3.buckets import LOCK_ENABLED, BucketCalls
from master.s3.call import Call
from master.s3.deleting import Deleting
from master.s3.documents import OWNER
from master.s3.errors import S3Error, not_implemented
from master.s3.finding import Finder
from master.s3.lifecycle import Lifecycle
from master.s3.listing import Listing
from master.s3.locking import Locking
from master.s3.multipart import Multipart
from master.s3.objects import Objects
from master.s3.ownership import NEVER_SET, Ownership
from master.s3.posting import Posting
from master.s3.reading import OVERRIDES, ObjectReads
from master.s3.tagging import Tagging
from master.s3.transfers import COPY_SOURCE, Transfers
from tiger.client.asynchronous import AsyncClient

_LISTED = "prefix delimiter encoding-type"
_READ = " ".join([*OVERRIDES, "partNumber"])
_PARAMETERS = {
    "ListBuckets": "prefix max-buckets continuation-token bucket-region",
    "ListMultipartUploads": f"{_LISTED} max-uploads key-marker upload-id-marker",
    "ListObjectVersions": f"{_LISTED} max-keys key-marker version-id-marker",
    "ListObjectsV2": f"{_LISTED} max-keys continuation-token start-after fetch-owner",
    "ListObjects": f"{_LISTED} max-keys marker",
    "ListParts": "max-parts part-number-marker",
    "GetObject": _READ,
    "HeadObject": _READ,
    "UploadPart": "partNumber",
    "UploadPartCopy": "partNumber",
}
_OF_A_VERSION = re.compile("(Get|Head|Delete|Restore)Object(?!s|Lock).*|PutObject(?!Lock).+")
_HEADERS: dict[str, Iterable[str]] = {
    "CreateBucket": [LOCK_ENABLED],
    "GetObjectAttributes": inspection.HEADERS,
    **dict.fromkeys(
        ("PutObject", "PostObject", "CopyObject", "CreateMultipartUpload"), traits.HEADERS
    ),
}
"""What only these calls act on."""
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
    "x-amz-object-ownership": ("bucketownerenforced",),
    "x-amz-storage-class": ("", "standard"),
    "x-amz-tagging": ("",),
}
"""Headers whose listed values ask for what TIGER does anyway."""
_EXPECTED_OWNERS = ("x-amz-expected-bucket-owner", "x-amz-source-expected-bucket-owner")

Handler = Callable[[Call], Awaitable[web.StreamResponse]]


class Route(NamedTuple):
    name: str
    handler: Handler
    parameters: frozenset[str]
    headers: frozenset[str]


class Router:
    def __init__(self, client: AsyncClient, buckets: BucketCalls) -> None:
        self._routes: dict[tuple[str, str, bool], Route] = {}
        """By method and target, the parameter that marks it out, and whether it copies."""
        for name, handler, request in _calls(client, buckets):
            target, _, marker = request.partition("?")
            allowed = [*_PARAMETERS.get(name, "").split(), marker, "x-id"]
            allowed += ["versionId"] * bool(_OF_A_VERSION.fullmatch(name))
            headers = frozenset([*_ANY_VALUE, *_HEADERS.get(name, ())])
            route = Route(name, handler, frozenset(allowed), headers)
            self._routes[target, marker, "Copy" in name] = route

    @property
    def names(self) -> list[str]:
        return [route.name for route in self._routes.values()]

    def find(self, call: Call) -> Route:
        kind = "form" if call.form else "key" if call.key else "bucket" if call.bucket else ""
        target = f"{call.method} /{kind}"
        query, copies = call.query, COPY_SOURCE in call.headers
        for marker in (*query, ""):
            if route := self._routes.get((target, marker, copies)):
                break
        else:
            raise not_implemented(f"this call: {target} {' '.join(query)}")
        if not route.parameters.issuperset(query):
            raise not_implemented(f"?{min(query.keys() - route.parameters)} on {target}")
        _check_headers(call.headers, route.headers)
        return route


def _calls(client: AsyncClient, buckets: BucketCalls) -> list[tuple[str, Handler, str]]:
    finder = Finder(client, buckets)
    transfers = Transfers(client, finder)
    listing, reading = Listing(client, buckets), ObjectReads(client, finder)
    objects, parts = Objects(client, buckets, transfers), Multipart(client, buckets, transfers)
    tags, locks = Tagging(client, buckets, finder), Locking(client, buckets, finder)
    deleting, rules, owner = (
        Deleting(client, buckets),
        Lifecycle(buckets),
        Ownership(buckets, finder),
    )
    inspecting = inspection.Inspection(client, finder)
    return [
        ("ListBuckets", buckets.list, "GET /"),
        ("HeadBucket", buckets.head, "HEAD /bucket"),
        ("GetBucketLocation", buckets.location, "GET /bucket?location"),
        ("GetBucketVersioning", locks.get_versioning, "GET /bucket?versioning"),
        ("PutBucketVersioning", locks.put_versioning, "PUT /bucket?versioning"),
        ("GetObjectLockConfiguration", locks.get_default, "GET /bucket?object-lock"),
        ("PutObjectLockConfiguration", locks.put_default, "PUT /bucket?object-lock"),
        ("GetBucketLifecycleConfiguration", rules.get, "GET /bucket?lifecycle"),
        ("PutBucketLifecycleConfiguration", rules.put, "PUT /bucket?lifecycle"),
        ("DeleteBucketLifecycle", rules.delete, "DELETE /bucket?lifecycle"),
        ("GetBucketTagging", tags.get_bucket, "GET /bucket?tagging"),
        ("PutBucketTagging", tags.put_bucket, "PUT /bucket?tagging"),
        ("DeleteBucketTagging", tags.delete_bucket, "DELETE /bucket?tagging"),
        ("GetBucketAcl", owner.get_acl, "GET /bucket?acl"),
        ("PutBucketAcl", owner.put_acl, "PUT /bucket?acl"),
        ("GetBucketPolicyStatus", owner.policy_status, "GET /bucket?policyStatus"),
        *[(f"GetBucket{one.title()}", owner.never_set, f"GET /bucket?{one}") for one in NEVER_SET],
        ("CreateBucket", buckets.create, "PUT /bucket"),
        ("DeleteBucket", parts.delete_bucket, "DELETE /bucket"),
        ("ListMultipartUploads", parts.list_uploads, "GET /bucket?uploads"),
        ("ListObjectVersions", listing.versions, "GET /bucket?versions"),
        ("ListObjectsV2", listing.objects_v2, "GET /bucket?list-type"),
        ("ListObjects", listing.objects, "GET /bucket"),
        ("DeleteObjects", deleting.delete_many, "POST /bucket?delete"),
        ("PostObject", Posting(client, objects, transfers).post, "POST /form"),
        ("GetObject", reading.get, "GET /key"),
        ("HeadObject", reading.get, "HEAD /key"),
        ("PutObject", objects.put, "PUT /key"),
        ("CopyObject", objects.copy, "PUT /key"),
        ("DeleteObject", deleting.delete, "DELETE /key"),
        ("GetObjectAttributes", inspecting.attributes, "GET /key?attributes"),
        ("RestoreObject", inspecting.restore, "POST /key?restore"),
        ("GetObjectAcl", owner.get_acl, "GET /key?acl"),
        ("PutObjectAcl", owner.put_acl, "PUT /key?acl"),
        ("GetObjectTagging", tags.get, "GET /key?tagging"),
        ("PutObjectTagging", tags.put, "PUT /key?tagging"),
        ("DeleteObjectTagging", tags.delete, "DELETE /key?tagging"),
        ("GetObjectRetention", locks.get_retention, "GET /key?retention"),
        ("PutObjectRetention", locks.put_retention, "PUT /key?retention"),
        ("GetObjectLegalHold", locks.get_hold, "GET /key?legal-hold"),
        ("PutObjectLegalHold", locks.put_hold, "PUT /key?legal-hold"),
        ("CreateMultipartUpload", parts.create, "POST /key?uploads"),
        ("UploadPart", parts.put_part, "PUT /key?uploadId"),
        ("UploadPartCopy", parts.copy_part, "PUT /key?uploadId"),
        ("ListParts", parts.list_parts, "GET /key?uploadId"),
        ("CompleteMultipartUpload", parts.complete, "POST /key?uploadId"),
        ("AbortMultipartUpload", parts.abort, "DELETE /key?uploadId"),
    ]


def _check_headers(headers: dict[str, str], understood: frozenset[str]) -> None:
    for name in headers.keys() - understood:
        if name.startswith("x-amz-") and not name.startswith(attributes.USER):
            if name == "x-amz-security-token":
                raise S3Error("InvalidToken", "TIGER's keys have no session token; unset it")
            if name in _EXPECTED_OWNERS:
                if headers[name] != OWNER["ID"]:
                    raise S3Error("AccessDenied", f"every bucket's owner is {OWNER['ID']}")
            elif headers[name].lower() not in _ONLY_VALUES.get(name, ()):
                raise not_implemented(f"the header {name} with this value")
