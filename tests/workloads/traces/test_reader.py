import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import shared
from tiger.errors import InputError
from tiger.tables import text
from tiger.tables.table import write_table
from workloads.traces import trace as trace_module
from workloads.traces.reader import read_trace
from workloads.traces.trace import DELETE, READ, WRITE, Trace

HEADER = "time_s,op,name,size_bytes\n"


@pytest.fixture
def read(tmp_path):
    def read(content, listed=None, **options):
        (tmp_path / "t").write_text(content)
        (tmp_path / "files.csv").write_text(f"name,size_bytes\n{listed}")
        return read_trace(tmp_path / "t", listed and tmp_path / "files.csv", **options)

    return read


def rows(trace):
    return [(round(t, 6), *rest) for frame in trace.frames() for t, *rest in frame.rows()]


def at_start(trace):
    return dict(trace.files_table().select("name", "size_bytes").rows())


def test_files_that_exist_at_the_start_are_known_up_front(read):
    trace = read(
        HEADER + "1,read,old,5\n2,write,new,7\n3,read,new,7\n4,read,old,9\n5,write,old,99\n"
        "6,read,old,99\n7,delete,gone,\n8,read,listed,1\n",
        listed="idle,3\nlisted,4\n",
    )
    assert at_start(trace) == {"idle": 3, "listed": 4, "old": 9, "gone": 0}
    assert trace.names.to_list() == ["idle", "listed", "old", "new", "gone"]
    assert (trace.op_counts, trace.start_s, trace.end_s) == ((5, 2, 1), 1, 8)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.lists(
        st.tuples(
            st.integers(0, 9),
            st.sampled_from(["read", "write", "delete"]),
            st.sampled_from("abcd"),
            st.integers(0, 99),
        ),
        min_size=1,
        max_size=20,
    )
)
def test_any_order_in_any_blocks_reads_as_a_plain_loop_would(tmp_path_factory, requests):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text(HEADER + "".join(",".join(map(str, row)) + "\n" for row in requests))
    ordered = sorted(requests, key=lambda row: row[0])
    expected, changed = {}, set()
    for _, op, name, size in ordered:
        if name not in changed and (op == "read" or (op == "delete" and name not in expected)):
            expected[name] = max(size, expected.get(name, 0))
        if op != "read":
            changed.add(name)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "BLOCK_BYTES", 40)
        patch.setattr(trace_module, "BATCH_REQUESTS", 3)
        trace = read_trace(path)
    assert rows(trace) == rows(trace) == ordered
    assert at_start(trace) == expected


@pytest.mark.parametrize(
    "times", [("1700000000", "1700000060"), ("2024-01-01", "2024-01-01 00:01")]
)
def test_clock_times_count_from_the_first_request(read, times):
    trace = read(HEADER + "".join(f"{time},read,a,1\n" for time in times))
    assert (trace.start_s, trace.end_s) == (0, 60)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("-1,read,a,1", "time_s is negative"),
        ("nan,read,a,1", "time_s is not a number"),
        ("1,stat,a,1", "op is not one of read, write, delete"),
        ("1,read,a,", "size_bytes is empty"),
    ],
)
def test_a_bad_row_is_refused_unless_skipping_is_asked_for(read, row, message):
    content = f"{HEADER}0,read,a,1\n{row}\n"
    with pytest.raises(InputError, match=f"row 3: {message}"):
        read(content)
    trace = read(content, skip_bad=True)
    assert (trace.requests, sum(trace.skipped.values())) == (1, 1)


def test_other_bad_input(read):
    with pytest.raises(InputError, match=r"files\.csv: row 4: 'a' is listed twice"):
        read(HEADER + "0,read,a,1\n", listed="a,1\nb,1\na,2\n")
    with pytest.raises(InputError, match=r"no known trace format.*--column"):
        read("when,key\n1,a\n")
    with pytest.raises(InputError, match="has no rows with a request; in 1, the request is not"):
        read("1 REST.HEAD.OBJECT a 5\n")
    with pytest.raises(InputError, match="spans more than 100 years"):
        read(HEADER + "0,read,a,1\n1700000000000,read,a,1\n")
    with pytest.raises(InputError, match="an extent has from"):
        read(SAMPLES["msr"][0], extent_bytes=2**80)
    with pytest.raises(InputError, match="has no column 2, 99999999"):
        read("1,a,3\n", columns={"time_s": "1", "name": "2", "size_bytes": "99999999"})
    with pytest.raises(InputError, match="unknown column 'size'; did you mean 'size_bytes'"):
        read("a\n1\n", columns={"size": "a"})


def test_any_table_through_a_mapping(read):
    columns = {"time_s": "When", "op": "Verb", "name": "Key", "size_bytes": "Length"}
    content = "Key;Verb;When;Length\nb;PUT;3500;2\na;HEAD;2000;1\na;GET;1000;1\n"
    trace = read(content, columns=columns, time_unit_s=1e-3)
    assert rows(trace) == [(0, "read", "a", 1), (2.5, "write", "b", 2)]
    assert sum(trace.skipped.values()) == 1
    columns = {"time_s": "2", "offset_bytes": "1", "size_bytes": "3"}
    assert rows(read("2048 7 512\n", columns=columns, extent_bytes=1024)) == [
        (0, "read", "disk/2", 512)
    ]


S3_LINE = (
    "owner shelf [06/Feb/2019:00:00:{} +0000] 192.0.2.3 user 3E57 {} a%20b.txt {} {} - {} {} 7 6"
    ' "-" "aws-cli/2" -\n'
)
SAMPLES = {
    "msr": (
        "128166372000000000,web,2,Read,131072,512,90\n128166372025000000,web,2,Write,65535,4096,9\n",
        [(0, "read", "web_2/2", 512), (2.5, "write", "web_2/0", 65536)],
    ),
    "systor": (
        "Timestamp,Response,IOType,LUN,Offset,Size\n9.5,,W,1,0,131072\n9.25,0.1,R,0,65536,512\n",
        [(0, "read", "lun0/1", 512), (0.25, "write", "lun1/0", 131072)],
    ),
    "cloudphysics": (
        "version,time,op,size,lbn\n1,5000000000000,28,512,128\n1,5000001500000,2a,512,0\n",
        [(0, "read", "disk/1", 512), (1.5, "write", "disk/0", 65536)],
    ),
    "blkparse": (
        "  8,0 1 1 0.500000000 7 Q RA 128 + 8 [x]\n  8,0 1 2 0.600000000 7 D RA 128 + 8 [x]\n"
        "  8,0 1 3 0.700000000 7 Q DS 0 + 8 [x]\n  8,0 1 4 1.500000000 7 Q FWS 0 + 256 [x]\n"
        "  8,0 1 5 1.600000000 7 Q FWS [x]\nTotal (8,0):\n",
        [(0, "read", "8_0/1", 4096), (1, "write", "8_0/0", 131072)],
    ),
    "ibm": (
        "1000 REST.GET.OBJECT a 900 10 19\n1500 REST.PUT.OBJECT b 5\n2000 REST.DELETE.OBJECT a\n",
        [(0, "read", "a", 10), (0.5, "write", "b", 5), (1, "delete", "a", 0)],
    ),
    "swim": (
        "job0\t1\t1\t50\t0\t20\tin1\t\t\njob1\t4\t3\t30\t9\t0\n",
        [(0, "read", "in1", 50), (0, "write", "job0/output", 20), (3, "read", "job1/input", 30)],
    ),
    "clf": (
        'h - - [01/Aug/1995:00:00:01 -0400] "GET /a?x=1 HTTP/1.0" 200 18\n'
        'h - - [01/Aug/1995:00:00:02 -0400] "GET /a HTTP/1.0" 304 -\nh - - [01/Au\n'
        'h - u [01/Aug/1995:04:00:03 +0000] "GET /b HTTP/1.1" 206 5 "-" "curl/8"\n',
        [(0, "read", "/a", 18), (2, "read", "/b", 5)],
    ),
    "s3": (
        S3_LINE.format(10, "REST.GET.OBJECT", '"GET /a HTTP/1.1"', 206, 100, 900)
        + S3_LINE.format(11, "REST.GET.OBJECT", '"GET /a HTTP/1.1"', 404, 243, "-")
        + S3_LINE.format(12, "REST.PUT.OBJECT", '"PUT /a HTTP/1.1"', 200, "-", 700)
        + S3_LINE.format(13, "REST.GET.ACL", '"GET /a?acl HTTP/1.1"', 200, 50, "-")
        + S3_LINE.format(14, "BATCH.DELETE.OBJECT", "-", 204, "-", "-"),
        [
            (0, "read", "shelf/a%20b.txt", 100),
            (2, "write", "shelf/a%20b.txt", 700),
            (4, "delete", "shelf/a%20b.txt", 0),
        ],
    ),
}


@pytest.mark.parametrize("format", SAMPLES)
@pytest.mark.parametrize("windows", [False, True])
def test_each_format_is_recognised_and_read(read, format, windows):
    content, expected = SAMPLES[format]
    trace = read("\ufeff" + content.replace("\n", "\r\n\r\n") if windows else content)
    assert (trace.format, rows(trace)) == (format, expected)


@pytest.mark.parametrize(
    ("before", "request_line", "name"),
    [
        ("a.example:443 192.0.2.1 - -", "/f HTTP/1.1", "a.example/f"),
        ("A.example:80 192.0.2.1 - ann", "/f?q=1 HTTP/1.1", "a.example/f"),
        ("b.example 2001:db8::1 - -", "/f HTTP/2.0", "b.example/f"),
        ("198.51.100.7, 192.0.2.1 - -", "/f HTTP/1.1", "/f"),
        ("client.example - Ann Lee", "/f HTTP/1.1", "/f"),
        ("May  4 08:00:00 web nginx: 192.0.2.1 - -", "/f HTTP/1.1", "/f"),
        ("192.0.2.1 - -", r"/a \"b\" HTTP/1.0", r"/a \"b\""),
    ],
)
def test_web_logs_name_a_file_by_any_virtual_host_and_its_path(read, before, request_line, name):
    line = f'{before} [04/May/2025:08:00:00 +0000] "GET {request_line}" 200 50 "-" "curl [en]"\n'
    assert rows(read(line)) == [(0, "read", name, 50)]


def test_a_virtual_host_may_stand_before_the_request(read):
    line = '192.0.2.1 - - [2025-05-04T08:00:00+00:00] "a.example" "GET /f HTTP/1.1" 200 50\n'
    assert rows(read(line)) == [(0, "read", "a.example/f", 50)]


def test_s3_lines_with_quotes_in_the_uri_or_doubled_spaces(read):
    quoted = S3_LINE.format(10, "REST.GET.OBJECT", '"GET /a?name="a b"&x=1 HTTP/1.1"', 200, 20, 20)
    spaced = S3_LINE.format(11, "REST.GET.OBJECT", '"GET /a HTTP/1.1"', 200, 300, 300)
    trace = read(quoted + spaced.replace(" ", "  ").replace("  +", " +"))
    assert ([row[3] for row in rows(trace)], trace.skipped) == ([20, 300], {})


def test_a_w3c_log_through_a_mapping(read):
    content = (
        "#Version: 1.0\n#Fields: date time cs-method cs-uri-stem sc-bytes time-taken\n"
        "2025-05-04 23:59:59 GET /a 70 3\n2025-05-05 00:00:01 GET /b 80 4\n"
    )
    columns = {"time_s": "time", "name": "cs-uri-stem", "size_bytes": "sc-bytes"}
    assert rows(read(content, columns=columns)) == [(0, "read", "/a", 70), (2, "read", "/b", 80)]


def test_a_time_unit_is_applied_once_and_never_guessed(read):
    content = "time_ms,op,name,size_bytes\n1700000000000,read,a,1\n1700000002000,read,a,1\n"
    assert read(content).span_s == 2
    assert read(content, columns={"time_s": "time_ms"}, time_unit_s=1e-3).span_s == 2
    with pytest.raises(InputError, match="may count seconds or a smaller unit"):
        read(content.replace("time_ms", "time_s"))
    with pytest.raises(InputError, match="may count seconds or spreadsheet days"):
        read(HEADER + "45365.4375,read,a,1\n45365.4376157407,read,a,1\n")
    assert read(HEADER + "45365.123456,read,a,1\n45366.5,read,a,1\n").end_s == 45_366.5


def test_a_file_that_is_read_in_part_keeps_its_whole_size(read):
    assert at_start(read(SAMPLES["ibm"][0])) == {"a": 900}
    assert at_start(read(SAMPLES["msr"][0])) == {"web_2/2": 65536}


@pytest.mark.parametrize(
    ("name", "op_counts", "span_s", "skipped"),
    [
        ("rsrch_1.csv.gz", (42, 13_738, 0), 576_557.6, 0),
        ("wdev_1.csv", (0, 1_055, 0), 595_003.2, 0),
        ("hm_0-slice.csv.gz", (5_820, 1_196, 0), 148.4, 0),
        ("FB-2010_samples_24_times_1hr_withInputPaths_0.tsv.gz", (24_408, 24_255, 0), 86_406, 199),
        ("IBMObjectStoreTrace000Part0-head.txt.gz", (2_322, 357, 4), 3_251.3, 7_317),
        ("cloudPhysicsIO.csv.gz", (46_974, 66_898, 0), 7_200, 0),
        ("systor17-sample.csv.gz", (826, 173, 0), 2.4, 0),
        ("blkparse-output.txt", (161, 512, 0), 0.4, 82),
        ("nasa-1995-head.log", (1_680, 0, 0), 4_343, 89 + 161),
    ],
)
def test_public_traces(tmp_path, name, op_counts, span_s, skipped):
    trace = read_trace(shared(f"data/traces/{name}"))
    assert (trace.op_counts, round(trace.span_s, 1)) == (op_counts, span_s)
    assert sum(trace.skipped.values()) == skipped
    write_table(tmp_path / "own.parquet", trace.frames())
    assert rows(read_trace(tmp_path / "own.parquet")) == rows(trace)


def test_a_trace_from_arrays():
    trace = Trace.from_arrays([3, 1, 2], [READ, WRITE, DELETE], [1, 1, 2], 5, file_size_bytes=[8])
    assert rows(trace) == [(1, "write", "f1", 5), (2, "delete", "f2", 5), (3, "read", "f1", 5)]
    assert at_start(trace) == {"f0": 8, "f2": 5}
    assert rows(trace.scaled(time=2, size=0.01))[0] == (2, "write", "f1", 1)
    with pytest.raises(InputError, match="request 1: time_s cannot be nan"):
        Trace.from_arrays([0, np.nan], READ, 0, 1)
    with pytest.raises(InputError, match="differ in length"):
        Trace.from_arrays([0, 1], READ, [0, 1, 2], 1)
