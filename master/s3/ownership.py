"""ACLs and their kin. Keys alone give access, so all is private and has the one owner."""

from xml.etree.ElementTree import Element

from aiohttp import web

from master.s3.body import Body
from master.s3.buckets import BucketCalls
from master.s3.call import XML, Call
from master.s3.documents import OWNER, PROLOGUE, render
from master.s3.errors import S3Error, not_implemented
from master.s3.finding import Finder

NEVER_SET = {
    "cors": "NoSuchCORSConfiguration",
    "encryption": "ServerSideEncryptionConfigurationNotFoundError",
    "policy": "NoSuchBucketPolicy",
    "replication": "ReplicationConfigurationNotFoundError",
    "website": "NoSuchWebsiteConfiguration",
}
"""What no bucket can have, and how S3 says that one has none."""

_GRANT = {"Grantee": OWNER, "Permission": "FULL_CONTROL"}
_PRIVATE = render(
    "AccessControlPolicy", {"Owner": OWNER, "AccessControlList": {"Grant": _GRANT}}
).replace(
    b"<Grantee>",
    b'<Grantee xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xsi:type="CanonicalUser">',
)


class Ownership:
    def __init__(self, buckets: BucketCalls, finder: Finder) -> None:
        self._buckets, self._finder = buckets, finder

    async def get_acl(self, call: Call) -> web.StreamResponse:
        await self._require_target(call)
        return call.reply(200, {"Content-Type": XML}, PROLOGUE + _PRIVATE)

    async def put_acl(self, call: Call) -> web.StreamResponse:
        """It succeeds only if it asks for the ACL that already holds."""
        canned = _PRIVATE if call.headers.get("x-amz-acl") else b""
        if not _is_private(await Body(call).document("AccessControlPolicy", canned)):
            raise not_implemented("any ACL but the private one")
        await self._require_target(call)
        return call.reply()

    async def policy_status(self, call: Call) -> web.StreamResponse:
        await self._buckets.require(call.bucket)
        return call.document("PolicyStatus", {"IsPublic": False})

    async def never_set(self, call: Call) -> web.StreamResponse:
        await self._buckets.require(call.bucket)
        (setting,) = NEVER_SET.keys() & call.query
        raise S3Error(NEVER_SET[setting], f"no bucket in TIGER has a setting for {setting}")

    async def _require_target(self, call: Call) -> None:
        await (self._finder.entry(call.target) if call.key else self._buckets.require(call.bucket))


def _is_private(policy: Element) -> bool:
    grants = {
        (grant.findtext("Grantee/ID"), grant.findtext("Permission"))
        for grant in policy.iterfind("AccessControlList/Grant")
    }
    owner = policy.findtext("Owner/ID", OWNER["ID"])
    return owner == OWNER["ID"] and grants == {(owner, "FULL_CONTROL")}
