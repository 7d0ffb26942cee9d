"""Versioning and object lock: a bucket's settings, and a version's retention and legal hold."""

from xml.etree.ElementTree import Element

from aiohttp import web

from master.s3 import documents, traits
from master.s3.body import Body
from master.s3.buckets import BucketCalls
from master.s3.call import Call
from master.s3.documents import Fields, choice, only
from master.s3.errors import S3Error, not_implemented
from master.s3.finding import Finder
from tiger.client.asynchronous import AsyncClient
from tiger.wire.buckets import DefaultRetention
from tiger.wire.versions import hold_of, retention_of

_DAYS_IN = {"Days": 1, "Years": 365}
_RETENTION_DAYS_MAX = 36_500


class Locking:
    def __init__(self, client: AsyncClient, buckets: BucketCalls, finder: Finder) -> None:
        self._client, self._buckets, self._finder = client, buckets, finder

    async def get_versioning(self, call: Call) -> web.StreamResponse:
        state = (await self._buckets.settings(call.bucket)).versioning
        status = None if state == "off" else state.title()
        return call.document("VersioningConfiguration", {"Status": status})

    async def put_versioning(self, call: Call) -> web.StreamResponse:
        asked = only(await Body(call).document("VersioningConfiguration"), "Status", "MfaDelete")
        if asked.get("MfaDelete", "Disabled") != "Disabled":
            raise not_implemented("MFA delete")
        state = choice(asked, "Status", {"Enabled": "enabled", "Suspended": "suspended"})
        await self._buckets.configure(call.bucket, versioning=state)
        return call.reply()

    async def get_default(self, call: Call) -> web.StreamResponse:
        if not (settings := await self._buckets.settings(call.bucket)).locking:
            raise S3Error("ObjectLockConfigurationNotFoundError", "the bucket has no object lock")
        rule = settings.retention and {"DefaultRetention": _default_fields(settings.retention)}
        fields = {"ObjectLockEnabled": "Enabled", "Rule": rule}
        return call.document("ObjectLockConfiguration", fields)

    async def put_default(self, call: Call) -> web.StreamResponse:
        document = await Body(call).document("ObjectLockConfiguration")
        asked = only(document, "ObjectLockEnabled", nested=["Rule"])
        choice(asked, "ObjectLockEnabled", {"Enabled": True})
        default = None if (rule := document.find("Rule")) is None else _default(rule)
        await self._buckets.configure(call.bucket, locking=True, retention=default)
        return call.reply()

    async def get_retention(self, call: Call) -> web.StreamResponse:
        await self._buckets.require_locking(call.bucket)
        if not (kept := retention_of(await self._finder.entry(call.target))):
            raise S3Error("NoSuchObjectLockConfiguration", "the version has no retention")
        until = documents.exact_timestamp(kept.until_s)
        return call.document("Retention", {"Mode": kept.mode.upper(), "RetainUntilDate": until})

    async def put_retention(self, call: Call) -> web.StreamResponse:
        """An empty one removes the version's own."""
        retention = None
        if asked := only(await Body(call).document("Retention"), "Mode", "RetainUntilDate"):
            mode = choice(asked, "Mode", traits.MODES)
            retention = traits.retention(mode, asked.get("RetainUntilDate", ""))
        await self._buckets.require_locking(call.bucket)
        await self._finder.apply(
            lambda at: self._client.set_retention(at, retention, bypass_governance=call.bypasses),
            call.target,
        )
        return call.reply()

    async def get_hold(self, call: Call) -> web.StreamResponse:
        await self._buckets.require_locking(call.bucket)
        if (hold := hold_of(await self._finder.entry(call.target))) is None:
            raise S3Error("NoSuchObjectLockConfiguration", "the version has had no legal hold")
        return call.document("LegalHold", {"Status": "ON" if hold else "OFF"})

    async def put_hold(self, call: Call) -> web.StreamResponse:
        asked = only(await Body(call).document("LegalHold"), "Status")
        hold = choice(asked, "Status", traits.HOLDS)
        await self._buckets.require_locking(call.bucket)
        await self._finder.apply(lambda at: self._client.set_hold(at, hold), call.target)
        return call.reply()


def _default(rule: Element) -> DefaultRetention:
    only(rule, nested=["DefaultRetention"])
    asked = only(documents.child(rule, "DefaultRetention"), "Mode", *_DAYS_IN)
    mode = choice(asked, "Mode", traits.MODES)
    if len(asked) != 2:
        raise documents.malformed("a default retention has either Days or Years")
    (unit,) = asked.keys() - {"Mode"}
    if not 0 < (days := documents.integer(asked, unit) * _DAYS_IN[unit]) <= _RETENTION_DAYS_MAX:
        raise S3Error("InvalidRetentionPeriod", "a default retention is from a day to 100 years")
    return DefaultRetention(mode=mode, days=days, in_years=unit == "Years")


def _default_fields(default: DefaultRetention) -> Fields:
    unit = "Years" if default.in_years else "Days"
    return {"Mode": default.mode.upper(), unit: documents.whole_days(default.days / _DAYS_IN[unit])}
