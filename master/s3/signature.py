"""Proves who sent a request: by its header, its URL or its form."""

import calendar
import hmac
import re
import time
from functools import lru_cache
from hashlib import sha256
from urllib.parse import quote, unquote_to_bytes

from master.s3 import signature_v2
from master.s3.call import Call
from master.s3.errors import S3Error, not_implemented
from master.s3.signature_v2 import SKEW_MAX_S
from master.s3.signer import UNSIGNED, V4, Signer, as_sent, require_match
from tiger.errors import DeniedError
from tiger.wire.auth import Gate, Role

_V4_HEADER = re.compile(
    rf"{V4} +Credential=([^,]+), *SignedHeaders=([^,]+), *Signature=([0-9a-zA-Z]+)"
)
_V4_TERMS = ("Algorithm", "Credential", "SignedHeaders", "Signature", "Date", "Expires")
_V4_QUERY = tuple(f"X-Amz-{name}" for name in _V4_TERMS)
_V4_FORM = ("policy", *(f"x-amz-{n}" for n in ("algorithm", "credential", "date", "signature")))
_PLAIN_PATH = re.compile(r"[\w.~/-]*", re.ASCII)
_EXPIRES_MAX_S = 7 * 86400


class Verifier:
    def __init__(self, gate: Gate) -> None:
        self._gate = gate

    def verify(self, call: Call) -> Signer:
        """Also takes the signature out of the query, and puts hoisted headers back."""
        if call.form:
            return self._form(call)
        if authorization := call.headers.get("authorization"):
            return self._header(call, authorization)
        if "X-Amz-Algorithm" in call.query:
            return self._presigned(call)
        if "AWSAccessKeyId" in call.query:
            return self._v2(signature_v2.in_query(call))
        raise S3Error("AccessDenied", "every request must be signed")

    def _header(self, call: Call, authorization: str) -> Signer:
        if not (match := _V4_HEADER.fullmatch(authorization)):
            if authorization.startswith(f"{V4} "):
                raise S3Error("AuthorizationHeaderMalformed", "the Authorization is malformed")
            if authorization.startswith("AWS "):
                stated = call.headers.get("x-amz-content-sha256", UNSIGNED)
                return self._v2(signature_v2.in_header(call), stated)
            raise not_implemented("this kind of Authorization; use Signature Version 4")
        if (payload := call.headers.get("x-amz-content-sha256")) is None:
            raise S3Error("InvalidRequest", "the x-amz-content-sha256 header is missing")
        date, signed_s = _moment(call.headers.get("x-amz-date") or call.headers.get("date", ""))
        if abs(time.time() - signed_s) > SKEW_MAX_S:
            raise S3Error("RequestTimeTooSkewed", "the client's clock is over 15 minutes out")
        return self._check(call, match[1], match[2], match[3], date, payload)

    def _presigned(self, call: Call) -> Signer:
        query = call.query
        algorithm, credential, signed, signature, date, expires = call.given(_V4_QUERY)
        if algorithm != V4:
            raise not_implemented(f"the signing algorithm {algorithm}")
        date, signed_s = _moment(date)
        if not (expires.isdecimal() and len(expires) < 9 and int(expires) <= _EXPIRES_MAX_S):
            raise S3Error("AccessDenied", f"X-Amz-Expires is from 1 to {_EXPIRES_MAX_S} seconds")
        if not signed_s - SKEW_MAX_S <= time.time() < signed_s + int(expires):
            raise S3Error("AccessDenied", "the request has expired, or is not yet valid")
        del query["X-Amz-Signature"]
        payload = query.get("X-Amz-Content-Sha256", UNSIGNED)
        payload = call.headers.get("x-amz-content-sha256", payload)
        signer = self._check(call, credential, signed, signature, date, payload)
        for name in _V4_QUERY:
            query.pop(name, None)
        # The JavaScript SDK presigns the checksum of an empty body, whatever will be sent.
        if query.get("x-amz-checksum-crc32") == "AAAAAA==":
            del query["x-amz-checksum-crc32"]
        call.lower_hoisted(("x-amz-",))
        return signer

    def _check(
        self, call: Call, credential: str, signed: str, signature: str, date: str, payload: str
    ) -> Signer:
        signer = self._signer(credential, signature, date, payload)
        request = _canonical_request(call, signed, payload)
        require_match(signer.sign("", sha256(as_sent(request)).hexdigest()), signature)
        return signer

    def _signer(self, credential: str, signature: str, date: str, payload: str) -> Signer:
        """Who the signer claims to be."""
        access_key, _, scope = credential.partition("/")
        role = self.role(access_key)
        if not (scope.startswith(date[:8]) and scope.endswith("/s3/aws4_request")):
            raise S3Error("AuthorizationHeaderMalformed", "the credential's scope is wrong")
        key = _signing_key(self._gate.credential(access_key).secret_key, scope)
        return Signer(access_key, role, payload, signature, key, f"{date}\n{scope}")

    def _form(self, call: Call) -> Signer:
        """Only its policy is signed. That limits the other fields, and the time."""
        if "x-amz-algorithm" not in call.headers:
            if "policy" not in call.headers:
                raise S3Error("AccessDenied", "every form must have a signed policy")
            policy, access_key, signature = call.given(("policy", "awsaccesskeyid", "signature"))
            return self._v2(signature_v2.Claim(access_key, signature, [policy]))
        policy, algorithm, credential, date, signature = call.given(_V4_FORM)
        if algorithm != V4:
            raise not_implemented(f"the signing algorithm {algorithm}")
        signer = self._signer(credential, signature, _moment(date)[0], UNSIGNED)
        require_match(hmac.digest(signer.key, as_sent(policy), "sha256").hex(), signature)
        return signer

    def _v2(self, claim: signature_v2.Claim, payload: str = UNSIGNED) -> Signer:
        role = self.role(claim.access_key)
        claim.check(self._gate.credential(claim.access_key).secret_key)
        return Signer(claim.access_key, role, payload)

    def role(self, access_key: str) -> Role:
        try:
            if (role := self._gate.caller(access_key).role) != Role.SERVER:
                return role
        except DeniedError:
            pass
        raise S3Error("InvalidAccessKeyId", "the access key is unknown or revoked")


@lru_cache(1024)
def _signing_key(secret_key: str, scope: str) -> bytes:
    key = f"AWS4{secret_key}".encode()
    for step in scope.split("/", 3):
        key = hmac.digest(key, as_sent(step), "sha256")
    return key


def _canonical_request(call: Call, signed: str, payload: str) -> str:
    headers, names, path = call.headers, signed.split(";"), call.raw_path
    for name in headers.keys() - names:
        if name == "host" or (name.startswith("x-amz-") and name != "x-amz-content-sha256"):
            raise S3Error("AccessDenied", f"the header {name} is not signed")
    if not _PLAIN_PATH.fullmatch(path):
        path = quote(unquote_to_bytes(path))
    query = sorted([(_encode(name), _encode(value)) for name, value in call.query.items()])
    lines = [f"{name}:{' '.join(headers.get(name, '').split())}\n" for name in names]
    return "\n".join(
        (call.method, path, "&".join(map("=".join, query)), "".join(lines), signed, payload)
    )


@lru_cache(256)
def _encode(text: str) -> str:
    return quote(text, safe="")


@lru_cache(256)
def _moment(date: str) -> tuple[str, int]:
    """A request's time as it is signed, and in seconds."""
    for form in ("%Y%m%dT%H%M%SZ", "%a, %d %b %Y %H:%M:%S GMT", "%a, %d %b %Y %H:%M:%S -0000"):
        try:
            moment = time.strptime(date, form)
        except ValueError:
            continue
        return time.strftime("%Y%m%dT%H%M%SZ", moment), calendar.timegm(moment)
    raise S3Error("AccessDenied", "a signed request needs a valid x-amz-date or Date")
