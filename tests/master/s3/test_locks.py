import secrets
from datetime import UTC, datetime, timedelta

import pytest

from tests.master.s3.rig import keys, read, refused, s3_client, upload_in_parts

LATER = datetime(2140, 1, 1, tzinfo=UTC)


@pytest.fixture
def where(s3):
    name = f"locked-{secrets.token_hex(6)}"
    s3.create_bucket(Bucket=name, ObjectLockEnabledForBucket=True)
    return {"Bucket": name, "Key": "k"}


def locked(mode):
    return {"ObjectLockMode": mode, "ObjectLockRetainUntilDate": LATER}


def test_every_kind_of_write_takes_a_lock_that_nobody_can_break(s3, where):
    asked, bypass = locked("COMPLIANCE"), {"BypassGovernanceRetention": True}
    for reply in [
        s3.put_object(**where, Body=b"x", **asked),
        s3.copy_object(**where, CopySource=where, MetadataDirective="REPLACE", **asked),
        upload_in_parts(s3, where, [b"x"], **asked),
    ]:
        version = where | {"VersionId": reply["VersionId"]}
        head = s3.head_object(**version)
        assert {name: head[name] for name in asked} == asked
        with refused("AccessDenied"):
            s3.delete_object(**version, **bypass)
        for weaker in ({}, {"Mode": "GOVERNANCE", "RetainUntilDate": LATER}):
            with refused("AccessDenied"):
                s3.put_object_retention(**version, Retention=weaker, **bypass)
        longer = {"Mode": "COMPLIANCE", "RetainUntilDate": LATER.replace(microsecond=123456)}
        s3.put_object_retention(**version, Retention=longer)
        same = s3.get_object_retention(**version)["Retention"]
        assert same["RetainUntilDate"] == LATER.replace(microsecond=124000)
        s3.put_object_retention(**version, Retention=same)
    copy = where | {"Key": "copy"}
    s3.copy_object(**copy, CopySource=where)
    with refused("NoSuchObjectLockConfiguration"):
        s3.get_object_retention(**copy)


def test_only_an_admin_who_says_so_bypasses_governance(cluster, s3, native, where):
    writer = s3_client(cluster, native.call("add_key", role="write", label=""))
    kept = writer.put_object(**where, Body=b"x", **locked("GOVERNANCE"))["VersionId"]
    free = writer.put_object(**where, Body=b"y")["VersionId"]
    both = {"Objects": [{"Key": "k", "VersionId": version} for version in (kept, free)]}
    reply = writer.delete_objects(
        Bucket=where["Bucket"], Delete=both, BypassGovernanceRetention=True
    )
    assert [(one["VersionId"], one["Code"]) for one in reply["Errors"]] == [(kept, "AccessDenied")]
    assert [one["VersionId"] for one in reply["Deleted"]] == [free]
    with refused("AccessDenied"):
        s3.delete_object(**where, VersionId=kept)
    assert read(s3, where["Bucket"], "k") == b"x"
    s3.delete_object(**where, VersionId=kept, BypassGovernanceRetention=True)
    assert keys(s3, where["Bucket"]) == []


def test_a_legal_hold_lasts_until_it_is_lifted(s3, where):
    version = s3.put_object(**where, ObjectLockLegalHoldStatus="ON")["VersionId"]
    assert s3.get_object_legal_hold(**where)["LegalHold"] == {"Status": "ON"}
    with refused("AccessDenied"):
        s3.delete_object(**where, VersionId=version, BypassGovernanceRetention=True)
    s3.put_object_legal_hold(**where, LegalHold={"Status": "OFF"})
    assert s3.head_object(**where)["ObjectLockLegalHoldStatus"] == "OFF"
    s3.delete_object(**where, VersionId=version)


@pytest.mark.parametrize(("period", "days"), [({"Days": 3}, 3), ({"Years": 1}, 365)])
def test_a_buckets_default_locks_new_versions(s3, where, period, days):
    rule = {"DefaultRetention": {"Mode": "GOVERNANCE", **period}}
    settings = {"ObjectLockConfiguration": {"ObjectLockEnabled": "Enabled", "Rule": rule}}
    s3.put_object_lock_configuration(Bucket=where["Bucket"], **settings)
    assert settings.items() <= s3.get_object_lock_configuration(Bucket=where["Bucket"]).items()
    s3.put_object(**where)
    head = s3.head_object(**where)
    kept = head["ObjectLockRetainUntilDate"] - head["LastModified"]
    assert abs(kept - timedelta(days)) < timedelta(minutes=5)


def test_a_lock_that_cannot_be_kept_is_refused(s3, bucket, where):
    plain = {"Bucket": bucket, "Key": "k"}
    for write in (s3.put_object, s3.create_multipart_upload):
        with refused("InvalidRequest"):
            write(**plain, **locked("COMPLIANCE"))
        for wrong in ({}, {"ObjectLockRetainUntilDate": datetime(2020, 1, 1, tzinfo=UTC)}):
            with refused("InvalidArgument"):
                write(**where, ObjectLockMode="COMPLIANCE", **wrong)
    with refused("BucketAlreadyOwnedByYou"):
        s3.create_bucket(Bucket=bucket, ObjectLockEnabledForBucket=True)
    with refused("InvalidBucketState"):
        s3.put_object_lock_configuration(
            Bucket=bucket, ObjectLockConfiguration={"ObjectLockEnabled": "Enabled"}
        )
    with refused("InvalidBucketState"):
        s3.put_bucket_versioning(
            Bucket=where["Bucket"], VersioningConfiguration={"Status": "Suspended"}
        )
    assert keys(s3, bucket) == keys(s3, where["Bucket"]) == []
