"""What the record of a multipart upload says. `tiger.client.multipart` gives the layout."""

import secrets
import time
from typing import NamedTuple

from master.s3 import checksums
from master.s3.errors import S3Error
from tiger.client.asynchronous import AsyncClient
from tiger.client.multipart import UploadKey
from tiger.errors import NotFoundError
from tiger.wire.messages import Entry

_ALGORITHM, _KIND = ":algorithm", ":kind"
_ID_LENGTH = 32


class MultipartUpload(NamedTuple):
    key: UploadKey
    record: Entry

    @property
    def declared(self) -> str | None:
        """The checksum that the client asked for."""
        return self.record.metadata.get(_ALGORITHM)

    @property
    def algorithm(self) -> str:
        """As in S3, an object whose client asks for none gets a CRC64NVME."""
        return self.declared or "crc64nvme"

    @property
    def kind(self) -> str:
        return self.record.metadata.get(_KIND, checksums.FULL_OBJECT)


def no_such_upload() -> S3Error:
    return S3Error("NoSuchUpload", "the upload does not exist, or was completed or aborted")


def is_well_formed(key: UploadKey) -> bool:
    return len(key.id) == _ID_LENGTH and key.id.isalnum()


async def begin(
    client: AsyncClient,
    name: str,
    metadata: dict[str, str],
    algorithm: str | None,
    kind: str | None,
) -> MultipartUpload:
    """Ids sort by time, which is the order that S3 lists one key's uploads in."""
    if algorithm:
        algorithm = checksums.named(algorithm)
        metadata |= {_ALGORITHM: algorithm, _KIND: checksums.kind_for(algorithm, kind)}
    elif kind:
        raise S3Error("InvalidRequest", "x-amz-checksum-type needs x-amz-checksum-algorithm")
    key = UploadKey(name, f"{time.time_ns():016x}{secrets.token_hex(8)}")
    return MultipartUpload(key, await client.put(key.record_name, b"", metadata=metadata))


async def find(client: AsyncClient, key: UploadKey) -> MultipartUpload | None:
    try:
        return (
            MultipartUpload(key, await client.stat(key.record_name))
            if is_well_formed(key)
            else None
        )
    except NotFoundError:
        return None
