import asyncio
import json
import random
from base64 import b64encode
from hashlib import md5, sha256

import pytest
from hypothesis import given
from hypothesis import strategies as st
from urllib3 import PoolManager, encode_multipart_formdata

from master.s3.errors import S3Error
from master.s3.form import read_form
from master.s3.form_policy import allowed_sizes
from tests.master.s3.rig import MIB, Signed, gateway_here, keys, read, s3_client, send


def encoded(signed, data=b"x", filename="f.txt", **changes):
    fields = [*(signed["fields"] | changes).items(), ("file", (filename, data)), ("submit", "Go")]
    body, content_type = encode_multipart_formdata(fields)
    return {"Content-Type": content_type}, body


def post(signed, *args, **changes):
    return send(signed["url"], "POST", *encoded(signed, *args, **changes))


def with_fields(s3, bucket, fields, key="k"):
    conditions = [{name: value} for name, value in fields.items()]
    return s3.generate_presigned_post(bucket, key, fields, conditions)


@pytest.mark.parametrize("size_bytes", [0, 1000, 3 * MIB])
@pytest.mark.parametrize("version", ["s3v4", "s3"])
def test_a_form_stores_its_file_as_its_fields_say(cluster, s3, bucket, version, size_bytes):
    data = random.Random(0).randbytes(size_bytes)
    fields = {
        "Content-Type": "a/b",
        "x-amz-meta-by": "me",
        "x-amz-storage-class": "GLACIER_IR",
        "x-amz-checksum-sha256": b64encode(sha256(data).digest()).decode(),
        "tagging": "<Tagging><TagSet><Tag><Key>a</Key><Value>b</Value></Tag></TagSet></Tagging>",
    }
    signer = s3_client(cluster, signature_version=version)
    signed = with_fields(signer, bucket, fields, "in/${filename}")
    assert post(signed, data + b"!") == (400, "BadDigest")
    headers, body = encoded(signed, data)
    assert send(signed["url"], "POST", headers, body[:-130]) == (400, "IncompleteBody")
    assert keys(s3, bucket) == []
    assert post(signed, data, "C:\\mine\\é; a.txt") == (204, b"")
    got = s3.get_object(Bucket=bucket, Key="in/é; a.txt")
    assert got["Body"].read() == data and got["ETag"] == f'"{md5(data).hexdigest()}"'
    assert (got["ContentType"], got["Metadata"]) == ("a/b", {"by": "me"})
    assert got["StorageClass"] == "GLACIER_IR"
    tags = s3.get_object_tagging(Bucket=bucket, Key="in/é; a.txt")["TagSet"]
    assert tags == [{"Key": "a", "Value": "b"}]


@pytest.mark.parametrize("version", ["s3v4", "s3"])
def test_a_form_allows_only_what_its_policy_does(cluster, s3, native, bucket, version):
    signer, denied = s3_client(cluster, signature_version=version), (403, "AccessDenied")
    signed = signer.generate_presigned_post(bucket, "k", None, [["content-length-range", 1, 2]])
    assert post(signed, b"") == (400, "EntityTooSmall")
    assert post(signed, b"abc") == (400, "EntityTooLarge")
    assert post(signed, key="other") == denied
    assert post(signed, **{"x-amz-meta-a": "b"}) == denied
    assert post(signed | {"url": signed["url"] + "x"}) == denied
    assert post(signed | {"fields": {"key": "k"}}) == denied
    assert post(signer.generate_presigned_post(bucket, "k", ExpiresIn=-1)) == denied
    other = signer.generate_presigned_post(bucket, "k")["fields"]["policy"]
    assert post(signed, policy=other) == (403, "SignatureDoesNotMatch")
    assert post(signed, **{"x-ignore-a": "b" * 30_000})[1] == "MaxPostPreDataLengthExceededError"
    reader = native.call("add_key", role="read", label="")
    assert (
        post(with_fields(s3_client(cluster, reader, signature_version=version), bucket, {}))
        == denied
    )
    for fields in ({"acl": "public-read"}, {"x-amz-server-side-encryption": "AES256"}):
        assert post(with_fields(signer, bucket, fields)) == (501, "NotImplemented")
    headers, body = encoded(signed)
    unsigned = headers | {"x-amz-tagging": "a=b"}
    assert send(signed["url"], "POST", unsigned, body) == (400, "InvalidArgument")
    assert keys(s3, bucket) == []
    assert post(signed, b"ab")[0] == 204 and read(s3, bucket, "k") == b"ab"


def test_a_form_chooses_its_reply(s3, bucket):
    status, body = post(with_fields(s3, bucket, {"success_action_status": "201"}))
    assert status == 201 and b"<Key>k</Key>" in body
    signed = with_fields(s3, bucket, {"success_action_redirect": "http://127.0.0.1/a?b=c#d"})
    headers, body = encoded(signed)
    with PoolManager() as pool:
        reply = pool.urlopen("POST", signed["url"], False, headers=headers, body=body)
    query = f"b=c&bucket={bucket}&key=k&etag=%22{md5(b'x').hexdigest()}%22"
    assert (reply.status, reply.headers["Location"]) == (303, f"http://127.0.0.1/a?{query}#d")
    for nonsense in ("javascript:0", "http://127.0.0.1/\r\nSet-Cookie: a"):
        assert post(with_fields(s3, bucket, {"success_action_redirect": nonsense}))[0] == 204


async def test_unfinished_forms_keep_nobody_out(cluster, bucket, monkeypatch):
    monkeypatch.setattr("master.s3.gateway.REQUESTS_WAITING_MAX", 1)
    head = (
        "Content-Type: multipart/form-data; boundary=b\r\nContent-Length: 9\r\nExpect: 100-continue"
    )
    async with gateway_here(cluster) as here:
        host, port = here.connection.s3_url.removeprefix("http://").split(":")
        reader, writer = await asyncio.open_connection(host, port)
        writer.write(f"POST /{bucket} HTTP/1.1\r\nHost: {host}\r\n{head}\r\n\r\n".encode())
        assert b"100 Continue" in await reader.readline()
        listing = Signed(here, "GET", f"/{bucket}", "UNSIGNED-PAYLOAD")
        assert (await asyncio.to_thread(listing.send))[0] == 200
        writer.close()


async def parsed(body, piece_bytes):
    async def pieces():
        for start in range(0, len(body), piece_bytes):
            yield body[start : start + piece_bytes]

    form = await read_form("multipart/form-data; boundary=edge", pieces())
    return form.fields, b"".join([piece async for piece in form.file])


NEAR_MISSES = st.lists(st.sampled_from(["\r\n", "-", "--", "dg", "é", "\r\n--edg"])).map("".join)


@given(NEAR_MISSES, NEAR_MISSES, st.integers(1, 50))
async def test_the_parser_does_not_care_where_the_network_cuts(value, data, piece_bytes):
    body, _ = encode_multipart_formdata([("Key", value), ("file", ("f", data))], "edge")
    assert await parsed(body, piece_bytes) == ({"key": value}, data.encode())


@given(st.lists(st.sampled_from([b"--edge", b"\r\n", b"--", b"Content-Disposition:", b"\xff"])))
async def test_the_parser_refuses_nonsense(words):
    with pytest.raises(S3Error):
        await parsed(b"".join(words), 3)


@pytest.mark.parametrize(
    "condition",
    [{}, {"key": 1}, [], ["eq", "key", "k"], ["ends-with", "$key", "k"], 3]
    + [["content-length-range", *sizes] for sizes in ([0], [-1, 5], [0, 1.5], [0, None])],
)
def test_a_condition_with_no_meaning_is_refused(condition):
    policy = {"expiration": "2999-01-01T00:00:00.000Z", "conditions": [{"key": "k"}, condition]}
    with pytest.raises(S3Error) as caught:
        allowed_sizes({"key": "k", "policy": b64encode(json.dumps(policy).encode()).decode()})
    assert caught.value.code == "InvalidPolicyDocument"
