"""A bucket's lifecycle rules, as XML. The master carries them out."""

import secrets
from typing import Any
from xml.etree.ElementTree import Element

from aiohttp import web

from master.s3 import documents, tagging
from master.s3.body import Body
from master.s3.buckets import BucketCalls
from master.s3.call import Call
from master.s3.documents import Fields, choice, integer, malformed, only, whole_days
from master.s3.errors import S3Error, not_implemented
from tiger.units import DAY_S
from tiger.wire.buckets import Rule
from tiger.wire.limits import BATCH_MAX

_SIZES = {"ObjectSizeGreaterThan": "larger_than_bytes", "ObjectSizeLessThan": "smaller_than_bytes"}
_CURRENT, _OLD, _UPLOADS = _ACTIONS = (
    "Expiration",
    "NoncurrentVersionExpiration",
    "AbortIncompleteMultipartUpload",
)
_TRANSITIONS = ("Transition", "NoncurrentVersionTransition")
_BARE_PREFIX, _EMPTY_PREFIX = "bare prefix", "empty prefix"
"""How a rule was written, since tools compare what they read with what they wrote."""
_ID_LENGTH_MAX = 255


class Lifecycle:
    def __init__(self, buckets: BucketCalls) -> None:
        self._buckets = buckets

    async def get(self, call: Call) -> web.StreamResponse:
        if not (rules := (await self._buckets.settings(call.bucket)).rules):
            raise S3Error("NoSuchLifecycleConfiguration", "the bucket has no lifecycle rules")
        return call.document("LifecycleConfiguration", {"Rule": [*map(rule_fields, rules)]})

    async def put(self, call: Call) -> web.StreamResponse:
        only(document := await Body(call).document("LifecycleConfiguration"), many="Rule")
        if not 0 < len(document) <= BATCH_MAX:
            raise malformed(f"it needs 1 to {BATCH_MAX} rules")
        rules = [*map(read_rule, document)]
        if len({rule.id for rule in rules}) < len(rules):
            raise S3Error("InvalidArgument", "two rules have the same ID")
        await self._buckets.configure(call.bucket, rules=rules)
        return call.reply()

    async def delete(self, call: Call) -> web.StreamResponse:
        await self._buckets.configure(call.bucket, rules=[])
        return call.reply(204)


def read_rule(element: Element) -> Rule:
    """Anything unknown is refused: a filter that was passed over would delete too much."""
    if any(child.tag in _TRANSITIONS for child in element):
        raise not_implemented("transitions; give a storage class when writing")
    given = only(element, "ID", "Status", "Prefix", nested=("Filter", *_ACTIONS))
    if len(name := given.get("ID") or secrets.token_hex(16)) > _ID_LENGTH_MAX:
        raise S3Error("InvalidArgument", f"a rule's ID has at most {_ID_LENGTH_MAX} characters")
    enabled = choice(given, "Status", {"Enabled": True, "Disabled": False})
    if ("Prefix" in given) == ("Filter" in given):
        raise malformed("a rule has either a Filter or a Prefix")
    covered: dict[str, Any] = {"prefix": given.get("Prefix"), "note": _BARE_PREFIX}
    if "Filter" in given:
        covered = _filter(documents.child(element, "Filter"))
    if not (actions := _actions(element)):
        raise S3Error("InvalidRequest", "a rule needs at least one action")
    rule = Rule(id=name, enabled=enabled, **covered, **actions)
    if (rule.expire_markers or rule.upload_days) and (
        rule.tags or covered.keys() & _SIZES.values()
    ):
        raise S3Error("InvalidRequest", "markers and uploads cannot be chosen by tag or size")
    return rule


def rule_fields(rule: Rule) -> Fields:
    date = None if rule.expire_at_s is None else documents.timestamp(rule.expire_at_s)
    actions: dict[str, Fields] = {
        _CURRENT: {
            "Date": date,
            "Days": whole_days(rule.expire_days),
            "ExpiredObjectDeleteMarker": rule.expire_markers or None,
        },
        _OLD: {
            "NoncurrentDays": whole_days(rule.old_days),
            "NewerNoncurrentVersions": rule.old_kept or None,
        },
        _UPLOADS: {"DaysAfterInitiation": whole_days(rule.upload_days)},
    }
    return {
        "ID": rule.id or None,
        **({"Prefix": rule.prefix} if rule.note == _BARE_PREFIX else {"Filter": _tests(rule)}),
        "Status": "Enabled" if rule.enabled else "Disabled",
        **{tag: fields for tag, fields in actions.items() if any(fields.values())},
    }


def _filter(element: Element) -> dict[str, Any]:
    if len(element) > 1:
        raise malformed("a Filter joins its tests with And")
    if (joined := element.find("And")) is not None:
        only(element, nested=["And"])
        element = joined
    given = only(element, "Prefix", *_SIZES, many="Tag")
    sizes = {field: integer(given, tag) for tag, field in _SIZES.items() if tag in given}
    least, most = map(sizes.get, _SIZES.values())
    if (least or 0) < 0 or (most is not None and most <= (least or 0)):
        raise S3Error("InvalidArgument", "no size can pass the rule's filter")
    return sizes | {
        "prefix": given.get("Prefix", ""),
        "tags": tagging.read_tags(element.iterfind("Tag")),
        "note": _EMPTY_PREFIX if given.get("Prefix") == "" else "",
    }


def _tests(rule: Rule) -> Fields:
    single = {"Prefix": rule.prefix if rule.prefix or rule.note == _EMPTY_PREFIX else None}
    single |= {tag: getattr(rule, field) for tag, field in _SIZES.items()}
    tests = single | {"Tag": tagging.listed(rule.tags)}
    count = len(rule.tags) + sum(value is not None for value in single.values())
    return {"And": tests} if count > 1 else tests


def _actions(rule: Element) -> dict[str, Any]:
    actions: dict[str, Any] = {}
    if (element := rule.find(_CURRENT)) is not None:
        actions |= _expiration(only(element, "Days", "Date", "ExpiredObjectDeleteMarker"))
    if (element := rule.find(_OLD)) is not None:
        given = only(element, "NoncurrentDays", "NewerNoncurrentVersions")
        actions["old_days"] = _positive(given, "NoncurrentDays")
        if "NewerNoncurrentVersions" in given:
            actions["old_kept"] = _positive(given, "NewerNoncurrentVersions")
    if (element := rule.find(_UPLOADS)) is not None:
        given = only(element, "DaysAfterInitiation")
        actions["upload_days"] = _positive(given, "DaysAfterInitiation")
    return actions


def _expiration(given: dict[str, str]) -> dict[str, Any]:
    marks = "ExpiredObjectDeleteMarker"
    if marks in given and not choice(given, marks, {"true": True, "false": False}):
        del given[marks]
    if len(given) > 1:
        raise malformed(f"an Expiration has one of Days, Date and {marks}")
    if "Date" in given:
        if (at_s := documents.moment_s(given["Date"])) % DAY_S:
            raise S3Error("InvalidArgument", "a rule's Date is at midnight UTC")
        return {"expire_at_s": at_s}
    if "Days" in given:
        return {"expire_days": _positive(given, "Days")}
    return {"expire_markers": True} if given else {}


def _positive(given: dict[str, str], tag: str) -> int:
    if (number := integer(given, tag)) <= 0:
        raise S3Error("InvalidArgument", f"{tag} must be 1 or more")
    return number
