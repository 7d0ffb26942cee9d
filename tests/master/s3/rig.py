"""S3 clients for a real cluster, and requests made by hand where a client would not go wrong."""

import hmac
import http.client
import re
from base64 import b64encode
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from hashlib import sha256
from types import SimpleNamespace
from urllib.parse import urlsplit
from zlib import crc32

import boto3
import pytest
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import Credentials
from botocore.exceptions import ClientError

from master.s3.gateway import Gateway
from tests.cluster import quick_cluster
from tests.tiger.client.meddling import Meddler
from tiger import AsyncClient
from tiger.wire.identity import Identity
from tiger.wire.listener import Listener, listening
from tiger.wire.transport import HttpTransport

MIB = 2**20


def gateway_cluster(folder, *args, **options):
    return quick_cluster(folder, *args, roles=("master", "datanode", "gateway"), **options)


@asynccontextmanager
async def gateway_here(cluster, transport=None):
    """A gateway in this process, whose limits can be patched. Gives what `Signed` needs."""
    identity = Identity.load(cluster.folder)
    transport = transport or HttpTransport(identity.server_credential())
    async with AsyncClient(cluster.connection, transport=transport) as client:
        gateway = Gateway(lambda _: client, identity.gate(), "localhost")
        async with listening(gateway.handle, Listener()) as url:
            yield SimpleNamespace(connection=replace(cluster.connection, s3_url=url))


def server_meddler(cluster):
    return Meddler(Identity.load(cluster.folder).server_credential())


def s3_client(cluster, credential=None, tries=1, **config):
    connection = cluster.connection
    access_key, secret_key = credential or connection.credential
    return boto3.client(
        "s3",
        endpoint_url=connection.s3_url,
        aws_access_key_id=access_key,
        aws_secret_access_key=secret_key,
        region_name="us-east-1",
        verify=connection.ca_file,
        config=Config(retries={"total_max_attempts": tries}, proxies={}, **config),
    )


@contextmanager
def refused(code):
    with pytest.raises(ClientError) as caught:
        yield
    assert caught.value.response["Error"]["Code"] == code


def keys(s3, bucket):
    return [item["Key"] for item in s3.list_objects_v2(Bucket=bucket).get("Contents", [])]


def read(s3, bucket, key, **options):
    return s3.get_object(Bucket=bucket, Key=key, **options)["Body"].read()


def upload_in_parts(s3, where, pieces, **options):
    upload = where | {"UploadId": s3.create_multipart_upload(**where, **options)["UploadId"]}
    summed = {key: options[key] for key in options.keys() & {"ChecksumAlgorithm"}}
    parts = [
        {
            "PartNumber": n,
            "ETag": s3.upload_part(**upload, PartNumber=n, Body=piece, **summed)["ETag"],
        }
        for n, piece in enumerate(pieces, 1)
    ]
    return s3.complete_multipart_upload(**upload, MultipartUpload={"Parts": parts})


def starts(client):
    return sum(volume["starts"] for volume in client.status(fresh=True)["volumes"])


def all_asleep(client):
    return all(volume["state"] == "asleep" for volume in client.status(fresh=True)["volumes"])


def send(url, method="GET", headers=None, body=None, cut=False):
    """The status, and the error code or else the body. `cut` closes before the body's end."""
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=60)
    try:
        connection.request(method, url.partition(parts.netloc)[2], body, headers or {})
        if cut:
            return None
        response = connection.getresponse()
        data = response.read()
    finally:
        connection.close()
    code = response.status >= 400 and re.search(rb"<Code>(\w+)</Code>", data)
    return response.status, code[1].decode() if code else data


class Signed(S3SigV4Auth):
    """Headers signed by botocore, for any x-amz-content-sha256."""

    def __init__(self, cluster, method, path, payload, headers=None):
        super().__init__(Credentials(*cluster.connection.credential), "s3", "us-east-1")
        self.url, self.method, self._payload = cluster.connection.s3_url + path, method, payload
        self.request = AWSRequest(method, self.url, headers or {})
        self.add_auth(self.request)
        self.headers = dict(self.request.headers)
        self._previous = self.headers["Authorization"].rpartition("=")[2]

    def payload(self, request):
        return self._payload

    def send(self, body=None, **options):
        return send(self.url, self.method, self.headers, body, **options)

    def chunked(self, data, chunk_bytes=65536):
        """An aws-chunked body in the form that this request's payload names."""
        signed, body = "HMAC" in self._payload, b""
        for start in [*range(0, len(data), chunk_bytes), len(data)]:
            chunk = data[start : start + chunk_bytes]
            signature = self._chain("PAYLOAD", sha256().hexdigest(), sha256(chunk).hexdigest())
            head = f"{len(chunk):x}" + f";chunk-signature={signature}" * signed
            body += f"{head}\r\n".encode() + chunk + b"\r\n" * bool(chunk)
        if self._payload.endswith("TRAILER"):
            line = f"x-amz-checksum-crc32:{b64encode(crc32(data).to_bytes(4)).decode()}"
            signature = self._chain("TRAILER", sha256(f"{line}\n".encode()).hexdigest())
            body += (f"{line}\r\n" + f"x-amz-trailer-signature:{signature}\r\n" * signed).encode()
        return body + b"\r\n"

    def _chain(self, kind, *hashes):
        scope, key = self.credential_scope(self.request), f"AWS4{self.credentials.secret_key}"
        key = key.encode()
        for step in scope.split("/"):
            key = hmac.digest(key, step.encode(), "sha256")
        lines = f"AWS4-HMAC-SHA256-{kind}", self.headers["X-Amz-Date"], scope, self._previous
        self._previous = hmac.digest(key, "\n".join(lines + hashes).encode(), "sha256").hex()
        return self._previous
