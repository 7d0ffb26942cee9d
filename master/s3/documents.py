"""The XML of requests and replies."""

import math
import re
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, TypeVar
from xml.etree import ElementTree

from master.s3.errors import S3Error

PROLOGUE = b'<?xml version="1.0" encoding="UTF-8"?>\n'
OWNER = {"ID": "tiger", "DisplayName": "tiger"}

T = TypeVar("T")
Fields = Mapping[str, Any]
Content = str | Fields | tuple[Fields, ...]

_NAMESPACE = ' xmlns="http://s3.amazonaws.com/doc/2006-03-01/"'
_SPECIAL = re.compile(r"[\0-\x1f&<>]")
_ESCAPES = {code: f"&#{code};" for code in range(32)} | str.maketrans(
    {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
)


def render(root: str, fields: Content) -> bytes:
    """A list repeats its tag, a map nests, a tuple joins maps, and None is left out."""
    namespace = "" if root == "Error" else _NAMESPACE
    return f"<{root}{namespace}>{_content(fields)}</{root}>".encode(errors="replace")


def _content(value: Any) -> str:
    if isinstance(value, str):
        return value.translate(_ESCAPES) if _SPECIAL.search(value) else value
    if isinstance(value, int):
        return str(value).lower()
    if isinstance(value, tuple):
        return "".join(map(_content, value))
    return "".join(
        [
            f"<{tag}>{_content(item)}</{tag}>"
            for tag, items in value.items()
            for item in (items if isinstance(items, list) else (items,))
            if item is not None
        ]
    )


def parse(body: bytes, root: str) -> ElementTree.Element:
    """The document, with namespaces removed. One that could define entities is refused."""
    try:
        if "<!DOCTYPE" in (text := body.decode()):
            raise ElementTree.ParseError("it has a DOCTYPE")
        document = ElementTree.fromstring(text.strip())
    except (ElementTree.ParseError, ValueError) as error:
        raise malformed(str(error)) from None
    for element in document.iter():
        element.tag = element.tag.rpartition("}")[2]
    if document.tag != root:
        raise malformed(f"its root is not {root}")
    return document


def children(element: ElementTree.Element) -> dict[str, str]:
    return {child.tag: child.text or "" for child in element}


def only(
    element: ElementTree.Element, *tags: str, nested: Collection[str] = (), many: str = ""
) -> dict[str, str]:
    """The children's texts. Any other child is refused, and only `many` may repeat."""
    if (element.text or "").strip() or any((one.tail or "").strip() for one in element):
        raise malformed(f"{element.tag} holds text")
    found: dict[str, str] = {}
    for one in element:
        if one.tag != many:
            if one.tag not in (*tags, *nested) or one.tag in found:
                raise malformed(f"{element.tag} has an unknown or repeated {one.tag[:40]}")
            if len(one) and one.tag not in nested:
                raise malformed(f"{one.tag} holds more than text")
            found[one.tag] = one.text or ""
    return found


def child(element: ElementTree.Element, tag: str) -> ElementTree.Element:
    if (found := element.find(tag)) is None:
        raise malformed(f"{element.tag} needs a {tag}")
    return found


def choice(given: Mapping[str, str], tag: str, meanings: Mapping[str, T]) -> T:
    if (text := given.get(tag, "").strip()) not in meanings:
        raise malformed(f"{tag} is {' or '.join(meanings)}")
    return meanings[text]


def integer(given: Mapping[str, str], tag: str) -> int:
    if not re.fullmatch("-?[0-9]{1,18}", text := given.get(tag, "").strip()):
        raise malformed(f"{tag} is a whole number")
    return int(text)


def whole_days(days: float | None) -> int | None:
    """The native client can give part of a day, which S3 cannot show."""
    return None if days is None else math.ceil(days)


def moment_s(date: str) -> float:
    with suppress(ValueError, OverflowError):
        if (moment := datetime.fromisoformat(date.strip())).tzinfo:
            return moment.astimezone(UTC).timestamp()
    raise S3Error("InvalidArgument", f"{date[:40]!r} is not a time such as 2030-01-01T00:00:00Z")


def exact_timestamp(wall_s: float) -> str:
    moment = datetime.fromtimestamp(math.ceil(round(wall_s * 1000, 2)) / 1000, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def malformed(why: str) -> S3Error:
    return S3Error("MalformedXML", f"the XML is not valid for this request: {why}")


def timestamp(wall_s: float) -> str:
    """Whole seconds, to agree with the Last-Modified header."""
    return time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(wall_s))
