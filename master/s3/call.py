"""One S3 request, taken apart, and the ways to answer it."""

import asyncio
import random
from collections.abc import Awaitable, Mapping
from functools import lru_cache
from urllib.parse import unquote

from aiohttp import web

from master.s3.cursor import arriving
from master.s3.documents import PROLOGUE, Content, Fields, render
from master.s3.errors import S3Error
from master.s3.form import Form, read_form
from master.s3.signer import Signer
from tiger.errors import TigerError
from tiger.wire.limits import HIDDEN
from tiger.wire.versions import address

XML = "application/xml"
REPLY_DEADLINE_S = 50.0
"""botocore and minio-go give up after 60 s of silence."""

_KEEP_ALIVE_S = 20.0
_KEY_BYTES_MAX = 1024


class Call:
    """`headers` has lower-case names. `name` is the file that the bucket and key stand for."""

    signer: Signer

    def __init__(self, request: web.BaseRequest) -> None:
        self.request, self.method = request, request.method
        self.id = f"{random.getrandbits(64):016X}"
        self.raw_path, _, self.raw_query = request.raw_path.partition("?")
        self.headers = {name.lower(): value for name, value in request.headers.items()}
        if len(self.headers) < len(request.headers):
            self.headers = {name: ",".join(request.headers.getall(name)) for name in self.headers}
        self.query: dict[str, str] = {}
        self.bucket = self.key = self.name = ""
        self.hosted = False
        self.form: Form | None = None
        self.response: web.StreamResponse | None = None
        """Set once the status has been sent."""

    def parse(self, domain: str) -> None:
        """A host name under `domain` names the bucket; otherwise the path does."""
        self.query = dict(map(_parameter, filter(None, self.raw_query.split("&"))))
        path = decode(self.raw_path)[1:]
        host = self.headers.get("host", "").partition(":")[0]
        self.hosted = host.endswith(domain)
        if self.hosted:
            path = f"{host.removesuffix(domain)}/{path}"
        self.bucket, _, self.key = path.partition("/")
        self.name = file_name(self.bucket, self.key)
        if path and not self.bucket:
            raise S3Error("InvalidURI", "the path names no bucket")

    @property
    def only_reads(self) -> bool:
        return self.method in ("GET", "HEAD") or (self.method == "POST" and "restore" in self.query)

    @property
    def target(self) -> str:
        return target_of(self.name, self.query.get("versionId"))

    @property
    def bypasses(self) -> bool:
        return self.headers.get("x-amz-bypass-governance-retention", "").lower() == "true"

    async def open_form(self) -> None:
        """A POST to a bucket is a form. Its fields name the key, and stand for the headers."""
        if self.query or self.key or not self.bucket:
            return
        if self.request.content_type != "multipart/form-data":
            raise S3Error("PreconditionFailed", "a POST to a bucket must be multipart/form-data")
        if sent := [name for name in self.headers if name.startswith(("x-amz-", "if-"))]:
            raise S3Error("InvalidArgument", f"a form cannot have the header {sent[0]}")
        try:
            async with asyncio.timeout(REPLY_DEADLINE_S):
                self.form = await read_form(self.headers["content-type"], arriving(self.request))
        except TimeoutError:
            raise S3Error("RequestTimeout", "the form's fields came too slowly") from None
        fields = self.form.fields
        if not fields.get("key"):
            raise S3Error("InvalidArgument", "a form needs a field named key, before its file")
        if fields.setdefault("bucket", self.bucket) != self.bucket:
            raise S3Error("AccessDenied", "the form is for another bucket")
        self.key, self.name = fields["key"], file_name(self.bucket, fields["key"])
        self.headers = {"x-amz-acl" if name == "acl" else name: fields[name] for name in fields}

    def given(self, names: tuple[str, ...]) -> list[str]:
        """The parameters of a presigned URL, or the fields of a form."""
        try:
            if self.form:
                return [self.headers.pop(name) for name in names]
            return [self.query[name] for name in names]
        except KeyError as missing:
            if self.form:
                raise S3Error("InvalidArgument", f"the form lacks the field {missing}") from None
            raise S3Error("AuthorizationQueryParametersError", f"the URL lacks {missing}") from None

    def lower_hoisted(self, prefixes: tuple[str, ...]) -> None:
        """Presigners move some headers into the query. Those that were really sent come first."""
        for name in [name for name in self.query if name.lower().startswith(prefixes)]:
            self.headers.setdefault(name.lower(), self.query.pop(name))

    def require_storable_key(self) -> None:
        if len(self.key.encode()) > _KEY_BYTES_MAX:
            raise S3Error("KeyTooLongError", f"a key has at most {_KEY_BYTES_MAX} bytes")

    def count(self, parameter: str, default: int) -> int:
        if (text := self.query.get(parameter)) is None:
            return default
        return whole_number(text, parameter)

    def reply(
        self, status: int = 200, headers: dict[str, str] | None = None, body: bytes | None = None
    ) -> web.Response:
        headers = {} if headers is None else headers
        headers["x-amz-request-id"] = self.id
        return web.Response(status=status, headers=headers, body=body)

    def document(
        self,
        root: str,
        fields: Content,
        headers: Mapping[str, str] = {},
        status: int = 200,
    ) -> web.Response:
        return self.reply(status, {**headers, "Content-Type": XML}, PROLOGUE + render(root, fields))

    def refusal(self, error: S3Error) -> web.Response:
        headers = error.headers | {"Content-Type": XML}
        if error.status == 503:
            headers["Retry-After"] = "1"
        return self.reply(error.status, headers, PROLOGUE + self._explain(error))

    async def begin(self, status: int, headers: Mapping[str, str]) -> web.StreamResponse:
        self.response = web.StreamResponse(
            status=status, headers={**headers, "x-amz-request-id": self.id}
        )
        await self.response.prepare(self.request)
        return self.response

    async def slow_document(
        self, root: str, work: Awaitable[Fields], headers: Mapping[str, str]
    ) -> web.StreamResponse:
        """As S3 does for a long copy: status 200, blanks, and then the result or the error."""
        task = asyncio.ensure_future(work)
        try:
            await asyncio.wait([task], timeout=_KEEP_ALIVE_S)
            if task.done():
                return self.document(root, task.result(), headers)
            response = await self.begin(200, {**headers, "Content-Type": XML})
            await response.write(PROLOGUE)
            while not (await asyncio.wait([task], timeout=_KEEP_ALIVE_S))[0]:
                await response.write(b" ")
            try:
                await response.write(render(root, task.result()))
            except TigerError as error:
                await response.write(self._explain(S3Error.of(error)))
            return response
        finally:
            task.cancel()

    def _explain(self, error: S3Error) -> bytes:
        message = "".join(filter(str.isprintable, str(error)))
        fields = {"Code": error.code, "Message": message, "Resource": self.raw_path}
        return render("Error", fields | {"RequestId": self.id})


@lru_cache(256)
def _parameter(pair: str) -> tuple[str, str]:
    name, _, value = pair.replace("+", " ").partition("=")
    return decode(name), decode(value)


def decode(text: str) -> str:
    if text.isascii() and "%" not in text:
        return text
    try:
        return unquote(text.encode().decode(), errors="strict")
    except UnicodeError:
        raise S3Error("InvalidURI", "the URI is not UTF-8") from None


def file_name(bucket: str, key: str) -> str:
    if HIDDEN in (name := f"{bucket}/{key}"):
        raise S3Error("InvalidURI", "a bucket or key cannot hold a NUL character")
    return name


def target_of(name: str, version: str | None) -> str:
    """A name, or the address of one of its versions."""
    return name if version is None else address(name, version)


def whole_number(text: str, what: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 20):
        raise S3Error("InvalidArgument", f"{what} must be a whole number, not {text[:40]!r}")
    return int(text)
