import csv
import gzip
import math
from collections import Counter
from datetime import UTC, datetime

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tiger.errors import InputError
from tiger.tables import text
from tiger.tables.table import (
    ROW,
    Date,
    Fields,
    Integer,
    Number,
    Pattern,
    Text,
    Word,
    columns_in,
    read_batches,
    read_table,
    write_table,
)

FILES = [Text("name"), Integer("size_bytes"), Number("rate_per_s")]
HEADER = "name,size_bytes,rate_per_s\n"
CLEAN = HEADER + "café,1200,0.5\nb c,2000000,1500.25\n"
ROWS = [("café", 1200, 0.5), ("b c", 2_000_000, 1500.25)]
SEMICOLONS = CLEAN.replace(",", ";")


@pytest.fixture
def saved(tmp_path):
    def save(content, name="t.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.fixture(params=[7, text.BLOCK_BYTES], ids=["many blocks", "one block"])
def any_block_size(request, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", request.param)


SPELLINGS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "semicolons": SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "header in words": CLEAN.replace(HEADER, "Name ,Size Bytes,RATE per s\n"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n  \n,,\n"),
    "title": "Files on tape, by name\nexported 2024\n\n" + CLEAN,
    "separator line": "sep=;\n" + SEMICOLONS,
    "two files joined": CLEAN.replace("\nb c", f"\n\ufeff{HEADER}b c"),
    "a rule under the header": CLEAN.replace(HEADER, HEADER + "---,---,---\n"),
    "units in the header": "name,Size (kB),rate [1/h]\ncafé,1.2,1800\nb c,2000,5400900\n",
    "units in the names": "name,size_mb,rate_per_s\ncafé,0.0012,0.5\nb c,2,1500.25\n",
    "a row of units": "name,size,rate\n,kB,1/s\ncafé,1.2,0.5\nb c,2000,1500.25\n",
    "units in cells": HEADER + "café,1200 B,0.5/s\nb c,2MB,1500.25\n",
    "units and decimal commas": "name;size_bytes;rate_per_s\ncafé;1,2 kB;0,5\nb c;2 MB;1500,25\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "other columns": 'x,rate_per_s,name,size_bytes\n"1\n2",.5,café,1200\n,1500.25,b c,2000000\n',
    "exponents": HEADER + "café,1200.0,5e-1\nb c,2e6,1500.25\n",
    "thousands commas": HEADER + 'café,"1,200",0.5\nb c,"2,000,000","1,500.25"\n',
    "thousands points": "name;size_bytes;rate_per_s\ncafé;1.200;0,5\nb c;2.000.000;1.500,25\n",
    "quoted decimal commas": HEADER + 'café,1200,"0,5"\nb c,2000000,"1500,25"\n',
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_file_as_people_save_it_reads_as_the_clean_one(saved, spelling, any_block_size):
    assert read_table(saved(SPELLINGS[spelling]), FILES).rows() == ROWS


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("x,1,nan", "rate_per_s is not a number"),
        ("x,1,inf", "rate_per_s is not a number"),
        ("x,-1,1", "size_bytes is negative: '-1'"),
        ("x,1.5,1", "size_bytes is not a whole number: '1.5'"),
        ("x,1e30,1", "size_bytes is not a whole number"),
        ("x,4 W,1", "size_bytes is in no known unit of size: '4 W'"),
        ("x,4.0K,1", "size_bytes is in no known unit of size"),
        ("x,,1", "size_bytes is empty"),
        (",1,1", "name is empty"),
        ("x,1,200,1", "the line has extra fields"),
    ],
)
def test_a_bad_row_is_refused_with_its_place_or_counted(saved, row, message, any_block_size):
    path = saved(f"Title\n{CLEAN}\n{row}\n")
    with pytest.raises(InputError, match=rf"t\.csv: row 6: {message}"):
        read_table(path, FILES)
    skipped = Counter()
    assert read_table(path, FILES, skipped=skipped).rows() == ROWS
    assert skipped == {message.partition(":")[0]: 1}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (HEADER, "has no rows"),
        ("name,size\na,1\n", "has no column size_bytes, rate_per_s; its header has 'name', 'size'"),
        ("name,name,size_bytes,rate_per_s\n", "has 2 columns named 'name'"),
        ("name,size_bytes (blocks),rate_per_s\n", "its column .* no known unit of size"),
        (CLEAN + "Total,2001200,1500.75\n", "row 4 is the total of the others"),
        (HEADER + 'a,"1,200 kB",1\n', "row 2: size_bytes may mark thousands"),
        (CLEAN.encode("cp1252"), "line 2 is not UTF-8"),
        (CLEAN.encode("utf-16"), "is not UTF-8"),
        ("name;size_bytes;rate_per_s\na;1;1.234\n", "row 2: rate_per_s may mark thousands"),
        ("name\tsize_bytes\trate_per_s\na\t1\t1,234\n", "row 2: rate_per_s may mark thousands"),
        pytest.param("x" * 2_000_000, "has a line of more than", id="endless line"),
    ],
)
def test_a_bad_file_names_the_cause(saved, content, message):
    with pytest.raises(InputError, match=rf"t\.csv: {message}"):
        read_table(saved(content), FILES)


def test_a_cut_archive_is_refused(saved):
    with pytest.raises(InputError, match="cut short"):
        read_table(saved(gzip.compress(CLEAN.encode())[:-12], "t.csv.gz"), FILES)


def test_names_that_trouble_a_parser_are_kept(saved):
    path = saved(HEADER + 'x^y,1,1\n3.5" disk,2,2\n007,3,3\n')
    assert read_table(path, FILES)["name"].to_list() == ["x^y", '3.5" disk', "007"]


def test_optional_nullable_and_renamed_columns(saved):
    columns = [
        Word("op", {"read": 0, "write": 1}, at="Kind"),
        Number("inlet_c", aliases=("inlet",), minimum=-math.inf, nullable=True, missing=("N/A",)),
        Number("absent", required=False),
    ]
    table = read_table(saved("kind,Inlet\n READ ,-3\nWrite,N/A\nread,\n"), columns)
    assert table.rows() == [(0, -3.0), (1, None), (0, None)]


@pytest.mark.parametrize(
    "spelling",
    [
        "2024-03-14 10:30:00",
        "2024-03-14T10:30:00Z",
        "2024-03-14T12:30:00.000+02:00",
        "2024-03-14 06:30:00 -0400",
        "2024/3/14 10:30",
        "14.03.2024 10:30",
        "14/03/2024 10:30:00",
        "3/14/2024 10:30 AM",
        "14 Mar 2024 10:30",
        "March 14, 2024 10:30",
        "14/Mar/2024:06:30:00 -0400",
        "45365.4375",
        "1710412200",
        "1710412200000",
        "20240314T103000",
        "20240314T103000Z",
        "20240314T123000.000+0200",
        "20240314T1030",
        "20240314:1030",
        "20240314103000",
        "202403141030",
        "2024-03-14 10:30:00,000",
        "3/14/2024, 10:30:00 AM",
    ],
)
def test_date_spellings(saved, spelling):
    table = read_table(saved(f'when,n\n"{spelling}",1\n'), [Date("when")])
    assert table.item() == datetime(2024, 3, 14, 10, 30, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    "content",
    [
        "Date,Time\n2024-03-02,00:00\n",
        "Date (MM/DD/YYYY),Time (HH:MM)\n03/01/2024,24:00\n",
        "Time;Date (dd/mm/yyyy)\n0:00:00;02/03/2024\n",
        "date,time\n2020-01-01,2024-03-02 00:00\n",
        "Year,Month,Day,Hour\n2024,3,2,0\n",
        "date,n\n20240302,1\n",
        "time,n\n2024030200,1\n",
    ],
)
def test_dates_in_parts_or_as_bare_digits(saved, content):
    table = read_table(saved(content), [Date("time", aliases=("date",))])
    assert table.item() == datetime(2024, 3, 2, tzinfo=UTC).timestamp()


def test_a_first_row_of_short_words_is_no_row_of_units(saved):
    assert read_table(saved("job,kind\ns,min\n"), [Text("job"), Text("kind")]).rows() == [
        ("s", "min")
    ]


def test_temperatures_and_their_rises_convert_differently(saved):
    columns = [Number("inlet_c"), Number("rise_c"), Number("outlet_c")]
    table = read_table(saved("inlet_f,rise (°F),outlet_c\n68,9,303.15 K\n"), columns)
    assert table.row(0) == pytest.approx((20, 5, 30))


def test_a_column_of_any_unit_keeps_to_one_quantity(saved):
    load = [Number("load", any_unit=True)]
    assert read_table(saved("load\n781 W\n1.21 kW\n"), load)["load"].to_list() == [781, 1_210]
    assert read_table(saved("load\n900 rpm\n"), load).item() == 900
    with pytest.raises(InputError, match="row 4: load is in no known unit"):
        read_table(saved("load\n950\n970\n1.3 K\n"), load)


@pytest.mark.parametrize(
    ("content", "mapping"),
    [
        ("Key,Len,rate_per_s\na,2,0.5\n", {"name": "key", "size_kb": "Len"}),
        ("Key,Len (kB),rate_per_s\na,2,0.5\n", {"name": "Key", "size_bytes": "Len"}),
        ("My files\n0.5;a;2000\n", {"name": "2", "size_bytes": "3", "rate_per_s": "1"}),
    ],
)
def test_a_mapping_names_headings_units_or_positions(saved, content, mapping):
    table = read_table(saved(content), FILES, mapping=mapping)
    assert table.select("name", "size_bytes", "rate_per_s").rows() == [("a", 2_000, 0.5)]


@pytest.mark.parametrize("separator", ",;\t|")
def test_quotes_in_a_file_that_never_quotes_are_text(saved, separator, any_block_size):
    names = ['"Untitled draft', "b", 'single 7"', '"Blue" live', '"']
    lines = [HEADER, *(f"{name},1,0.5\n" for name in names)]
    table = read_table(saved("".join(lines).replace(",", separator)), FILES)
    assert table["name"].to_list() == names


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    names=st.lists(st.text('ab" \t|,\n', min_size=1).filter(str.strip), min_size=1, max_size=6),
    separator=st.sampled_from(",\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_the_csv_module_quotes_reads_back(tmp_path_factory, names, separator, quoting):
    with (path := tmp_path_factory.getbasetemp() / "quoted.csv").open("w", newline="") as file:
        rows = [HEADER.strip().split(","), *([name, 1, 0.5] for name in names)]
        csv.writer(file, delimiter=separator, quoting=quoting).writerows(rows)
    assert read_table(path, FILES)["name"].to_list() == names


def test_day_and_month_are_never_guessed(saved, any_block_size):
    with pytest.raises(InputError, match="row 2: when may have the day or the month first"):
        read_table(saved("when,n\n01/02/2024,1\n"), [Date("when")])
    seconds = read_table(saved("when,n\n31/01/2024,1\n01/02/2024,1\n"), [Date("when")])["when"]
    assert seconds[1] - seconds[0] == 86_400


def test_headerless_layouts(saved, any_block_size):
    columns = [Integer("id"), Text("tag", at=2)]
    blanks = read_table(
        saved("; note\n  1  x\ta\n\n2 y b z\n"), columns, Fields(" ", ";"), numbered=True
    )
    assert blanks.rows() == [(2, 1, "a"), (4, 2, "b")]
    assert blanks.columns[0] == ROW
    bars = read_table(saved('top\n1|x|"a\n#\n2|y|b|z\n'), columns, Fields(",|", "#", skip_lines=1))
    assert bars.rows() == [(1, '"a'), (2, "b")]
    skipped = Counter()
    layout = Pattern(r"^(?P<id>\d+)=(?P<tag>\w+)")
    assert read_table(saved("1=a\n?\n"), columns, layout, skipped=skipped).rows() == [(1, "a")]
    assert skipped == {"the line does not fit the format": 1}


def test_headings_are_found_under_a_title(saved):
    columns = [Text("room"), Date("time"), Number("inlet_c"), Number("load")]
    path = saved("Room 4\ntime;inlet (°F);load\n1;2;3\n")
    assert columns_in(path, columns) == {"time", "inlet_c", "load"}


def test_batches_are_bounded(saved, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 1_000)
    lengths = [len(batch) for batch in read_batches(saved(HEADER + "name,10,1\n" * 1_000), FILES)]
    assert sum(lengths) == 1_000
    assert max(lengths) <= 101


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    names=st.lists(st.text("ab,;\"' \t\n=+-@é1", min_size=1), min_size=1, max_size=8),
    rate=st.floats(0, 1e300),
    suffix=st.sampled_from([".csv", ".csv.gz", ".csv.xz", ".csv.zst", ".parquet"]),
)
def test_what_we_write_reads_back(tmp_path_factory, names, rate, suffix):
    path = tmp_path_factory.getbasetemp() / f"round{suffix}"
    table = pl.DataFrame({"name": names, "size_bytes": 2**62 + 1, "rate_per_s": rate})
    write_table(path, table)
    assert read_table(path, FILES).rows() == table.rows()


def test_a_spreadsheet_runs_no_name(tmp_path):
    write_table(tmp_path / "t.csv", {"name": ["=1+1", "@x", "-a", "a-b"], "n": [-1, 2, 3, 4]})
    assert (tmp_path / "t.csv").read_text() == "name,n\n'=1+1,-1\n'@x,2\n'-a,3\na-b,4\n"


def test_a_failed_write_keeps_the_old_file(saved):
    def frames():
        yield pl.DataFrame({"a": [1]})
        raise InputError("bad input")

    path = saved("old")
    with pytest.raises(InputError):
        write_table(path, frames())
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_a_heading_stays_text_in_a_spreadsheet(tmp_path):
    write_table(path := tmp_path / "series.csv", {"=1+1": [2.5]})
    assert path.read_text() == "'=1+1\n2.5\n"
    assert read_table(path, [Number("=1+1")]).rows() == [(2.5,)]


def test_a_private_table_stays_private_when_written_again(tmp_path):
    (path := tmp_path / "plan.csv").touch(0o600)
    write_table(path, {"name": ["a"]})
    assert path.stat().st_mode & 0o777 == 0o600
