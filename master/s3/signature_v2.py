"""Signature V2, which older backup programs send and boto3 presigns by default."""

import hmac
import re
import time
from base64 import b64encode
from typing import NamedTuple
from urllib.parse import quote

from master.s3.call import Call
from master.s3.conditions import seconds
from master.s3.errors import S3Error
from master.s3.signer import as_sent, require_match

SKEW_MAX_S = 900

_HEADER = re.compile(r"AWS +([^:]+):(\S+)")
_QUERY = ("AWSAccessKeyId", "Expires", "Signature")
_SIGNED_PARAMETERS = re.compile(
    "acl|attributes|cors|delete|encryption|legal-hold|lifecycle|location|object-lock|partNumber"
    "|policy(Status)?|replication|restore|retention|tagging|upload(s|Id)|version(s|Id|ing)"
    "|website|response-.*"
)
"""All that make one call another, even where a client leaves them out and so is refused."""


class Claim(NamedTuple):
    """That the holder of a key signed one of some texts."""

    access_key: str
    signature: str
    texts: list[str]

    def check(self, secret_key: str) -> None:
        digests = (hmac.digest(secret_key.encode(), as_sent(text), "sha1") for text in self.texts)
        *others, last = map(b64encode, digests)
        if not any(hmac.compare_digest(other, as_sent(self.signature)) for other in others):
            require_match(last.decode(), self.signature)


def in_header(call: Call) -> Claim:
    if not (match := _HEADER.fullmatch(call.headers["authorization"])):
        raise S3Error("InvalidArgument", "the Authorization has the form AWS KEY:SIGNATURE")
    date = call.headers.get("date", "")
    if (signed_s := seconds(call.headers.get("x-amz-date", date))) is None or signed_s < 0:
        raise S3Error("AccessDenied", "a signed request needs a valid x-amz-date or Date")
    if abs(time.time() - signed_s) > SKEW_MAX_S:
        raise S3Error("RequestTimeTooSkewed", "the client's clock is over 15 minutes out")
    return Claim(match[1], match[2], _texts(call, "" if "x-amz-date" in call.headers else date))


def in_query(call: Call) -> Claim:
    """Also takes the signature out of the query, and puts hoisted headers back."""
    access_key, expires, signature = call.given(_QUERY)
    if not (expires.isdecimal() and len(expires) < 20 and time.time() < int(expires)):
        raise S3Error("AccessDenied", "the request has expired")
    for name in _QUERY:
        del call.query[name]
    call.lower_hoisted(("x-amz-", "content-type", "content-md5"))
    return Claim(access_key, signature, _texts(call, expires))


def _texts(call: Call, date: str) -> list[str]:
    """S3 has the path signed as it is sent, but botocore adds a slash to a bucket's."""
    headers = call.headers
    lines = [call.method, headers.get("content-md5", ""), headers.get("content-type", ""), date]
    lines += [f"{name}:{headers[name]}" for name in sorted(headers) if name.startswith("x-amz-")]
    parameters = "&".join(
        f"{name}={value}" if value else name
        for name, value in sorted(call.query.items())
        if _SIGNED_PARAMETERS.fullmatch(name)
    )
    paths = [f"/{call.bucket}" * call.hosted + call.raw_path]
    paths += [f"/{quote(call.name)}"] if call.bucket else []
    return ["\n".join([*lines, path + f"?{parameters}" * bool(parameters)]) for path in paths]
