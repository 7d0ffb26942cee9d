import random
from base64 import b64encode
from datetime import timedelta
from hashlib import md5

import pytest

from master.s3.checksums import ALGORITHMS
from tests.cluster import sample_files
from tests.master.s3.rig import MIB, Signed, keys, read, refused, s3_client, send

ODD_KEYS = [
    " ",
    "a b+c",
    "%41",
    "é/日本",
    "a//b",
    "../up",
    "dir/",
    "<&>\"'",
    "tab\tline\n\r",
    "?#=",
]


def test_objects_are_the_native_files(s3, native, bucket):
    for key, data in sample_files(6).items():
        reply = s3.put_object(Bucket=bucket, Key=key, Body=data, Metadata={"by": "s3"})
        assert reply["ETag"] == f'"{md5(data).hexdigest()}"'
        assert read(s3, bucket, key) == native.get(f"{bucket}/{key}") == data
        assert native.stat(f"{bucket}/{key}").metadata["by"] == "s3"
    native.put(f"{bucket}/n", b"native", metadata={"a": "x\r\nSet-Cookie: y", "no token": "z"})
    head = s3.head_object(Bucket=bucket, Key="n")
    assert head["Metadata"] == {"a": "=?UTF-8?B?eA0KU2V0LUNvb2tpZTogeQ==?="}
    assert (head["MissingMeta"], head["ContentLength"]) == (1, 6)


def test_odd_keys_stay_as_they_are(s3, bucket):
    for key in ODD_KEYS:
        s3.put_object(Bucket=bucket, Key=key, Body=key.encode())
        s3.copy_object(Bucket=bucket, Key="copy", CopySource={"Bucket": bucket, "Key": key})
        assert read(s3, bucket, key) == read(s3, bucket, "copy") == key.encode()
    assert keys(s3, bucket) == sorted([*ODD_KEYS, "copy"], key=str.encode)
    doomed = [{"Key": key} for key in [*ODD_KEYS, "absent"]]
    assert s3.delete_objects(Bucket=bucket, Delete={"Objects": doomed})["Deleted"] == doomed
    assert keys(s3, bucket) == ["copy"]
    with refused("KeyTooLongError"):
        s3.put_object(Bucket=bucket, Key="é" * 513)


def test_hidden_files_are_out_of_reach(cluster, s3, bucket):
    marker = Signed(cluster, "DELETE", f"/%00%00bucket/{bucket}", "UNSIGNED-PAYLOAD")
    assert marker.send() == (400, "InvalidURI")
    with refused("InvalidURI"):
        s3.copy_object(Bucket=bucket, Key="k", CopySource=f"\0\0bucket/{bucket}")


@pytest.mark.parametrize("size_bytes", [1000, MIB])
def test_ranges(s3, bucket, size_bytes):
    data = random.Random(0).randbytes(size_bytes)
    s3.put_object(Bucket=bucket, Key="k", Body=data)
    cases = {"0-0": data[:1], "7-": data[7:], "-9": data[-9:], "5-300000": data[5:300001]}
    for text, expected in (cases | {"-9999999": data, "9-3": data, "x": data}).items():
        assert read(s3, bucket, "k", Range=f"bytes={text}") == expected
    reply = s3.head_object(Bucket=bucket, Key="k", Range="bytes=-9")
    assert reply["ContentRange"] == f"bytes {size_bytes - 9}-{size_bytes - 1}/{size_bytes}"
    for text in (f"{size_bytes}-", "-0"):
        with refused("InvalidRange"):
            read(s3, bucket, "k", Range=f"bytes={text}")


def test_conditional_reads(s3, bucket):
    etag = s3.put_object(Bucket=bucket, Key="k", Body=b"x")["ETag"]
    then = s3.head_object(Bucket=bucket, Key="k")["LastModified"]
    before = then - timedelta(seconds=1)
    assert read(s3, bucket, "k", IfMatch=etag, IfUnmodifiedSince=before) == b"x"
    assert read(s3, bucket, "k", IfNoneMatch='"other"', IfModifiedSince=then) == b"x"
    for code, condition in [
        ("PreconditionFailed", {"IfMatch": '"other"'}),
        ("PreconditionFailed", {"IfUnmodifiedSince": before}),
        ("304", {"IfNoneMatch": etag, "IfModifiedSince": before}),
        ("304", {"IfModifiedSince": then}),
    ]:
        with refused(code):
            read(s3, bucket, "k", **condition)


def test_conditional_writes_and_deletes(s3, bucket):
    where = {"Bucket": bucket, "Key": "k"}
    with refused("NoSuchKey"):
        s3.put_object(**where, IfMatch="*")
    etag = s3.put_object(**where, Body=b"1", IfNoneMatch="*")["ETag"]
    with refused("PreconditionFailed"):
        s3.put_object(**where, Body=b"2", IfNoneMatch="*")
    s3.put_object(**where, Body=b"3", IfMatch=etag)
    for call in (s3.put_object, s3.delete_object):
        with refused("PreconditionFailed"):
            call(**where, IfMatch=etag)
    assert read(s3, bucket, "k") == b"3"
    s3.delete_object(**where, IfMatch="*")
    s3.delete_object(**where)
    with refused("NoSuchKey"):
        read(s3, bucket, "k")


@pytest.mark.parametrize("etag", ["*", '"0"'])
def test_a_delete_that_expects_an_etag_fails_on_a_missing_key(s3, bucket, etag):
    with refused("NoSuchKey"):
        s3.delete_object(Bucket=bucket, Key="k", IfMatch=etag)
    objects = [{"Key": "k", "ETag": etag}, {"Key": "sized", "Size": 1}]
    reply = s3.delete_objects(Bucket=bucket, Delete={"Objects": objects})
    assert [(error["Key"], error["Code"]) for error in reply["Errors"]] == [("k", "NoSuchKey")]
    assert reply["Deleted"] == [{"Key": "sized"}]


def test_a_conditional_write_that_is_overtaken_fails(cluster, s3, bucket):
    def body():
        yield bytes(16 * MIB)
        s3.put_object(Bucket=bucket, Key="k", Body=b"first")
        yield b"x"

    headers = {"If-None-Match": "*", "Content-Length": str(16 * MIB + 1)}
    slow = Signed(cluster, "PUT", f"/{bucket}/k", "UNSIGNED-PAYLOAD", headers)
    assert slow.send(body()) == (412, "PreconditionFailed")
    assert read(s3, bucket, "k") == b"first"


def test_copies_keep_or_replace_metadata(s3, native, bucket):
    data, described = random.Random(0).randbytes(MIB), {"ContentType": "a/b", "CacheControl": "x"}
    put = s3.put_object(Bucket=bucket, Key="a", Body=data, Metadata={"m": "1"}, **described)
    s3.copy_object(Bucket=bucket, Key="b", CopySource=f"{bucket}/a")
    got = s3.get_object(Bucket=bucket, Key="b")
    assert got["Body"].read() == data and got["ChecksumCRC32"] == put["ChecksumCRC32"]
    assert got.items() >= (described | {"Metadata": {"m": "1"}, "ETag": put["ETag"]}).items()
    itself, parts = {"Bucket": bucket, "Key": "a"}, native.locate(f"{bucket}/a").parts
    with refused("InvalidRequest"):
        s3.copy_object(**itself, CopySource=itself)
    with refused("PreconditionFailed"):
        s3.copy_object(Bucket=bucket, Key="c", CopySource=itself, CopySourceIfNoneMatch=put["ETag"])
    s3.copy_object(**itself, CopySource=itself, MetadataDirective="REPLACE", Metadata={"m": "2"})
    head = s3.head_object(**itself, ChecksumMode="ENABLED")
    assert head["Metadata"] == {"m": "2"} and head["ChecksumCRC32"] == put["ChecksumCRC32"]
    assert native.locate(f"{bucket}/a").parts[0].blob == parts[0].blob


@pytest.mark.parametrize("algorithm", [name.upper() for name in ALGORITHMS if name != "md5"])
@pytest.mark.parametrize("size_bytes", [10, MIB])
def test_checksums_are_verified_and_kept(s3, bucket, algorithm, size_bytes):
    where, field = {"Bucket": bucket, "Key": "k"}, f"Checksum{algorithm}"
    checksum = s3.put_object(**where, Body=b"a" * size_bytes, ChecksumAlgorithm=algorithm)[field]
    with refused("BadDigest"):
        s3.put_object(**where, Body=b"b" * size_bytes, **{field: checksum})
    got = s3.get_object(**where)
    assert got[field] == checksum and got["Body"].read() == b"a" * size_bytes


@pytest.mark.parametrize("size_bytes", [10, MIB])
def test_a_wrong_md5_stores_nothing(s3, bucket, size_bytes):
    for code, digest in [("BadDigest", md5().digest()), ("InvalidDigest", b"short")]:
        with refused(code):
            given = b64encode(digest).decode()
            s3.put_object(Bucket=bucket, Key="k", Body=bytes(size_bytes), ContentMD5=given)
    assert keys(s3, bucket) == []


def test_buckets(s3, native, bucket):
    s3.create_bucket(Bucket=bucket)
    s3.put_object(Bucket=bucket, Key="k")
    native.put(f"{bucket}-native/k", b"x")
    listed = s3.get_paginator("list_buckets").paginate(Prefix=bucket, MaxBuckets=1)
    assert list(listed.search("Buckets[].Name")) == [bucket, f"{bucket}-native"]
    assert s3.get_bucket_location(Bucket=f"{bucket}-native")["LocationConstraint"] is None
    with refused("BucketNotEmpty"):
        s3.delete_bucket(Bucket=bucket)
    s3.delete_object(Bucket=bucket, Key="k")
    s3.delete_bucket(Bucket=bucket)
    for call in (s3.put_object, s3.get_object, s3.delete_object, s3.create_multipart_upload):
        with refused("NoSuchBucket"):
            call(Bucket=bucket, Key="k")
    for name in ("ab", "Upper", "a..b", "1.2.3.4", "end-"):
        with refused("InvalidBucketName"):
            s3.create_bucket(Bucket=name)


def test_a_host_name_can_name_the_bucket(cluster, s3, bucket):
    host = {"Host": f"{bucket}.127.0.0.1"}
    assert Signed(cluster, "PUT", "/a/b", "UNSIGNED-PAYLOAD", host).send(b"x")[0] == 200
    assert keys(s3, bucket) == ["a/b"]


def test_a_quota_is_a_lasting_refusal(s3, native, bucket):
    native.call("set_quota", prefix=f"{bucket}/", limit_bytes=10)
    with refused("QuotaExceeded"):
        s3.put_object(Bucket=bucket, Key="k", Body=bytes(MIB))
    s3.put_object(Bucket=bucket, Key="k", Body=b"fits")


def test_what_is_not_implemented_says_so_and_changes_nothing(s3, bucket):
    where = {"Bucket": bucket, "Key": "k"}
    s3.put_object(**where, Body=b"kept", ACL="private", StorageClass="STANDARD")
    for call in [
        lambda: s3.put_object(**where, ACL="public-read"),
        lambda: s3.put_object(**where, ServerSideEncryption="AES256"),
        lambda: s3.put_object(**where, WriteOffsetBytes=4),
        lambda: s3.put_object_acl(**where, ACL="public-read"),
        lambda: s3.restore_object(**where, RestoreRequest={"Type": "SELECT"}),
        lambda: s3.put_bucket_versioning(
            Bucket=bucket, VersioningConfiguration={"Status": "Enabled", "MFADelete": "Enabled"}
        ),
        lambda: s3.delete_bucket_policy(Bucket=bucket),
        lambda: s3.put_bucket_policy(Bucket=bucket, Policy="{}"),
    ]:
        with refused("NotImplemented"):
            call()
    with refused("InvalidArgument"):
        s3.delete_object(**where, VersionId="3")
    assert read(s3, bucket, "k") == b"kept"


def test_health_and_metrics_do_not_shadow_buckets(cluster):
    s3, url = s3_client(cluster, signature_version="s3v4"), cluster.connection.s3_url
    s3.create_bucket(Bucket="metrics")
    assert send(f"{url}/health") == (200, b"ok\n")
    assert b'_count{method="CreateBucket"}' in send(f"{url}/metrics")[1]
    assert b"<ListBucketResult" in Signed(cluster, "GET", "/metrics", "UNSIGNED-PAYLOAD").send()[1]
