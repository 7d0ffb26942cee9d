import random
from hashlib import sha256

import pytest
from hypothesis import given
from hypothesis import strategies as st

from master.s3.body import _unframed
from master.s3.cursor import Cursor
from master.s3.errors import S3Error
from master.s3.signer import Signer
from tests.cluster import eventually
from tests.master.s3.rig import MIB, Signed, keys, read, refused, s3_client, send
from tiger.wire.auth import Role
from tiger.wire.identity import Identity

UNSIGNED_TRAILER = "STREAMING-UNSIGNED-PAYLOAD-TRAILER"
SIGNED = "STREAMING-AWS4-HMAC-SHA256-PAYLOAD"


def framed_put(cluster, path, payload, size_bytes):
    headers = {"Content-Encoding": "aws-chunked", "x-amz-decoded-content-length": str(size_bytes)}
    if payload.endswith("TRAILER"):
        headers["x-amz-trailer"] = "x-amz-checksum-crc32"
    return Signed(cluster, "PUT", path, payload, headers)


def test_only_a_good_key_of_the_right_role_gets_in(cluster, s3, native, bucket):
    where, admin = {"Bucket": bucket, "Key": "k"}, cluster.connection.access_key
    reader = native.call("add_key", role="read", label="")
    for code, credential in [
        ("SignatureDoesNotMatch", (admin, "wrong")),
        ("InvalidAccessKeyId", ("nobody", "wrong")),
        ("InvalidAccessKeyId", Identity.load(cluster.folder).server_credential()),
        ("AccessDenied", reader),
    ]:
        with refused(code):
            s3_client(cluster, credential).put_object(**where, Body=b"x")
    assert send(f"{cluster.connection.s3_url}/{bucket}/k", "PUT") == (403, "AccessDenied")
    assert keys(s3_client(cluster, reader), bucket) == []
    url = s3_client(cluster, reader).generate_presigned_url("list_objects", {"Bucket": bucket})
    assert send(url)[0] == 200
    native.call("revoke_key", access_key=reader[0])
    eventually(lambda: send(url) == (403, "InvalidAccessKeyId"))


@pytest.mark.parametrize("version", ["s3v4", None])
def test_a_presigned_url_grants_one_thing_for_a_time(cluster, s3, bucket, version):
    presign = s3_client(cluster, signature_version=version).generate_presigned_url
    where = {"Bucket": bucket, "Key": "a b+é~"}
    put = presign("put_object", where)
    assert send(put, "PUT", body=b"x")[0] == 200
    assert send(presign("get_object", where | {"ResponseContentType": "a/b c"})) == (200, b"x")
    assert send(put, "DELETE") == (403, "SignatureDoesNotMatch")
    assert send(put.replace("a%20b", "c"), "PUT") == (403, "SignatureDoesNotMatch")
    assert send(put, "PUT", {"x-amz-copy-source": f"{bucket}/other"})[0] == 403
    assert send(f"{put}&x-amz-copy-source={bucket}/other", "PUT")[0] == 403
    brief = presign("get_object", where, ExpiresIn=1)
    eventually(lambda: send(brief) == (403, "AccessDenied"))
    assert keys(s3, bucket) == [where["Key"]]


def test_an_old_request_is_refused(cluster, bucket):
    request = Signed(cluster, "GET", f"/{bucket}", "UNSIGNED-PAYLOAD")
    request.headers["X-Amz-Date"] = "20200101T000000Z"
    assert request.send() == (403, "RequestTimeTooSkewed")


@pytest.mark.parametrize("size_bytes", [0, 100_000, MIB + 5])
@pytest.mark.parametrize("payload", [SIGNED, f"{SIGNED}-TRAILER", UNSIGNED_TRAILER])
def test_chunks_are_decoded_and_any_damage_stores_nothing(cluster, s3, bucket, payload, size_bytes):
    data = random.Random(0).randbytes(size_bytes)
    request = framed_put(cluster, f"/{bucket}/k", payload, size_bytes)
    body = request.chunked(data)
    for at in (len(body) // 2, len(body) - 8):
        assert request.send(body[:at] + bytes([body[at] ^ 1]) + body[at + 1 :])[0] in (400, 403)
        assert request.send(body[:at])[0] in (400, 403)
    for wrong_bytes in (size_bytes + 1, abs(size_bytes - 1)):
        other = framed_put(cluster, f"/{bucket}/k", payload, wrong_bytes)
        assert other.send(other.chunked(data)) == (400, "IncompleteBody")
    assert keys(s3, bucket) == []
    assert request.send(body)[0] == 200
    got = s3.get_object(Bucket=bucket, Key="k")
    assert got["Body"].read() == data and "ContentEncoding" not in got


@pytest.mark.parametrize("size_bytes", [1000, 3 * MIB])
def test_a_body_that_is_changed_or_cut_short_stores_nothing(cluster, s3, bucket, size_bytes):
    s3.put_object(Bucket=bucket, Key="k", Body=b"old")
    data, path, length = bytes(size_bytes), f"/{bucket}/k", {"Content-Length": str(size_bytes)}
    signed = Signed(cluster, "PUT", path, sha256(data).hexdigest(), length)
    Signed(cluster, "PUT", path, "UNSIGNED-PAYLOAD", length).send(data[:-1], cut=True)
    assert signed.send(data[:-1] + b"x") == (400, "XAmzContentSHA256Mismatch")
    unknown = Signed(cluster, "PUT", path, "STREAMING-AWS4-ECDSA-P256-SHA256-PAYLOAD")
    assert unknown.send(b"0\r\n\r\n") == (501, "NotImplemented")
    assert read(s3, bucket, "k") == b"old"


async def decoded(body, piece_bytes):
    async def pieces():
        for start in range(0, len(body), piece_bytes):
            yield body[start : start + piece_bytes]

    seal, claims = Signer("", Role.WRITE, UNSIGNED_TRAILER), {"crc32": ""}
    return b"".join([piece async for piece in _unframed(Cursor(pieces()), seal, claims)]), claims


@given(st.lists(st.binary(min_size=1)), st.integers(1, 40), st.sampled_from([b"\r\n", b"\n\r\n"]))
async def test_the_decoder_does_not_care_where_the_network_cuts(chunks, piece_bytes, line_end):
    body = b"".join(b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in chunks)
    body += b"0\r\nx-amz-checksum-crc32:abc=" + line_end + b"\r\n"
    assert await decoded(body, piece_bytes) == (b"".join(chunks), {"crc32": "abc="})


@given(st.lists(st.sampled_from([b"0", b"3", b"\r\n", b"abc", b";", b":", b"\xff"])))
async def test_the_decoder_refuses_nonsense(words):
    with pytest.raises(S3Error):
        await decoded(b"".join(words), 3)


def test_signature_v2_covers_the_key_and_the_call(cluster, bucket):
    s3, where = s3_client(cluster, signature_version="s3"), {"Bucket": bucket, "Key": "a b+é~"}
    s3.put_object(**where, Body=b"x", ContentType="a/b", Metadata={"k": "v"})
    assert keys(s3, bucket) == [where["Key"]] and read(s3, bucket, where["Key"]) == b"x"
    assert bucket in [one["Name"] for one in s3.list_buckets()["Buckets"]]
    assert s3.get_bucket_location(Bucket=bucket)["LocationConstraint"] is None
    wrong = s3_client(cluster, (cluster.connection.access_key, "wrong"), signature_version="s3")
    with refused("SignatureDoesNotMatch"):
        wrong.delete_object(**where)
    url = s3.generate_presigned_url("put_object", where)
    for other in ("legal-hold", "retention", "tagging", "acl"):
        assert send(f"{url}&{other}", "PUT") == (403, "SignatureDoesNotMatch")
    old = {"Authorization": "AWS a:b", "Date": "Wed, 01 Jan 2020 00:00:00 GMT"}
    assert send(cluster.connection.s3_url, headers=old) == (403, "RequestTimeTooSkewed")
