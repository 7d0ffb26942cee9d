import random

import pytest
from botocore.exceptions import ClientError

from tests.master.s3.rig import keys, read, refused, upload_in_parts


def set_versioning(s3, bucket, status):
    s3.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": status})


@pytest.fixture
def versioned(s3, bucket):
    set_versioning(s3, bucket, "Enabled")
    return bucket


def history(s3, bucket, **options):
    """Key, id, whether it is a marker and whether it is the latest, in any order."""
    return sorted(
        (row["Key"], row["VersionId"], kind == "DeleteMarkers", row["IsLatest"])
        for page in s3.get_paginator("list_object_versions").paginate(Bucket=bucket, **options)
        for kind in ("Versions", "DeleteMarkers")
        for row in page.get(kind, [])
    )


def failure(call, **options):
    with pytest.raises(ClientError) as caught:
        call(**options)
    reply = caught.value.response
    return reply["Error"]["Code"], reply["ResponseMetadata"]["HTTPHeaders"].get(
        "x-amz-delete-marker"
    )


@pytest.mark.parametrize("seed", range(2))
def test_random_changes_agree_with_a_model_of_s3(s3, bucket, seed):
    rng, status, stacks = random.Random(seed), None, {"a": [], "a/b": [], "é +": []}
    for step in range(60):
        key, dice = rng.choice([*stacks]), rng.random()
        where, stack = {"Bucket": bucket, "Key": key}, stacks[key]
        if dice < 0.15:
            set_versioning(s3, bucket, status := rng.choice(["Enabled", "Enabled", "Suspended"]))
        elif dice < 0.3 and stack:
            version, data = stack.pop(rng.randrange(len(stack)))
            reply = s3.delete_object(**where, VersionId=version)
            assert (reply["VersionId"], "DeleteMarker" in reply) == (version, data is None)
        else:
            data = None if dice < 0.5 else b"%d" % step
            reply = s3.put_object(**where, Body=data) if data else s3.delete_object(**where)
            version = reply.get("VersionId", "null")
            assert (version != "null") == (status == "Enabled")
            stack[:] = [one for one in stack if one[0] != version]
            stack += [(version, data)] * bool(data or status)
        assert keys(s3, bucket) == [key for key, stack in stacks.items() if stack and stack[-1][1]]
    assert s3.get_bucket_versioning(Bucket=bucket)["Status"] == status
    assert history(s3, bucket, MaxKeys=2) == sorted(
        (key, version, data is None, version == stack[-1][0])
        for key, stack in stacks.items()
        for version, data in stack
    )
    for key, stack in stacks.items():
        for version, data in stack:
            assert data is None or read(s3, bucket, key, VersionId=version) == data


def test_a_marker_hides_a_key_and_says_so(s3, versioned):
    where = {"Bucket": versioned, "Key": "k"}
    first = s3.put_object(**where, Body=b"x")["VersionId"]
    (deleted,) = s3.delete_objects(Bucket=versioned, Delete={"Objects": [{"Key": "k"}]})["Deleted"]
    marker = deleted["DeleteMarkerVersionId"]
    assert failure(s3.get_object, **where) == ("NoSuchKey", "true")
    assert failure(s3.get_object, **where, VersionId=marker) == ("MethodNotAllowed", "true")
    assert failure(s3.get_object_tagging, **where, VersionId=marker)[0] == "MethodNotAllowed"
    assert failure(s3.get_object, **where, VersionId="null") == ("NoSuchVersion", None)
    assert failure(s3.get_object, **where, VersionId="what")[0] == "InvalidArgument"
    with refused("InvalidRequest"):
        s3.copy_object(**where, CopySource=where | {"VersionId": marker})
    with refused("BucketNotEmpty"):
        s3.delete_bucket(Bucket=versioned)
    s3.delete_object(**where, VersionId=marker)
    assert s3.head_object(**where)["VersionId"] == first


def test_every_kind_of_write_makes_a_version(s3, versioned):
    where = {"Bucket": versioned, "Key": "k"}
    first = upload_in_parts(s3, where, [b"first"])["VersionId"]
    second = s3.put_object(**where, Body=b"second", Metadata={"n": "2"})["VersionId"]
    third = s3.copy_object(**where, CopySource=where, MetadataDirective="REPLACE")["VersionId"]
    back = s3.copy_object(**where, CopySource=where | {"VersionId": first})
    assert back["CopySourceVersionId"] == first and read(s3, versioned, "k") == b"first"
    listed = [row["VersionId"] for row in s3.list_object_versions(Bucket=versioned)["Versions"]]
    assert listed == [back["VersionId"], third, second, first]
    assert s3.head_object(**where, VersionId=second)["Metadata"] == {"n": "2"}
    assert s3.head_object(**where, VersionId=third)["Metadata"] == {}


def test_a_folder_with_only_old_versions_is_still_a_bucket(s3, native):
    native.put("only-old/k", b"x")
    set_versioning(s3, "only-old", "Enabled")
    native.delete("only-old/k")
    assert "only-old" in [one["Name"] for one in s3.list_buckets()["Buckets"]]
    assert keys(s3, "only-old") == [] and len(history(s3, "only-old")) == 2


def test_a_bucket_that_is_made_again_starts_afresh(s3, versioned):
    s3.delete_bucket(Bucket=versioned)
    with refused("NoSuchBucket"):
        set_versioning(s3, versioned, "Enabled")
    s3.create_bucket(Bucket=versioned)
    assert "Status" not in s3.get_bucket_versioning(Bucket=versioned)
