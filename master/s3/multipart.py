"""The calls of a multipart upload."""

from contextlib import suppress
from hashlib import md5
from itertools import pairwise
from typing import Any

from aiohttp import web

from master.s3 import attributes, checksums, conditions, documents, traits, uploads
from master.s3.body import Body
from master.s3.buckets import BucketCalls
from master.s3.call import Call, whole_number
from master.s3.documents import OWNER, Fields, timestamp
from master.s3.errors import S3Error
from master.s3.listing import ListingOptions
from master.s3.parts import remembered
from master.s3.transfers import COPY_SOURCE, Transfers, source_headers
from master.s3.uploads import MultipartUpload, no_such_upload
from tiger.client import multipart
from tiger.client.asynchronous import AsyncClient
from tiger.client.multipart import UploadKey, part_number
from tiger.errors import ConflictError, NotFoundError
from tiger.wire.limits import BATCH_MAX, HIDDEN, PARTS_MAX
from tiger.wire.messages import Entry
from tiger.wire.versions import ASKED

_PART_BYTES_MIN = 5 * 2**20
_MADE_BY = ":upload"
_PEOPLE = {"Initiator": OWNER, "Owner": OWNER}


class Multipart:
    def __init__(self, client: AsyncClient, buckets: BucketCalls, transfers: Transfers) -> None:
        self._client, self._buckets, self._transfers = client, buckets, transfers

    async def create(self, call: Call) -> web.StreamResponse:
        call.require_storable_key()
        await self._buckets.require(call.bucket)
        asked = map(call.headers.get, ("x-amz-checksum-algorithm", "x-amz-checksum-type"))
        metadata = attributes.from_headers(call.headers) | await self._buckets.traits_asked(call)
        upload = await uploads.begin(self._client, call.name, metadata, *asked)
        response = call.document(
            "InitiateMultipartUploadResult", _named(call) | {"UploadId": upload.key.id}
        )
        if upload.declared:
            response.headers["x-amz-checksum-algorithm"] = upload.declared.upper()
            response.headers["x-amz-checksum-type"] = upload.kind
        return response

    async def put_part(self, call: Call) -> web.StreamResponse:
        upload = await self._upload(call)
        name, body = _part_name(call, upload), Body(call, [upload.algorithm])
        if upload.declared and body.algorithms not in ([], [upload.declared]):
            raise S3Error("InvalidRequest", f"this upload's checksum is {upload.declared.upper()}")
        part = await self._transfers.receive(name, body, {}, near=upload.record.name)
        await self._keep(upload, part)
        shown = {a: body.sums[a] for a in (*body.algorithms, upload.declared) if a}
        return call.reply(200, attributes.sum_headers(shown) | {"ETag": attributes.etag(part)})

    async def copy_part(self, call: Call) -> web.StreamResponse:
        upload = await self._upload(call)
        name, source = _part_name(call, upload), await self._transfers.source(call)
        wanted = conditions.copied_range(call.headers.get(f"{COPY_SOURCE}-range"), source.entry)

        async def copy() -> Fields:
            part = await self._transfers.copy(
                call, name, source, wanted, [upload.algorithm], {}, near=upload.record.name
            )
            await self._keep(upload, part)
            return _part_fields(upload, part)

        return await call.slow_document("CopyPartResult", copy(), source_headers(source.entry))

    async def complete(self, call: Call) -> web.StreamResponse:
        """A client that missed the reply may ask again, and gets the same one."""
        document = await Body(call, checksummed=False).document("CompleteMultipartUpload")
        listed = [documents.children(element) for element in document.iterfind("Part")]
        if not listed or not all(part.keys() >= {"PartNumber", "ETag"} for part in listed):
            raise documents.malformed("it needs one or more parts, each with a number and an ETag")
        try:
            entry = await self._join(call, listed)
        except (S3Error, ConflictError):
            if not (made := await self._made_from(call, listed)):
                raise
            entry = made
        await multipart.remove(self._client, _key(call))
        location = f"{call.request.scheme}://{call.headers.get('host')}{call.raw_path}"
        fields = {"Location": location, **_named(call), "ETag": attributes.etag(entry)}
        fields |= attributes.object_sum_fields(entry)
        return call.document("CompleteMultipartUploadResult", fields, traits.made(entry))

    async def abort(self, call: Call) -> web.StreamResponse:
        """Parts that have lost their record are an upload too."""
        key = _key(call)
        if not (uploads.is_well_formed(key) and await multipart.parts(self._client, key)):
            await self._upload(call)
        await multipart.remove(self._client, key)
        return call.reply(204)

    async def delete_bucket(self, call: Call) -> web.StreamResponse:
        """Its unfinished uploads go with it."""
        await self._buckets.forget(call.bucket)
        async for upload, _ in multipart.unfinished(self._client, call.name):
            await multipart.remove(self._client, upload)
        await self._buckets.remove(call.bucket)
        return call.reply(204)

    async def list_parts(self, call: Call) -> web.StreamResponse:
        upload, most = await self._upload(call), min(call.count("max-parts", BATCH_MAX), BATCH_MAX)
        marker = call.count("part-number-marker", 0)
        after = upload.key.part_name(min(marker, PARTS_MAX))
        page = await self._client.page(upload.key.part_name(), after=after, limit=most or 1)
        parts = page.entries[:most]
        fields = {
            **_named(call),
            **_upload_fields(upload),
            "PartNumberMarker": marker,
            "NextPartNumberMarker": part_number(parts[-1]) if parts else marker,
            "MaxParts": most,
            "IsTruncated": bool(parts and page.after),
            "Part": [
                {"PartNumber": part_number(part), "Size": part.size_bytes}
                | _part_fields(upload, part)
                for part in parts
            ],
        }
        return call.document("ListPartsResult", fields)

    async def list_uploads(self, call: Call) -> web.StreamResponse:
        await self._buckets.require(call.bucket)
        terms, key = ListingOptions(call, "max-uploads"), call.query.get("key-marker", "")
        upload_id = call.query.get("upload-id-marker", "") if key else ""
        found = await self._first_uploads(terms, call.name + key, upload_id)
        shown, truncated = found[: terms.most], 0 < terms.most < len(found)
        last_name, last = shown[-1] if shown else (None, None)
        fields = terms.fields([name for name, upload in shown if not upload], truncated) | {
            "Bucket": call.bucket,
            "KeyMarker": terms.shown(key),
            "UploadIdMarker": upload_id,
            "NextKeyMarker": terms.key(last_name) or "",
            "NextUploadIdMarker": last.key.id if last else "",
            "MaxUploads": terms.most,
            "Upload": [
                {"Key": terms.key(name), "Initiated": timestamp(upload.record.modified_s)}
                | _upload_fields(upload)
                for name, upload in shown
                if upload
            ],
        }
        return call.document("ListMultipartUploadsResult", fields)

    async def _first_uploads(
        self, terms: ListingOptions, after: str, upload_id: str
    ) -> list[tuple[str, MultipartUpload | None]]:
        """One more than a page of uploads and folders. An id past every other is `~`."""
        found: list[tuple[str, MultipartUpload | None]] = []
        prefix = f"{terms.bucket}/{terms.prefix}"
        start = f"{after}{HIDDEN}{upload_id or '~'}"
        async for upload, record in multipart.unfinished(self._client, prefix, start):
            cut = upload.name.find(terms.delimiter, len(prefix)) if terms.delimiter else -1
            if cut < 0:
                found.append((upload.name, MultipartUpload(upload, record)))
            elif (folder := upload.name[: cut + len(terms.delimiter)]) > after:
                found.append((after := folder, None))
            if len(found) > terms.most:
                break
        return found

    async def _upload(self, call: Call) -> MultipartUpload:
        if upload := await uploads.find(self._client, _key(call)):
            return upload
        await self._buckets.require(call.bucket)
        raise no_such_upload()

    async def _keep(self, upload: MultipartUpload, part: Entry) -> None:
        if not await uploads.find(self._client, upload.key):
            await self._client.delete_many([part])
            raise no_such_upload()

    async def _made_from(self, call: Call, listed: list[dict[str, str]]) -> Entry | None:
        """The object, if this upload has already made it of these very parts."""
        with suppress(NotFoundError, ValueError):
            entry = await self._client.stat(call.name)
            etag = _joined_etag([_etag(fields) for fields in _by_number(listed).values()])
            if (entry.metadata.get(_MADE_BY), entry.etag) == (call.query["uploadId"], etag):
                return entry
        return None

    async def _join(self, call: Call, listed: list[dict[str, str]]) -> Entry:
        upload = await self._upload(call)
        stored = {
            part_number(part): part for part in await multipart.parts(self._client, upload.key)
        }
        parts = _chosen(listed, stored)
        size = call.headers.get("x-amz-mp-object-size")
        if size not in (None, str(sum(part.size_bytes for part in parts))):
            raise S3Error("InvalidRequest", "x-amz-mp-object-size is not the size of the parts")
        sums = attributes.with_sums({upload.algorithm: _checksum(call, upload, parts)})
        asked = upload.record.metadata
        metadata = attributes.described(asked) | {key: asked[key] for key in asked.keys() & ASKED}
        metadata |= sums | {_MADE_BY: upload.key.id}
        if upload.declared:
            metadata |= remembered(upload.algorithm, parts)
        etag = _joined_etag([part.etag for part in parts])
        if_version = await conditions.version_to_replace(self._client, call.name, call.headers)
        try:
            with conditions.racing(if_version):
                return await self._client.compose(
                    call.name, parts, etag=etag, metadata=metadata, if_version=if_version
                )
        except NotFoundError:
            raise S3Error("InvalidPart", "a part was replaced or removed meanwhile") from None


def _key(call: Call) -> UploadKey:
    return UploadKey(call.name, call.query["uploadId"])


def _etag(fields: dict[str, str]) -> str:
    return fields["ETag"].strip().strip('"')


def _joined_etag(etags: list[str]) -> str:
    return f"{md5(bytes.fromhex(''.join(etags)), usedforsecurity=False).hexdigest()}-{len(etags)}"


def _by_number(listed: list[dict[str, str]]) -> dict[int, dict[str, str]]:
    numbers = [whole_number(fields["PartNumber"].strip(), "PartNumber") for fields in listed]
    if any(first > second for first, second in pairwise(numbers)):
        raise S3Error("InvalidPartOrder", "the parts are not in ascending order")
    return dict(zip(numbers, listed, strict=True))


def _chosen(listed: list[dict[str, str]], stored: dict[int, Entry]) -> list[Entry]:
    parts = []
    for number, fields in _by_number(listed).items():
        part = stored.get(number)
        if part is None or _etag(fields) != part.etag:
            raise S3Error("InvalidPart", f"part {number} is missing, or has another ETag")
        claimed = {pair for pair in fields.items() if pair[0].startswith("Checksum") and pair[1]}
        if claimed - attributes.sum_fields(attributes.sums_of(part)).items():
            raise S3Error("InvalidPart", f"part {number} has another checksum")
        parts.append(part)
    if any(part.size_bytes < _PART_BYTES_MIN for part in parts[:-1]):
        raise S3Error("EntityTooSmall", "each part but the last has at least 5 MiB")
    return parts


def _checksum(call: Call, upload: MultipartUpload, parts: list[Entry]) -> str:
    """That of the whole object. What the client says of it must agree."""
    if call.headers.get("x-amz-checksum-type", upload.kind) != upload.kind:
        raise S3Error("BadDigest", f"this upload's checksum has the type {upload.kind}")
    sums = [(attributes.sums_of(part)[upload.algorithm], part.size_bytes) for part in parts]
    found = checksums.joined(upload.algorithm, upload.kind, sums)
    for algorithm, given in checksums.claimed(call.headers).items():
        if algorithm != upload.algorithm:
            raise S3Error("InvalidRequest", f"this upload's checksum is {upload.algorithm.upper()}")
        checksums.require_equal(algorithm, given, found if "-" in given else found.split("-")[0])
    return found


def _part_name(call: Call, upload: MultipartUpload) -> str:
    if not 0 < (number := call.count("partNumber", 0)) <= PARTS_MAX:
        raise S3Error("InvalidArgument", f"partNumber is from 1 to {PARTS_MAX}")
    return upload.key.part_name(number)


def _named(call: Call) -> dict[str, str]:
    return {"Bucket": call.bucket, "Key": call.key}


def _upload_fields(upload: MultipartUpload) -> dict[str, Any]:
    sums = {"ChecksumAlgorithm": upload.algorithm.upper(), "ChecksumType": upload.kind}
    fields = {"UploadId": upload.key.id, "StorageClass": traits.storage_class(upload.record)}
    return fields | _PEOPLE | (sums if upload.declared else {})


def _part_fields(upload: MultipartUpload, part: Entry) -> dict[str, Any]:
    fields = {"LastModified": timestamp(part.modified_s), "ETag": attributes.etag(part)}
    return fields | attributes.sum_fields(attributes.sums_of(part) if upload.declared else {})
