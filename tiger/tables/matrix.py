"""A recirculation matrix as a file: text, CSV, `.npy` or MatrixMarket."""

import io
import re
import unicodedata
from collections.abc import Collection, Container
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tiger.arrays import Floats
from tiger.errors import InputError
from tiger.tables import text
from tiger.tables.dialect import NUMBER, Dialect, count_titles, find_separator, is_blank, split_line

_ROUNDING = 1e-12


class Matrix(NamedTuple):
    values: Floats
    hosts: list[str]
    """Of the rows, where the file names the site's hosts. Otherwise the rows are slots."""


def read_matrix(
    path: Path,
    hosts: list[str],
    minimum: float = 0.0,
    sizes: Container[int] = (),
    strict: bool = True,
) -> Matrix:
    """A square matrix for `hosts`, in their order, or else of one of the other `sizes`.

    Unless it is `strict`, rows that name hosts need only name some of these.
    """
    try:
        matrix = _read(path, hosts, sizes, strict)
        _check_entries(matrix.values, minimum)
    except FileNotFoundError:
        raise InputError(f"{path}: no such matrix file") from None
    except (EOFError, TypeError, ValueError) as error:
        raise InputError(f"{path}: {str(error).removeprefix(f'{path}: ')}") from None
    return matrix


def write_matrix(path: Path, matrix: Floats) -> None:
    """In the format that the suffix names; by default, numbers with spaces between."""
    suffixes = path.name.lower().split(".")[1:]
    with text.writing(path) as file:
        if suffixes[-1:] == ["npy"]:
            np.save(file, matrix)
        elif "mtx" in suffixes:
            from scipy.io import mmwrite

            mmwrite(file, matrix)
        else:
            np.savetxt(file, matrix, "%.6e", "," if "csv" in suffixes else " ")


def _read(path: Path, hosts: list[str], sizes: Container[int], strict: bool) -> Matrix:
    if path.suffix.lower() == ".npy":
        stored = np.lib.format.open_memmap(path, "r")
        _check_shape(stored.shape, hosts, sizes)
        return Matrix(np.array(stored.astype(np.float64, casting="same_kind", copy=False)), [])
    content = b"".join(text.blocks(path))
    if content.lstrip().lower().startswith(b"%%matrixmarket"):
        from scipy.io import mminfo, mmread
        from scipy.sparse import coo_array

        _check_shape(mminfo(io.BytesIO(content.lstrip()))[:2], hosts, sizes)
        dense = coo_array(mmread(io.BytesIO(content.lstrip()))).toarray()
        return Matrix(np.asarray(dense, np.float64), [])
    return _from_text(text.decode(content, path), hosts, sizes, strict)


def _from_text(content: str, hosts: list[str], sizes: Container[int], strict: bool) -> Matrix:
    rows, titles, dialect = _rows(content, len(hosts))
    if not rows:
        raise InputError("has no rows of numbers")
    first = next(iter(rows.values()))
    named = not any(NUMBER.fullmatch(cells[0]) for cells in rows.values())
    labelled = named or (len(first) == len(rows) + 1 and _numbered(rows.values(), hosts))
    labels = [cells.pop(0).rstrip(":") for cells in rows.values()] if labelled else []
    for line, cells in rows.items():
        if len(cells) != len(first):
            raise InputError(
                f"line {line} has {len(cells)} numbers, but the first has {len(first)}"
            )
    _check_shape((len(rows), len(first)), hosts, sizes)
    matrix = np.array([_numbers(cells, line, dialect.decimal) for line, cells in rows.items()])
    column_labels = _column_labels(titles, len(rows), labels, hosts)
    labels = labels or column_labels
    if not labels:
        return Matrix(matrix, [])
    names, by_name = _in_order(labels, hosts, strict)
    matrix = matrix[np.ix_(_positions(names, labels), _positions(names, column_labels))]
    return Matrix(matrix, names if by_name else [])


def _numbered(rows: Collection[list[str]], hosts: list[str]) -> bool:
    """Whether a column too many holds labels. If it does not, a row is missing."""
    return len(rows) == len(hosts) or all(cells[0].rstrip(":").isdecimal() for cells in rows)


def _column_labels(
    titles: list[list[str]], size: int, labels: list[str], hosts: list[str]
) -> list[str]:
    """Those of the lowest line above the numbers that names the columns; or else the rows' own."""
    wanted = _names(labels or hosts)
    for header in (cells[-size:] for cells in reversed(titles) if len(cells) >= size):
        names = _names(header)
        if names == wanted or (not labels and (names < wanted or names > wanted)):
            return header
        # With one name misspelt, the others still show an order that must not be ignored.
        is_counting = all(re.fullmatch(r"(node)?\d+", name) for name in names)
        if 2 * len(names & wanted) > size == len(wanted) and not is_counting:
            raise InputError(f"its header has no column for {min(wanted - names)!r}")
    return labels


def _rows(content: str, node_count: int) -> tuple[dict[int, list[str]], list[list[str]], Dialect]:
    """The cells of each line of numbers, by line number; and those of the lines above them."""
    lines = {
        number: line.rstrip(" \t,;")
        for number, line in enumerate(unicodedata.normalize("NFKC", content).splitlines(), 1)
        if not is_blank(line) and not line.lstrip().startswith(("#", "%"))
    }
    separator = find_separator(list(lines.values()))
    rows = [[cell.strip(' \t"') for cell in split_line(line, separator)] for line in lines.values()]
    start = count_titles(rows)
    # A header of numbers or addresses looks like a row, but is one too many.
    size = _size(rows[start:], node_count)
    while len(rows) - start > size and _is_header(rows[start], size):
        start += 1
    dialect = Dialect()
    dialect.learn_decimal((cell for row in rows[start:][:100] for cell in row[-100:]), separator)
    return dict(zip(list(lines)[start:], rows[start:], strict=True)), rows[:start], dialect


def _size(rows: list[list[str]], node_count: int) -> int:
    """The numbers in the last row, which may start with an address or with its own number."""
    last = rows[-1] if rows else []
    if not last or len(last) == node_count + 1:
        return node_count
    numbered = last[0] in (str(len(last) - 2), str(len(last) - 1))
    return len(last) - (numbered or not NUMBER.fullmatch(last[0]))


def _is_header(cells: list[str], size: int) -> bool:
    is_counting = cells[-size:] in (_count(0, size), _count(1, size))
    return is_counting or len(cells) < size or not all(map(NUMBER.fullmatch, cells[1:]))


def _count(first: int, length: int) -> list[str]:
    return [str(number) for number in range(first, first + length)]


def _numbers(cells: list[str], line: int, decimal: str) -> Floats:
    plain = [cell.replace(decimal, ".") for cell in cells]
    with suppress(ValueError):
        values = np.array(plain, np.float64)
        if np.isfinite(values).all():
            return values
    at = next((at for at, cell in enumerate(plain) if "," in cell or not NUMBER.fullmatch(cell)), 0)
    raise InputError(f"line {line}, column {at + 1}: {cells[at][:40]!r} is not a number")


def _names(labels: list[str]) -> set[str]:
    return {label.casefold() for label in labels}


def _in_order(labels: list[str], hosts: list[str], strict: bool) -> tuple[list[str], bool]:
    """The labels with the site's hosts first, and whether they name those hosts.

    A site that names no hosts takes the rows as they come.
    """
    at = {label.casefold(): at for at, label in enumerate(labels)}
    if len(at) < len(labels):
        twice = next(label for row, label in enumerate(labels) if at[label.casefold()] != row)
        raise InputError(f"has two rows for {twice!r}")
    known = _names(hosts)
    absent = [host for host in hosts if host.casefold() not in at]
    strangers = [label for label in labels if label.casefold() not in known]
    if absent and strangers:
        if all(label.isdecimal() for label in labels):
            return sorted(labels, key=int), False
        if all(re.fullmatch(r"node\d+", host) for host in hosts):
            return labels, False
        if strict or len(absent) == len(hosts):
            raise InputError(
                f"has a row for {strangers[0]!r}, but none for the site's host {absent[0]!r}"
            )
    return [host for host in hosts if host.casefold() in at] + strangers, True


def _positions(names: list[str], labels: list[str]) -> list[int]:
    at = {label.casefold(): at for at, label in enumerate(labels)}
    return [at[name.casefold()] for name in names]


def _check_shape(shape: tuple[int, ...], hosts: list[str], sizes: Container[int]) -> None:
    square = len(shape) == 2 and shape[0] == shape[1]
    if not square or not (shape[0] == len(hosts) or shape[0] in sizes):
        fault = f"is {' x '.join(map(str, shape))}, but the site has {len(hosts)} nodes"
        fix = (
            f"; if it was measured with {shape[0]}, set room.recirculation.slots" if square else ""
        )
        raise InputError(fault + fix)


def _check_entries(matrix: Floats, minimum: float) -> None:
    for fault, cells in (
        ("is not a number", ~np.isfinite(matrix)),
        ("is negative", matrix < minimum - _ROUNDING),
    ):
        if cells.any():
            row, column = np.argwhere(cells)[0]
            raise InputError(f"row {row + 1}, column {column + 1}: {matrix[row, column]:g} {fault}")
