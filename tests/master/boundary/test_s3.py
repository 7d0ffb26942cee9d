"""Every call that the gateway routes. One that needs an argument not given here fails the test."""

import pytest
import urllib3
from botocore import xform_name
from botocore.exceptions import ClientError

from master.s3.buckets import BucketCalls
from master.s3.routes import Router
from tests.master.boundary.users import SECRET
from tests.master.s3.rig import refused, send

CALLS = Router(None, BucketCalls(None)).names
RULE = {"Status": "Enabled", "Filter": {}, "Expiration": {"Days": 1}}


def arguments(s3, name, target, **changed):
    known = {
        "Bucket": target.bucket,
        "Key": target.key,
        "UploadId": target.upload_id,
        "PartNumber": 1,
        "CopySource": "ali/own",
        "MultipartUpload": {"Parts": [{"PartNumber": 1, "ETag": target.part_etag}]},
        "Delete": {
            "Objects": [{"Key": target.key}, {"Key": target.key, "VersionId": target.old.id}]
        },
        "Tagging": {"TagSet": []} if "Tagging" in name else "a=b",
        "ObjectAttributes": ["ETag", "ObjectSize"],
        "RestoreRequest": {"Days": 1},
        "Retention": {"Mode": "COMPLIANCE", "RetainUntilDate": 4e9},
        "LegalHold": {"Status": "ON"},
        "ACL": "private",
        "VersioningConfiguration": {"Status": "Enabled"},
        "LifecycleConfiguration": {"Rules": [RULE]},
        "ObjectLockConfiguration": {"ObjectLockEnabled": "Enabled"},
    } | changed
    shape = s3.meta.service_model.operation_model(name).input_shape
    return {key: known[key] for key in {*shape.required_members, *(known.keys() & shape.members)}}


def outcome(s3, name, given):
    """The status, and all that the reply says."""
    try:
        reply = getattr(s3, xform_name(name))(**given)
    except ClientError as error:
        reply = error.response
    body = reply["Body"].read() if "Body" in reply else b""
    return reply["ResponseMetadata"]["HTTPStatusCode"], repr(reply) + repr(body)


@pytest.mark.parametrize("name", [name for name in CALLS if name != "PostObject"])
def test_each_call(users, target, name):
    """Bob has a prefix in the shared bucket, so some calls on it succeed, and show only his."""
    s3 = users.bob.s3
    for changed in ({}, {"VersionId": target.old.id}, {"Prefix": target.key[:-5]}):
        status, text = outcome(s3, name, given := arguments(s3, name, target, **changed))
        assert SECRET not in text.replace("secret key", "")
        if name == "DeleteObjects" and status == 200:
            assert text.count("AccessDenied") == 2 and "'Deleted'" not in text
        elif "Key" in given or given.get("Prefix") or given.get("Bucket") == "alice":
            assert status == 403 or name == "ListBuckets", text
        else:
            assert status < 500 and "alice" not in text, text


def test_a_copy_from_her(users, target):
    s3, own = users.bob.s3, {"Bucket": "ali", "Key": "stolen"}
    upload = own | {"UploadId": s3.create_multipart_upload(**own)["UploadId"]}
    for source in (target.name, f"{target.name}?versionId={target.old.id}", "alice/absent", "no/x"):
        with refused("AccessDenied"):
            s3.copy_object(**own, CopySource=source)
        with refused("AccessDenied"):
            s3.upload_part_copy(**upload, PartNumber=1, CopySource=source)
    with refused("NoSuchUpload"):
        s3.list_parts(**own, UploadId=target.upload_id)
    s3.abort_multipart_upload(**upload)


def test_presigned_urls_and_forms(users, target):
    s3, named = users.bob.s3, {"Bucket": target.bucket, "Key": target.key}
    assert send(s3.generate_presigned_url("get_object", named)) == (403, "AccessDenied")
    assert send(s3.generate_presigned_url("get_object", {"Bucket": "ali", "Key": "own"}))[0] == 200
    form = s3.generate_presigned_post(**named)
    body, kind = urllib3.encode_multipart_formdata(form["fields"] | {"file": ("f", b"x")})
    assert send(form["url"], "POST", {"Content-Type": kind}, body) == (403, "AccessDenied")


def test_bob_lists_his_own(users):
    s3 = users.bob.s3
    assert [one["Name"] for one in s3.list_buckets()["Buckets"]] == ["ali", "shared"]
    assert [one["Key"] for one in s3.list_objects_v2(Bucket="shared")["Contents"]] == ["bob/own"]
    assert s3.list_objects(Bucket="shared", Delimiter="/")["CommonPrefixes"] == [{"Prefix": "bob/"}]
