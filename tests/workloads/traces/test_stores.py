"""The logs of object stores, and other tools' listings."""

import gzip
import json
import os
import random
import subprocess
from datetime import UTC, datetime
from urllib.parse import quote, quote_plus, unquote

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import program
from tiger.errors import InputError
from workloads import read_trace
from workloads.traces.listings import unquoted

ODD = '2024/a b+c%é&"q".jpg'
START = datetime(2026, 3, 1, tzinfo=UTC)
# Method, key, query, MinIO's and RGW's names for it, status, and bytes in and out.
STORY = [
    ("GET", ODD, "", "GetObject", "get_obj", 200, 0, 1000),
    ("PUT", "big", "uploadId=u&partNumber=1", "PutObjectPart", "put_obj", 200, 500, 0),
    ("PUT", "big", "uploadId=u&partNumber=1", "PutObjectPart", "put_obj", 200, 500, 0),
    ("PUT", "big", "uploadId=u&partNumber=2", "PutObjectPart", "put_obj", 200, 70, 0),
    ("POST", "big", "uploadId=u", "CompleteMultipartUpload", "complete_multipart", 200, 9, 9),
    ("GET", "big", "X-Amz-Expires=60&versionId=1", "GetObject", "get_obj", 206, 0, 100),
    ("HEAD", "big", "", "HeadObject", "get_obj", 200, 0, 0),
    ("GET", "big", "tagging", "GetObjectTagging", "get_obj_tags", 200, 0, 75),
    ("GET", "", "list-type=2", "ListObjectsV2", "list_bucket", 200, 0, 900),
    ("GET", "none", "", "GetObject", "get_obj", 404, 0, 300),
    ("DELETE", "big", "uploadId=v", "AbortMultipartUpload", "abort_multipart", 204, 0, 0),
    ("PUT", "x", "", "PutObject", "put_obj", 200, 5, 0),
    ("DELETE", "x", "", "DeleteObject", "delete_obj", 204, 0, 0),
]
EXPECTED = [
    (0, "read", f"photos/{ODD}", 1000),
    (4, "write", "photos/big", 570),
    (5, "read", "photos/big", 100),
    (11, "write", "photos/x", 5),
    (12, "delete", "photos/x", 0),
]
FILES = {ODD: 1000, "2024/never read": 2048, "top": 0}


def minio(second, method, key, query, name, _, status, rx, tx):
    api = {"name": name, "bucket": "photos", "object": key, "statusCode": status}
    asked = dict(pair.partition("=")[::2] for pair in query.split("&"))
    entry = {"version": "1", "time": f"2026-03-01T00:00:{second:02}.000000001Z"}
    return entry | {"api": api | {"rx": rx, "tx": tx}, "requestQuery": asked}


def rgw(second, method, key, query, _, name, status, rx, tx):
    uri = f"{method} /photos/{quote(key)}{f'?{query}' * 2 * bool(query)} HTTP/1.1"
    entry = {"bucket": "photos", "time": f"2026-03-01T00:00:{second:02}.000000Z"}
    entry |= {"operation": name, "uri": uri, "http_status": str(status)}
    return entry | {"bytes_sent": tx, "bytes_received": rx, "object_size": rx}


def beast(second, method, key, query, _, __, status, rx, tx):
    return (
        "2026-03-01T09:00:00.000+0000 7fb6  1 ====== req done ======\n"
        f"2026-03-01T09:00:00.000+0000 7fb6  1 beast: 0x7f: ::1 - u [01/Mar/2026:01:00:{second:02}"
        f'.000 +0100] "{method} /photos/{quote(key)}{f"?{query}" * bool(query)} HTTP/1.1" {status} '
        f'{rx + tx} - "agent" - latency=0.004s'
    )


def entries(write):
    return [write(second, *request) for second, request in enumerate(STORY)]


LOGS = {
    "minio.json": "\n".join(map(json.dumps, entries(minio))),
    "minio-backwards.log": "\n".join(map(json.dumps, entries(minio)[::-1])) + '\n{"cut": ',
    "minio-jq.json": "\n".join(json.dumps(entry, indent=2) for entry in entries(minio)),
    "ops.log": "\r\n".join(map(json.dumps, entries(rgw))),
    "ops-socket.log": "[" + ",\n".join(map(json.dumps, entries(rgw))) + ",\n",
    "ops-by-host.log": "\n".join(map(json.dumps, entries(rgw))).replace(" /photos/", " /"),
    "ops-shown.json": json.dumps({"bucket": "photos", "log_entries": entries(rgw)}, indent=4),
    "beast.log": "\n".join(entries(beast)),
}


def requests(trace):
    return [(round(time_s, 3), *rest) for time_s, *rest in pl.concat(trace.frames()).rows()]


@pytest.mark.parametrize("name", LOGS)
def test_each_log_tells_the_same_story(tmp_path, name):
    (tmp_path / name).write_text(LOGS[name])
    trace = read_trace(tmp_path / name)
    assert requests(trace) == EXPECTED
    assert trace.skipped["the reply holds no file"] == 1


def test_minio_gives_whole_sizes_bulk_deletes_and_expiries(tmp_path):
    part, chunked, bulk, expiry = (minio(at, *STORY[n]) for at, n in enumerate([5, 11, 12, 12]))
    part["responseHeader"] = {"Content-Range": "bytes 0-99/570"}
    chunked["requestHeader"] = {"X-Amz-Decoded-Content-Length": "3"}
    bulk["api"] |= {"name": "DeleteMultipleObjects", "objects": [{"objectName": "y"}]}
    expiry["api"] = {"name": "ILMExpiry", "bucket": "photos", "object": "z"}
    (tmp_path / "log").write_text("\n".join(map(json.dumps, [part, chunked, bulk, expiry])))
    trace = read_trace(tmp_path / "log")
    assert [row[1:3] for row in requests(trace)[2:]] == [("delete", f"photos/{k}") for k in "yz"]
    assert trace.size_bytes[:2].tolist() == [570, 3]


@pytest.mark.parametrize("name", LOGS)
def test_damage_is_skipped_or_explained(tmp_path, name):
    rng = random.Random(name)
    for _ in range(30):
        data = bytearray(LOGS[name].encode())
        for _ in range(5):
            at = rng.randrange(len(data))
            data[at : at + rng.randrange(3)] = rng.choice(
                [b"", b'"', b"9" * 25, b"\xff", b"\n", b"-"]
            )
        (tmp_path / name).write_bytes(data)
        try:
            assert read_trace(tmp_path / name).size_bytes.min() >= 0
        except InputError as error:
            assert name in str(error)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "log").write_text(LOGS["minio.json"])
    for name, size_bytes in FILES.items():
        path = tmp_path / "store/photos" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(size_bytes))
        os.utime(path, (0, START.timestamp() - 60))
    return tmp_path


def assert_listed(folder, listing, log="log", dated=True):
    trace = read_trace(folder / log, folder / listing)
    listed = dict(list(zip(trace.names, trace.size_bytes, strict=True))[: trace.listed_files])
    start = "/" * (log == "web") + "photos/"
    assert listed == {start + name: size for name, size in FILES.items()}
    assert trace.existing.sum() == len(FILES)
    assert not dated or trace.modified_s == pytest.approx(-60)


@pytest.mark.parametrize(
    "command",
    [
        r"find store -type f -printf '%s %T@ %p\n'",
        r"find $PWD/store -type f -printf '%p\t%s\t%T+\n'",
        r"cd store/photos; find . -type f -printf '%T@ %s %P\n'",
        r"cd store/photos; find . -type f -printf '%s\t%p\n'",
        r"find store -type f -printf '%p %s %Ts\n'",
        "find store -exec stat -c '%s %Y %n' {} +",
        "du -ab store",
        "rclone --config '' lsjson -R store/photos",
        "rclone --config '' lsjson -R --files-only .  --include 'store/**'",
    ],
)
def test_real_tools_list_the_files_of_the_log_from_any_folder(folder, command):
    program("rclone")
    options = {"cwd": folder, "env": os.environ | {"TZ": "UTC"}}
    (folder / "list").write_bytes(subprocess.check_output(command, shell=True, **options))
    assert_listed(folder, "list", dated="%s\\t%p" not in command and "du" not in command)


@pytest.mark.parametrize("sizes", [["1000", "2048", "0"], ["1000 Bytes", "2.0 KiB", "0 Bytes"]])
def test_aws_s3_ls_beside_logs_that_quote_their_names(folder, sizes):
    rows = [*zip(sizes, FILES, strict=True), ("0", "2024/")]
    lines = [f"2026-02-28 23:59:00 {size:>10} {name}\n" for size, name in rows]
    (folder / "list").write_text("".join(lines) + "\nTotal Objects: 4\n   Total Size: 3048\n")
    assert_listed(folder, "list")
    stamp, key = "[01/Mar/2026:00:00:00 +0000]", quote(ODD)
    (folder / "web").write_text(f'h - - {stamp} "GET /photos/{key} HTTP/1.1" 200 1000\n')
    request = f'REST.GET.OBJECT {quote(key)} "GET /{key} HTTP/1.1" 200 - 1000 1000 5 4'
    (folder / "s3").write_text(f"owner photos {stamp} 192.0.2.3 - ID {request}\n")
    for log in ("web", "s3"):
        assert_listed(folder, "list", log)


def test_s3_inventory_as_csv_parquet_and_a_manifest(folder):
    date = "2026-02-28T23:59:00.000Z"
    rows = [
        f'"photos","{quote_plus(key)}","{size}","{date}","tag"\n' for key, size in FILES.items()
    ]
    for name in ("data", "day"):
        (folder / name).mkdir()
    for name, some in (("a", rows[:1]), ("b", rows[1:]), ("all", rows)):
        (folder / f"data/{name}.csv.gz").write_bytes(gzip.compress("".join(some).encode()))
    assert_listed(folder, "data/all.csv.gz")
    (folder / "saved.csv").write_text("".join(rows).replace('"', "").replace(",", ";"))
    assert_listed(folder, "saved.csv")
    (folder / "spaced.csv").write_text("".join(rows).replace("8T2", "8 2"))
    assert_listed(folder, "spaced.csv")
    manifest = {"fileFormat": "CSV", "fileSchema": "Bucket, Key, Size, LastModifiedDate, ETag"}
    manifest["files"] = [{"key": f"prefix/photos/daily/data/{name}.csv.gz"} for name in "ab"]
    (folder / "day/manifest.json").write_text(json.dumps(manifest, indent=2))
    assert_listed(folder, "day/manifest.json")
    columns = {"bucket": "photos", "key": [*FILES], "size": [*FILES.values()]}
    columns["last_modified_date"] = datetime.fromisoformat(date)
    pl.DataFrame(columns).write_parquet(folder / "list.parquet")
    assert_listed(folder, "list.parquet")

    versions = ['"2","true","true",""', '"1","false","false","7"']
    (folder / "versions").write_text("".join(f'"photos","k",{v},"{date}"\n' for v in versions))
    trace = read_trace(folder / "log", folder / "versions")
    assert (trace.listed_files, trace.names[0], trace.size_bytes[0]) == (
        1,
        "photos/k?versionId=1",
        7,
    )


@pytest.mark.parametrize(
    ("listing", "message"),
    [
        ("                           PRE 2024/\n", "with --recursive"),
        ('[\n{"Path":"2024","Size":-1,"IsDir":true}\n]', "lsjson -R"),
        ('[\n{"Path":"a","Size":1},\n{"Path":"b","Si', "line 3 is not a whole record"),
        ("5 1700000000.5 a\nfind: 'b': Permission denied\n", "line 2 is not like the first"),
        ("a,1000,0.5\nb,2000,0.25\n", "has no column name"),
        ('{"fileFormat":"ORC","fileSchema":"size","files":[]}', "CSV or Parquet"),
        ('{"fileFormat":"CSV","fileSchema":"Size","files":[{"key":"x/y.gz"}]}', "y.gz is not"),
    ],
)
def test_a_listing_that_would_mislead_is_refused(folder, listing, message):
    (folder / "list").write_text(listing)
    with pytest.raises(InputError, match=message):
        read_trace(folder / "log", folder / "list")


@given(st.lists(st.text("%25aAcC3 9é", max_size=12), min_size=1))
def test_names_are_unquoted_as_urllib_does(names):
    assert unquoted(pl.Series(names)).to_list() == [unquote(name) for name in names]


def test_a_first_size_that_could_be_a_time_is_still_a_size(folder):
    (folder / "list").write_text("take 2 1700000000\ntake 3 5\ntake 4 6\n")
    trace = read_trace(folder / "log", folder / "list")
    assert (trace.names[0], trace.size_bytes[0]) == ("take 2", 1_700_000_000)
