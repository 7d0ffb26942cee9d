from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from master.s3 import documents
from master.s3.errors import S3Error
from master.s3.lifecycle import read_rule, rule_fields
from tests.cluster import eventually
from tests.master.s3.rig import gateway_cluster, keys, refused, s3_client
from tiger.wire.buckets import Rule

TAG = {"Key": "a", "Value": "b"}
DAYS = "<Expiration><Days>1</Days></Expiration>"


def put_rules(s3, bucket, *rules):
    rules = [{"ID": str(at), "Status": "Enabled"} | rule for at, rule in enumerate(rules)]
    s3.put_bucket_lifecycle_configuration(Bucket=bucket, LifecycleConfiguration={"Rules": rules})
    return rules


def test_rules_reach_the_master_and_read_back_as_written(s3, native, bucket):
    tests = {"Prefix": "p/", "Tags": [TAG], "ObjectSizeGreaterThan": 0, "ObjectSizeLessThan": 9}
    old = {"NoncurrentDays": 4, "NewerNoncurrentVersions": 2}
    rules = put_rules(
        s3,
        bucket,
        {"Filter": {"And": tests}, "Expiration": {"Days": 3}, "NoncurrentVersionExpiration": old},
        {"Filter": {"Tag": TAG}, "Expiration": {"Date": datetime(2140, 1, 1, tzinfo=UTC)}},
        {"Filter": {"Prefix": ""}, "Expiration": {"ExpiredObjectDeleteMarker": True}},
        {"Filter": {}, "AbortIncompleteMultipartUpload": {"DaysAfterInitiation": 7}},
        {"Prefix": "q", "Status": "Disabled", "Expiration": {"Days": 1}},
    )
    assert s3.get_bucket_lifecycle_configuration(Bucket=bucket)["Rules"] == rules
    assert native.bucket(bucket).rules[0] == Rule(
        id="0",
        prefix="p/",
        tags={"a": "b"},
        larger_than_bytes=0,
        smaller_than_bytes=9,
        expire_days=3,
        old_days=4,
        old_kept=2,
    )
    with refused("NotImplemented"):
        put_rules(s3, bucket, {"Filter": {}, "Transitions": [{"StorageClass": "GLACIER"}]})
    s3.delete_bucket_lifecycle(Bucket=bucket)
    with refused("NoSuchLifecycleConfiguration"):
        s3.get_bucket_lifecycle_configuration(Bucket=bucket)


def test_the_master_acts_on_rules_tags_and_classes_given_over_s3(tmp_path):
    site = {"store.audit_period_s": 0.2, "service.parity": "2+1"}
    with gateway_cluster(tmp_path, site) as cluster, cluster.client() as native:
        s3, kept = (
            s3_client(cluster),
            [f"{kind}/{n}" for kind in ("cold", "warm") for n in range(8)],
        )
        s3.create_bucket(Bucket="bucket")
        for key in kept:
            kind = "GLACIER" if key.startswith("cold") else "STANDARD"
            s3.put_object(Bucket="bucket", Key=key, Body=bytes(200_000), StorageClass=kind)
        s3.put_object(Bucket="bucket", Key="tagged", Tagging="a=b")
        past = {"Date": datetime(2020, 1, 1, tzinfo=UTC)}
        put_rules(s3, "bucket", {"Filter": {"Tag": TAG}, "Expiration": past})
        eventually(lambda: keys(s3, "bucket") == kept)
        native.migrate()
        located = native.locate_many(f"bucket/{key}" for key in kept)
        assert {one.entry.name.split("/")[1] for one in located if one.rebuilders} == {"cold"}


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (DAYS, "MalformedXML"),
        (f"<Filter><prefix>a</prefix></Filter>{DAYS}", "MalformedXML"),
        (f"<Filter>a/</Filter>{DAYS}", "MalformedXML"),
        (f"<Filter><Prefix><a/>b</Prefix></Filter>{DAYS}", "MalformedXML"),
        (f"<Filter><Prefix>a</Prefix><Tag><Key>a</Key></Tag></Filter>{DAYS}", "MalformedXML"),
        (f"<Filter><And><Prefix>a</Prefix><Prefix/></And></Filter>{DAYS}", "MalformedXML"),
        (f"<Filter/><Prefix>a</Prefix>{DAYS}", "MalformedXML"),
        (f"<Filter><ObjectSizeLessThan>0</ObjectSizeLessThan></Filter>{DAYS}", "InvalidArgument"),
        ("<Filter/>", "InvalidRequest"),
        ("<Filter/><Expiration><Days>0</Days></Expiration>", "InvalidArgument"),
        ("<Filter/><Expiration><Date>2030-01-01T01:00:00Z</Date></Expiration>", "InvalidArgument"),
    ],
)
def test_a_rule_that_might_delete_more_than_was_meant_is_refused(body, code):
    with pytest.raises(S3Error) as caught:
        read_rule(documents.parse(f"<Rule><Status>Enabled</Status>{body}</Rule>".encode(), "Rule"))
    assert caught.value.code == code


TEXT = st.text("a <&é/", max_size=5)


@given(
    st.builds(
        Rule,
        id=st.just("id"),
        enabled=st.booleans(),
        prefix=TEXT,
        tags=st.dictionaries(TEXT.filter(bool), TEXT, max_size=3),
        larger_than_bytes=st.none() | st.integers(0, 5),
        smaller_than_bytes=st.none() | st.integers(6, 2**50),
        expire_days=st.none() | st.integers(1, 9),
        old_days=st.integers(1, 9),
        old_kept=st.integers(0, 100),
    )
)
def test_a_rule_survives_its_xml(rule):
    assert read_rule(documents.parse(documents.render("Rule", rule_fields(rule)), "Rule")) == rule
