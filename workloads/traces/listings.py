"""Other tools' lists of files, as FILES tables whose names are those of a log."""

import re
from collections.abc import Callable
from pathlib import Path
from urllib.parse import unquote

import polars as pl
from msgspec import Struct

from tiger.errors import InputError
from tiger.tables import text
from tiger.tables.dates import Date
from tiger.tables.dialect import Dialect
from tiger.tables.table import ROW, Fields, Integer, Text, columns_in, read_table
from workloads.traces.records import opening, read_records

_SIZE = r"(?P<size>\d{1,18})"
_TIME = r"(?P<time>-?\d+\.\d{10}|\d{9,10}(?:\.\d+)?|\d{4}-\d\d-\d\d[+ T]\d\d:\d\d(?::[\d.]+)?)"
_UNIT = r"(?: (?P<unit>Bytes?|[KMGTPE]iB))?"
_AWS = rf"^(?P<time>\d{{4}}-\d\d-\d\d \d\d:\d\d:\d\d) +(?P<size>\d[\d.]*){_UNIT} (?P<name>.+)$"
_AWS_TOTAL = r"^\s*Total (Objects|Size): "
_FIND = [
    r"^ *" + r"(?:[\t,;]| +)".join(fields) + "$"
    for fields in (
        (_SIZE, _TIME, "(?P<name>.+)"),
        (_TIME, _SIZE, "(?P<name>.+)"),
        ("(?P<name>.+)", _SIZE, _TIME),
        ("(?P<name>.+)", _TIME, _SIZE),
        (_SIZE, "(?P<name>.+)"),
        ("(?P<name>.+)", _SIZE),
    )
]
_UNIT_BYTES = {f"{prefix}iB": 1024.0**power for power, prefix in enumerate("KMGTPE", start=1)}
# S3 quotes every cell. A copy that a spreadsheet has saved is known by its dates.
_INVENTORY = (
    r'^(?:(?=")|(?=.*\d{4}-\d\d-\d\d[T ]))"?[\w.-]{3,63}"?(?P<gap>[,;\t])[^,;\t]+(?P=gap)'
    r'(?P<versions>[^,;\t]*(?P=gap)"?(?i:true|false)"?(?P=gap)"?\w+"?(?P=gap))?'
    r'(?:[^,;\t]*(?P=gap)"?(?P<date>\d{4}-\d\d-\d\d[T ])|"\d*")'
)
_ASCII_ESCAPES = {f"%{code:02{case}}": chr(code) for code in range(128) for case in "xX"}
_NAMES_SAMPLED = 20_000


def read_listing(path: Path) -> pl.DataFrame | None:
    """With `name`, `size_bytes`, `modified_s` and `ROW`. None if it is no other tool's listing."""
    if (read := _reader(path)) is None:
        return None
    table = read(path).filter(~pl.col("name").str.ends_with("/"))  # how S3 tools mark a folder
    if not len(table):
        raise InputError(f"{path}: lists no files")
    return table


def in_log_names(listed: pl.Series, logged: pl.Series) -> pl.Series:
    """A listing starts from a folder or a bucket of its own. Swap that for the log's."""
    names = logged.unique(maintain_order=True).head(_NAMES_SAMPLED)
    cuts = [(name[:at], name[at:]) for name in names for at in _folder_ends(name)]
    ends = pl.DataFrame(cuts, {"log": pl.String, "name": pl.String}, orient="row")
    first, last, best = str(listed.min()), str(listed.max()), (0, 0, "")
    for at in (at for at in _folder_ends(first) if last.startswith(first[:at])):
        found = ends.join(listed.str.slice(at).to_frame("name"), "name", "semi")
        for start, count in sorted(found["log"].value_counts().rows()):
            best = max(best, (count, at, start), key=lambda one: one[0])
    return best[2] + listed.str.slice(best[1])


def _folder_ends(name: str) -> list[int]:
    return [0, *(slash.end() for slash in re.finditer("/", name))]


def _reader(path: Path) -> Callable[[Path], pl.DataFrame] | None:
    start = opening(path).decode(errors="replace")
    if start.lstrip()[:1] in ("[", "{") and re.search(r'"(Path|fileFormat)"\s*:', start):
        return _manifest if '"fileFormat"' in start else _rclone
    if path.suffix.lower() == ".json":
        raise InputError(f"{path}: is neither from `rclone lsjson` nor an S3 Inventory's manifest")
    if text.is_parquet(path):
        return _inventory if {"bucket", "key"} <= set(pl.read_parquet_schema(path)) else None
    lines = [line for line in start.splitlines() if line.strip()][:1_000]
    if not lines or columns_in(path, [Text("name"), Integer("size_bytes")]) >= {
        "name",
        "size_bytes",
    }:
        return None
    if re.match(_INVENTORY, lines[0]):
        return _inventory
    if any(re.match(r" +PRE .*/$", line) for line in lines):
        raise InputError(f"{path}: lists only one folder; run `aws s3 ls` with --recursive")
    for pattern in (_AWS, *_FIND):
        # One size or name may pass for a time, but most do not.
        fits = [bool(re.match(pattern, line.rstrip())) for line in lines]
        if fits[0] and 2 * sum(fits) >= len(fits) - 2 * (pattern == _AWS):  # its totals
            return lambda path: _lines(path, pattern)
    return None


def _lines(path: Path, pattern: str) -> pl.DataFrame:
    """What `aws s3 ls` and `find -printf` print."""
    frames, row = [], 1
    line = pl.col("line")
    for block in text.blocks(path):
        lines = pl.scan_lines(b"\n" + block.decode(errors="replace").encode()).slice(1)
        frame = (
            lines.select(line=pl.first().str.strip_chars_end()).with_row_index(ROW, row).collect()
        )
        row += len(frame)
        frame = frame.filter(line.str.strip_chars() != "", ~line.str.contains(_AWS_TOTAL))
        frame = frame.with_columns(line.str.extract_groups(pattern).struct.unnest())
        size = pl.col("size").cast(pl.Float64, strict=False)
        if "unit" in frame:
            size *= pl.col("unit").replace_strict(_UNIT_BYTES, default=1.0)
        frame = frame.with_columns(size_bytes=size.round().cast(pl.Int64, strict=False))
        for at, unread in frame.filter(pl.col("size_bytes").is_null())[ROW, "line"].rows()[:1]:
            raise InputError(f"{path}: line {at} is not like the first: {unread[:80]!r}")
        times = frame["time"].str.replace("+", " ", literal=True) if "time" in frame else None
        frames.append(frame.select(ROW, "name", "size_bytes", modified_s=_seconds(times)))
    table, name = pl.concat(frames), pl.col("name")
    if pattern == _AWS:
        return table
    # `du`, and `find` without `-type f`, list each folder too.
    return table.filter(~name.is_in(name.str.extract(r"^(.*[^/])/+[^/]+$").unique().implode()))


def _seconds(times: pl.Series | None) -> pl.Series | pl.Expr:
    if times is None or not times.count():
        return pl.lit(None, pl.Float64)
    numbers = times.cast(pl.Float64, strict=False)
    return numbers if numbers.count() else Date("time_s").parse(times, Dialect())


class _RcloneItem(Struct, rename="pascal"):
    path: str
    size: int = 0
    mod_time: str = ""
    is_dir: bool = False


def _rclone(path: Path) -> pl.DataFrame:
    schema = {"name": pl.String, "size_bytes": pl.Int64, "time": pl.String, "folder": pl.Boolean}
    table = pl.concat(
        pl.DataFrame(
            [(i.path, i.size, i.mod_time or None, i.is_dir) for i in batch], schema, orient="row"
        )
        for batch in read_records(path, _RcloneItem, None)
    ).with_row_index(ROW, 1)
    if table["folder"].any() and not table["name"].str.contains("/").any():
        raise InputError(f"{path}: lists only one folder; run `rclone lsjson -R --files-only`")
    table = table.filter(~pl.col("folder"))
    size = pl.col("size_bytes").clip(lower_bound=0)  # -1 is an unknown size
    return table.select(ROW, "name", size, modified_s=_seconds(table["time"]))


class _DataFile(Struct):
    key: str


class _Manifest(Struct, rename="camel"):
    file_format: str
    file_schema: str
    files: list[_DataFile]


def _manifest(path: Path) -> pl.DataFrame:
    """Its data files are beside it, or in the `data` folder of the inventory."""
    manifests = [one for batch in read_records(path, _Manifest, None) for one in batch]
    folders, tables = (path.parent, path.parent / "data", path.resolve().parents[1] / "data"), []
    for manifest in manifests:
        if manifest.file_format == "ORC" or "size" not in manifest.file_schema.lower():
            raise InputError(f"{path}: the inventory must be CSV or Parquet, and include Size")
        for name in (Path(file.key).name for file in manifest.files):
            if not (found := [one / name for one in folders if (one / name).is_file()]):
                raise InputError(f"{path}: its data file {name} is not beside it, nor in ../data")
            tables.append(_inventory(found[0]))
    if not tables:
        raise InputError(f"{path}: lists no files")
    return pl.concat(tables)


def _inventory(path: Path) -> pl.DataFrame:
    """An old version takes up room too, so it is listed under a name of its own."""
    table = _inventory_parquet(path) if text.is_parquet(path) else _inventory_csv(path)
    name = pl.format("{}/{}", "bucket", "key")
    if "is_latest" in table:
        old = pl.format("{}?versionId={}", name, pl.col("version_id").fill_null("null"))
        name = pl.when(pl.col("is_latest").cast(pl.String) == "false").then(old).otherwise(name)
    modified_s = pl.col("modified_s") if "modified_s" in table else pl.lit(None, pl.Float64)
    table = table.drop_nulls("size_bytes")  # a delete marker has none
    return table.select(ROW, name=name, size_bytes="size_bytes", modified_s=modified_s)


def _inventory_parquet(path: Path) -> pl.DataFrame:
    columns = [
        Text("bucket"),
        Text("key"),
        *(Text(name, required=False, nullable=True) for name in ("version_id", "is_latest")),
        Integer("size_bytes", at="size", nullable=True),
        Date("modified_s", at="last_modified_date", required=False, nullable=True),
    ]
    return read_table(path, columns, numbered=True)


def _inventory_csv(path: Path) -> pl.DataFrame:
    """It has no header. The size comes first of the optional fields, and then the date."""
    if not (first := re.match(_INVENTORY, opening(path).decode(errors="replace").lstrip())):
        raise InputError(f"{path}: is not an S3 Inventory with sizes")
    versions = [Text(name, nullable=True) for name in ("version_id", "is_latest", "marker")]
    columns = [Text("bucket"), Text("key"), *versions * bool(first["versions"])]
    dates = [Date("modified_s", nullable=True)] * bool(first["date"])
    table = read_table(
        path, [*columns, Integer("size_bytes", nullable=True), *dates], Fields(), numbered=True
    )
    return table.with_columns(key=unquoted(table["key"].str.replace_all("+", " ", literal=True)))


def unquoted(names: pl.Series) -> pl.Series:
    """Polars undoes the usual escapes. Python takes the names with bytes beyond ASCII."""
    plain = names.str.replace_many(_ASCII_ESCAPES)
    wide = names.str.contains("%[89a-fA-F]").arg_true()
    return plain.scatter(wide, [*map(unquote, names[wide])]) if len(wide) else plain
