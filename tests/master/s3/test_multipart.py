import random
from concurrent.futures import ThreadPoolExecutor
from hashlib import md5

import pytest

from tests.master.s3.rig import MIB, Signed, keys, read, refused
from tests.support import tiger, tiger_json
from tiger.client.multipart import UploadKey

DATA = random.Random(0).randbytes(5 * MIB + 1000)


def begin(s3, bucket, key="k", **options):
    upload_id = s3.create_multipart_upload(Bucket=bucket, Key=key, **options)["UploadId"]
    return {"Bucket": bucket, "Key": key, "UploadId": upload_id}


def put_part(s3, upload, number, data, **options):
    reply = s3.upload_part(**upload, PartNumber=number, Body=data, **options)
    return {"PartNumber": number, "ETag": reply["ETag"]}


def complete(s3, upload, parts, **options):
    return s3.complete_multipart_upload(**upload, MultipartUpload={"Parts": parts}, **options)


def hidden(native, bucket):
    return [entry.name for entry in native.ls("\0") if f"{bucket}/" in entry.name]


def test_parts_become_one_object_on_one_set_of_volumes(s3, native, bucket):
    upload = begin(s3, bucket, ContentType="a/b", Metadata={"m": "1"})
    last = put_part(s3, upload, 7, DATA[-1000:])
    put_part(s3, upload, 2, b"replaced")
    put_part(s3, upload, 5, b"left out")
    first = put_part(s3, upload, 2, DATA[:-1000])
    pages = s3.get_paginator("list_parts").paginate(**upload, PaginationConfig={"PageSize": 2})
    assert list(pages.search("Parts[].[PartNumber, Size]")) == [[2, 5 * MIB], [5, 8], [7, 1000]]
    assert keys(s3, bucket) == []
    digests = md5(DATA[:-1000]).digest() + md5(DATA[-1000:]).digest()
    for _ in range(2):
        assert complete(s3, upload, [first, last])["ETag"] == f'"{md5(digests).hexdigest()}-2"'
    got = s3.get_object(Bucket=bucket, Key="k")
    assert (got["Body"].read(), got["ContentType"], got["Metadata"]) == (DATA, "a/b", {"m": "1"})
    assert read(s3, bucket, "k", PartNumber=2) == DATA[-1000:]
    assert len({frozenset(part.places) for part in native.locate(f"{bucket}/k").parts}) == 1
    assert hidden(native, bucket) == []


def test_a_refused_completion_leaves_the_upload_open(cluster, s3, bucket):
    s3.put_object(Bucket=bucket, Key="k", Body=b"old")
    upload = begin(s3, bucket)
    one, two = put_part(s3, upload, 1, b"1"), put_part(s3, upload, 2, b"2")
    for code, parts, options in [
        ("EntityTooSmall", [one, two], {}),
        ("InvalidPartOrder", [two, one], {}),
        ("InvalidPart", [one | {"PartNumber": 3}], {}),
        ("InvalidPart", [one | {"ETag": two["ETag"]}], {}),
        ("InvalidPart", [one | {"ChecksumCRC32": "AAAAAA=="}], {}),
        ("MalformedXML", [], {}),
        ("BadDigest", [one], {"ChecksumCRC64NVME": "AAAAAAAAAAA="}),
        ("InvalidRequest", [one], {"MpuObjectSize": 2}),
        ("PreconditionFailed", [one], {"IfNoneMatch": "*"}),
    ]:
        with refused(code):
            complete(s3, upload, parts, **options)
    path = f"/{bucket}/k?uploadId={upload['UploadId']}"
    for body in (b"<a", b"\xff", b'<!DOCTYPE a [<!ENTITY e "x">]><CompleteMultipartUpload/>'):
        assert Signed(cluster, "POST", path, "UNSIGNED-PAYLOAD").send(body) == (400, "MalformedXML")
    with refused("InvalidArgument"):
        put_part(s3, upload, 10_001, b"")
    assert read(s3, bucket, "k") == b"old"
    complete(s3, upload, [two])
    assert read(s3, bucket, "k") == b"2"


def test_aborting_or_deleting_the_bucket_frees_the_parts(s3, native, bucket):
    aborted, forgotten = begin(s3, bucket), begin(s3, bucket)
    parts = [put_part(s3, upload, 1, b"x") for upload in (aborted, forgotten)]
    listed = s3.get_paginator("list_multipart_uploads").paginate(Bucket=bucket, MaxUploads=1)
    assert list(listed.search("Uploads[].UploadId")) == [aborted["UploadId"], forgotten["UploadId"]]
    s3.abort_multipart_upload(**aborted)
    for call in (
        lambda: put_part(s3, aborted, 1, b"x"),
        lambda: complete(s3, aborted, parts[:1]),
        lambda: s3.abort_multipart_upload(**aborted),
        lambda: s3.list_parts(**forgotten | {"Key": "other"}),
    ):
        with refused("NoSuchUpload"):
            call()
    s3.delete_bucket(Bucket=bucket)
    assert hidden(native, bucket) == []


def test_a_part_that_lands_after_the_abort_is_removed(cluster, s3, native, bucket):
    upload = begin(s3, bucket)

    def body():
        yield bytes(16 * MIB)
        s3.abort_multipart_upload(**upload)
        yield b"x"

    path = f"/{bucket}/k?partNumber=1&uploadId={upload['UploadId']}"
    late = Signed(cluster, "PUT", path, "UNSIGNED-PAYLOAD", {"Content-Length": str(16 * MIB + 1)})
    assert late.send(body()) == (404, "NoSuchUpload")
    assert hidden(native, bucket) == []


def test_a_completion_succeeds_again_only_with_the_same_parts(s3, bucket):
    upload = begin(s3, bucket)
    chosen, other = put_part(s3, upload, 1, b"chosen"), put_part(s3, upload, 2, b"other")
    with ThreadPoolExecutor() as pool:
        replies = pool.map(lambda _: complete(s3, upload, [chosen], IfNoneMatch="*"), range(4))
        assert len({(reply["ETag"], reply["Key"]) for reply in replies}) == 1
    with refused("NoSuchUpload"):
        complete(s3, upload, [other])
    twin = begin(s3, bucket)
    put_part(s3, twin, 1, b"chosen")
    s3.abort_multipart_upload(**twin)
    with refused("NoSuchUpload"):
        complete(s3, twin, [chosen])
    assert read(s3, bucket, "k") == b"chosen"


@pytest.mark.parametrize("remover", ["s3", "rm --uploads", "rm -r"])
def test_an_abandoned_upload_is_found_and_removed_from_an_emptied_folder(
    cluster, s3, native, remover
):
    """The second has lost its record, as when a part lands late and its gateway then dies."""
    folder = f"folder{len(remover)}"
    native.put(f"{folder}/a", b"x")
    uploads = [begin(s3, folder, key) for key in ("j", "k", "l")]
    for upload in uploads[:2]:
        put_part(s3, upload, 1, b"12345")
    native.delete_many(
        [f"{folder}/a", UploadKey(f"{folder}/k", uploads[1]["UploadId"]).record_name]
    )
    assert folder in [found["Name"] for found in s3.list_buckets()["Buckets"]]
    pages = s3.get_paginator("list_multipart_uploads").paginate(
        Bucket=folder, PaginationConfig={"PageSize": 1}
    )
    assert list(pages.search("Uploads[].UploadId")) == [one["UploadId"] for one in uploads]
    where = "--cluster", cluster.folder
    listed = tiger_json("ls", "--uploads", f"{folder}/", *where)["files"]
    assert [(one["name"][-1], one["size_bytes"]) for one in listed] == [
        ("j", 5),
        ("k", 5),
        ("l", 0),
    ]
    if remover == "s3":
        for upload in uploads:
            s3.abort_multipart_upload(**upload)
    else:
        names = [folder] if remover == "rm -r" else [one["name"] for one in listed]
        assert "3 unfinished uploads" in tiger(*remover.split(), *names, *where).stdout
    assert hidden(native, folder) == []
    with refused("NoSuchBucket"):
        s3.list_multipart_uploads(Bucket=folder)


def test_parts_are_copied_from_ranges(s3, bucket):
    s3.put_object(Bucket=bucket, Key="source", Body=DATA)
    upload, parts = begin(s3, bucket), []
    copy = {**upload, "CopySource": f"{bucket}/source"}
    for number, options in enumerate([{}, {"CopySourceRange": "bytes=3-9"}], 1):
        etag = s3.upload_part_copy(**copy, PartNumber=number, **options)["CopyPartResult"]["ETag"]
        parts.append({"PartNumber": number, "ETag": etag})
    for code, text in [("InvalidRange", f"bytes=0-{len(DATA)}"), ("InvalidArgument", "bytes=3-")]:
        with refused(code):
            s3.upload_part_copy(**copy, PartNumber=3, CopySourceRange=text)
    complete(s3, upload, parts)
    assert read(s3, bucket, "k") == DATA + DATA[3:10]


@pytest.mark.parametrize("algorithm", ["CRC32", "CRC32C", "CRC64NVME"])
def test_the_crcs_of_parts_make_that_of_the_whole(s3, bucket, algorithm):
    asked, field = {"ChecksumAlgorithm": algorithm}, f"Checksum{algorithm}"
    whole = s3.put_object(Bucket=bucket, Key="whole", Body=DATA, **asked)[field]
    upload = begin(s3, bucket, ChecksumType="FULL_OBJECT", **asked)
    pieces = enumerate([DATA[:-1000], DATA[-1000:]], 1)
    parts = [put_part(s3, upload, number, piece, **asked) for number, piece in pieces]
    assert complete(s3, upload, parts, **{field: whole})[field] == whole
