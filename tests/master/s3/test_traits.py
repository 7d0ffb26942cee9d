"""Tags, storage classes, attributes, ACLs and regions."""

from base64 import b64encode
from hashlib import sha256

from tests.master.s3.rig import MIB, Signed, read, refused, upload_in_parts
from tiger.wire.versions import asking


def tag_set(**tags):
    return {"TagSet": [{"Key": key, "Value": value} for key, value in tags.items()]}


def tags(s3, where):
    return {tag["Key"]: tag["Value"] for tag in s3.get_object_tagging(**where)["TagSet"]}


def test_tags_are_written_copied_and_replaced(s3, bucket):
    where, copy = ({"Bucket": bucket, "Key": key} for key in ("k", "copy"))
    upload_in_parts(s3, where, [b"x"], Tagging="a=%C3%A9+b&c")
    assert tags(s3, where) == {"a": "é b", "c": ""} and s3.get_object(**where)["TagCount"] == 2
    s3.copy_object(**copy, CopySource=where, MetadataDirective="REPLACE")
    s3.copy_object(**copy, CopySource=copy, MetadataDirective="REPLACE")
    assert tags(s3, copy) == tags(s3, where)
    s3.copy_object(**copy, CopySource=copy, TaggingDirective="REPLACE")
    assert tags(s3, copy) == {}
    most = {f"{n}".ljust(128, "k"): "v" * 256 for n in range(10)}
    s3.put_object_tagging(**where, Tagging=tag_set(**most))
    for wrong in (most | {"more": ""}, {"k" * 129: ""}, {"k": "v" * 257}, {"aws:a": ""}):
        with refused("InvalidTag"):
            s3.put_object_tagging(**where, Tagging=tag_set(**wrong))
    with refused("InvalidTag"):
        s3.put_object(**where, Tagging="a=1&a=2")
    assert tags(s3, where) == most
    s3.copy_object(**copy, CopySource=where)
    assert tags(s3, copy) == most
    s3.delete_object_tagging(**where)
    assert tags(s3, where) == {} and read(s3, bucket, "k") == b"x"


def test_a_bucket_has_tags(s3, bucket):
    s3.put_bucket_tagging(Bucket=bucket, Tagging=tag_set(a="b"))
    assert s3.get_bucket_tagging(Bucket=bucket)["TagSet"] == tag_set(a="b")["TagSet"]
    s3.delete_bucket_tagging(Bucket=bucket)
    with refused("NoSuchTagSet"):
        s3.get_bucket_tagging(Bucket=bucket)


def test_a_cold_class_is_kept_and_can_be_read_at_once(s3, native, bucket):
    where = {"Bucket": bucket, "Key": "k"}
    upload_in_parts(s3, where, [b"x"], StorageClass="DEEP_ARCHIVE")
    got = s3.get_object(**where)
    assert (got["StorageClass"], got["Body"].read()) == ("DEEP_ARCHIVE", b"x")
    assert got["Restore"].startswith('ongoing-request="false"')
    listed = s3.list_objects_v2(Bucket=bucket, OptionalObjectAttributes=["RestoreStatus"])
    (row,) = listed["Contents"]
    assert (row["StorageClass"], row["RestoreStatus"]["IsRestoreInProgress"]) == ("DEEP_ARCHIVE", 0)
    s3.copy_object(**where, CopySource=where, StorageClass="STANDARD")
    assert not s3.head_object(**where).keys() & {"StorageClass", "Restore"}
    with refused("InvalidStorageClass"):
        s3.put_object(**where, StorageClass="EXPRESS_ONEZONE")
    native.put(f"{bucket}/k", b"", metadata=asking(cold="my\nown"))
    assert s3.head_object(**where)["StorageClass"] == "GLACIER_IR"


def test_attributes_give_each_parts_size_and_checksum(s3, bucket):
    where, pieces = {"Bucket": bucket, "Key": "k"}, [bytes(5 * MIB), b"end"]
    done = upload_in_parts(s3, where, pieces, ChecksumAlgorithm="SHA256")
    sums = [b64encode(sha256(piece).digest()).decode() for piece in pieces]
    got = s3.get_object_attributes(**where, ObjectAttributes=["ETag", "Checksum", "ObjectSize"])
    assert (got["ETag"], got["ObjectSize"]) == (done["ETag"].strip('"'), 5 * MIB + 3)
    assert got["Checksum"]["ChecksumSHA256"] == done["ChecksumSHA256"] and "ObjectParts" not in got
    for at, piece in enumerate(pieces):
        page = s3.get_object_attributes(
            **where, ObjectAttributes=["ObjectParts"], MaxParts=1, PartNumberMarker=at
        )["ObjectParts"]
        part = {"PartNumber": at + 1, "Size": len(piece), "ChecksumSHA256": sums[at]}
        assert (page["Parts"], page["TotalPartsCount"], page["IsTruncated"]) == ([part], 2, at == 0)
    assert s3.get_object(**where, PartNumber=2)["ChecksumSHA256"] == sums[1]


def test_everything_is_private_and_stays_so(s3, bucket):
    where = {"Bucket": bucket, "Key": "k"}
    with refused("NoSuchKey"):
        s3.get_object_acl(**where)
    s3.put_object(**where, ExpectedBucketOwner="tiger")
    acl = s3.get_object_acl(**where)
    grant = {"Grantee": acl["Owner"] | {"Type": "CanonicalUser"}, "Permission": "FULL_CONTROL"}
    assert acl["Grants"] == s3.get_bucket_acl(Bucket=bucket)["Grants"] == [grant]
    s3.put_object_acl(**where, AccessControlPolicy={"Owner": acl["Owner"], "Grants": [grant]})
    for grants in ([], [grant | {"Permission": "READ"}]):
        with refused("NotImplemented"):
            s3.put_object_acl(**where, AccessControlPolicy={"Grants": grants})
    with refused("AccessDenied"):
        s3.get_object(**where, ExpectedBucketOwner="other")
    with refused("NoSuchBucketPolicy"):
        s3.get_bucket_policy(Bucket=bucket)


def test_a_trait_is_refused_on_a_call_that_would_ignore_it(cluster, bucket):
    for header in ({"x-amz-tagging": "a=b"}, {"x-amz-object-lock-legal-hold": "ON"}):
        for method, path in [("DELETE", f"/{bucket}/k"), ("PUT", f"/{bucket}")]:
            request = Signed(cluster, method, path, "UNSIGNED-PAYLOAD", header)
            assert request.send() == (501, "NotImplemented")


def test_a_bucket_remembers_its_region(s3):
    s3.create_bucket(Bucket="far", CreateBucketConfiguration={"LocationConstraint": "eu-west-1"})
    assert s3.get_bucket_location(Bucket="far")["LocationConstraint"] == "eu-west-1"
    assert s3.head_bucket(Bucket="far")["BucketRegion"] == "eu-west-1"
    assert [one["Name"] for one in s3.list_buckets(BucketRegion="eu-west-1")["Buckets"]] == ["far"]
