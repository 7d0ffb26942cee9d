"""The signed policy of a form, which says what may be uploaded with it."""

import json
import re
import time
from base64 import b64decode
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from master.s3.errors import S3Error

FILE_BYTES_MAX = 5 * 2**30

_FREE = re.compile("awsaccesskeyid|signature|x-amz-signature|policy|x-ignore-.*")
_EXPIRATION = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z")
_ESCAPE = re.compile(r"\\.")
_NOT_JSON = {r"\$": "$", r"\v": r"\u000b"}


def allowed_sizes(fields: Mapping[str, str]) -> range:
    """It raises unless the policy is in force, holds, and speaks of every field."""
    expires_s, conditions = _parse(fields["policy"])
    least_bytes, most_bytes, tests = 0, FILE_BYTES_MAX, []
    for condition in conditions:
        match condition:
            case dict() if len(condition) == 1 and {*map(type, condition.values())} == {str}:
                tests += [("eq", name.lower(), value) for name, value in condition.items()]
            case [str(how), least, most] if how.lower() == "content-length-range":
                least_bytes = max(least_bytes, _size(least))
                most_bytes = min(most_bytes, _size(most))
            case [str(how), str(name), str(value)] if (
                how.lower() in ("eq", "starts-with") and name[:1] == "$"
            ):
                tests.append((how.lower(), name[1:].lower(), value))
            case _:
                raise _invalid(f"the condition {json.dumps(condition)[:100]} has no meaning")
    if time.time() >= expires_s:
        raise S3Error("AccessDenied", "the form's policy has expired")
    for how, name, value in tests:
        if not _holds(how, name, value, fields.get(name, "")):
            raise S3Error("AccessDenied", f"the field {name} breaks the form's policy")
    for name in fields.keys() - {name for _, name, _ in tests}:
        if not _FREE.fullmatch(name):
            raise S3Error("AccessDenied", f"the form's policy has no condition on {name}")
    return range(least_bytes, most_bytes + 1)


def _parse(encoded: str) -> tuple[float, list[Any]]:
    try:
        text = _ESCAPE.sub(lambda got: _NOT_JSON.get(got[0], got[0]), b64decode(encoded).decode())
        match json.loads(text):
            case {"expiration": str(date), "conditions": list(conditions)}:
                if _EXPIRATION.fullmatch(date):
                    return datetime.fromisoformat(date).timestamp(), conditions
    except (ValueError, RecursionError) as error:
        raise _invalid(str(error)) from None
    raise _invalid("it needs conditions, and an expiration such as 2030-01-01T00:00:00Z")


def _holds(how: str, name: str, value: str, given: str) -> bool:
    if how == "eq":
        return given == value
    items = [item.strip() for item in given.split(",")] if name == "content-type" else [given]
    return all(item.startswith(value) for item in items)


def _size(value: object) -> int:
    if not re.fullmatch("[0-9]{1,19}", str(value)):
        raise _invalid("a content-length-range is two whole numbers")
    return int(str(value))


def _invalid(why: str) -> S3Error:
    return S3Error("InvalidPolicyDocument", f"the form's policy is not valid: {why}")
