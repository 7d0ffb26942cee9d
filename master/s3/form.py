"""The body of a browser's upload: some fields, then a file."""

import re
from collections.abc import AsyncIterator
from email.parser import HeaderParser
from email.utils import collapse_rfc2231_value
from typing import NamedTuple

from master.s3.cursor import Cursor
from master.s3.errors import S3Error

_FIELDS_BYTES_MAX = 20 * 1024


class Form(NamedTuple):
    fields: dict[str, str]
    """With lower-case names, and the file's own name in place of `${filename}`."""
    file: AsyncIterator[bytes]


async def read_form(content_type: str, pieces: AsyncIterator[bytes]) -> Form:
    """As far as the start of the file. As in S3, fields that follow it count for nothing."""
    if not (boundary := _parameters(f"Content-Type: {content_type}", "content-type")["boundary"]):
        raise _malformed("its Content-Type gives no boundary")
    delimiter, cursor = f"\r\n--{boundary}".encode(errors="replace"), Cursor(pieces, b"\r\n")
    left_bytes = _FIELDS_BYTES_MAX

    async def text(end: bytes) -> str:
        nonlocal left_bytes
        data, left_bytes = b"", left_bytes - len(end)
        async for piece in cursor.until(end):
            data += piece
            if (left_bytes := left_bytes - len(piece)) < 0:
                raise S3Error("MaxPostPreDataLengthExceededError", "a form's fields exceed 20 KiB")
        try:
            return data.decode()
        except UnicodeError:
            raise _malformed("a field is not UTF-8") from None

    await text(delimiter)
    fields: dict[str, str] = {}
    while await cursor.some(1) != b"-":
        given = _parameters((await text(b"\r\n\r\n")).lstrip(), "content-disposition")
        if (name := given["name"].lower()) == "file":
            filename = re.split(r"[/\\]", given["filename"])[-1]
            fields = {key: value.replace("${filename}", filename) for key, value in fields.items()}
            return Form(fields, _file(cursor, delimiter))
        value = await text(delimiter)
        fields[name] = f"{fields[name]},{value}" if name in fields else value
    raise S3Error("InvalidArgument", "a form needs a field named file")


async def _file(cursor: Cursor, delimiter: bytes) -> AsyncIterator[bytes]:
    async for piece in cursor.until(delimiter):
        yield piece
    if await cursor.some(1) + await cursor.some(1) not in (b"--", b"\r\n"):
        raise _malformed("its boundary occurs inside the file")


def _parameters(head: str, header: str) -> dict[str, str]:
    message = HeaderParser().parsestr(head)
    return {
        name: collapse_rfc2231_value(message.get_param(name, "", header))
        for name in ("boundary", "name", "filename")
    }


def _malformed(why: str) -> S3Error:
    return S3Error("MalformedPOSTRequest", f"the body is not multipart/form-data: {why}")
