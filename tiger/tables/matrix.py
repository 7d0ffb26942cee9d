"""A recirculation matrix as a file: text, CSV, `.npy` or MatrixMarket."""

import io
import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from tiger.arrays import Floats
from tiger.errors import InputError
from tiger.tables import text
from tiger.tables.layouts import split_line

_ROUNDING = 1e-12
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")


def read_matrix(path: Path, hosts: list[str], minimum: float = 0.0) -> Floats:
    """A square matrix with a row and a column for each of `hosts`, in their order."""
    try:
        matrix = _read(path, hosts)
        _check_entries(matrix, minimum)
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


def _read(path: Path, hosts: list[str]) -> Floats:
    if path.suffix.lower() == ".npy":
        stored = np.lib.format.open_memmap(path, "r")
        _check_shape(stored.shape, len(hosts))
        return np.array(stored.astype(np.float64, casting="same_kind", copy=False))
    content = b"".join(text.blocks(path))
    if content.lstrip().lower().startswith(b"%%matrixmarket"):
        from scipy.io import mminfo, mmread
        from scipy.sparse import coo_array

        _check_shape(mminfo(io.BytesIO(content.lstrip()))[:2], len(hosts))
        return np.asarray(coo_array(mmread(io.BytesIO(content.lstrip()))).toarray(), np.float64)
    return _from_text(text.decode(content, path), hosts)


def _from_text(content: str, hosts: list[str]) -> Floats:
    rows, header = _rows(content, len(hosts))
    if not rows:
        raise InputError("has no rows of numbers")
    first = next(iter(rows.values()))
    named = not any(_NUMBER.fullmatch(cells[0]) for cells in rows.values())
    labelled = named or len(first) == len(rows) + 1 == len(hosts) + 1
    labels = [cells.pop(0).rstrip(":") for cells in rows.values()] if labelled else []
    for line, cells in rows.items():
        if len(cells) != len(first):
            raise InputError(
                f"line {line} has {len(cells)} numbers, but the first has {len(first)}"
            )
    _check_shape((len(rows), len(first)), len(hosts))
    matrix = np.array([_numbers(cells, line) for line, cells in rows.items()])
    column_labels = header[-len(hosts) :]
    if _names(column_labels) != _names(labels or hosts):
        column_labels = labels
    return matrix[np.ix_(_order(labels or column_labels, hosts), _order(column_labels, hosts))]


def _rows(content: str, node_count: int) -> tuple[dict[int, list[str]], list[str]]:
    """The cells of each line of numbers, by line number; and those of the line above them."""
    lines = {
        number: line
        for number, line in enumerate(content.splitlines(), 1)
        if line.strip(' \t,;"') and not line.lstrip().startswith(("#", "%"))
    }
    last = next(reversed(lines.values()), "").strip()
    spaced = re.search(r"\w\s+[-+.\d]", last)
    separator = ";" if ";" in last else "," if "," in last and not spaced else " "
    rows = {number: _cells(line, separator) for number, line in lines.items()}
    header: list[str] = []
    for number, cells in list(rows.items()):
        counting = cells[-node_count:] in (_count(0, node_count), _count(1, node_count))
        is_heading = counting and len(rows) == node_count + 1
        is_data = len(cells) >= node_count and all(map(_NUMBER.fullmatch, cells[1:] or cells))
        is_title = len(rows) > node_count and not is_data
        if not (is_heading or is_title) and any(map(_NUMBER.fullmatch, cells[-2:])):
            break
        header = rows.pop(number)
    return rows, header


def _cells(line: str, separator: str) -> list[str]:
    return [cell.strip(' \t"') for cell in split_line(line.rstrip(" \t,;"), separator)]


def _count(first: int, length: int) -> list[str]:
    return [str(number) for number in range(first, first + length)]


def _numbers(cells: list[str], line: int) -> Floats:
    with suppress(ValueError):
        values = np.array([cell.replace(",", ".") for cell in cells], np.float64)
        if np.isfinite(values).all():
            return values
    at = next((at for at, cell in enumerate(cells) if not _NUMBER.fullmatch(cell)), 0)
    raise InputError(f"line {line}, column {at + 1}: {cells[at][:40]!r} is not a number")


def _names(labels: list[str]) -> set[str]:
    return {label.casefold() for label in labels}


def _order(labels: list[str], hosts: list[str]) -> list[int]:
    """Where each host's row stands. A site that names no hosts takes the rows as they come."""
    place = {label.casefold(): at for at, label in enumerate(labels)}
    if len(place) < len(labels):
        twice = next(label for at, label in enumerate(labels) if place[label.casefold()] != at)
        raise InputError(f"has two rows for {twice!r}")
    absent = [host for host in hosts if host.casefold() not in place]
    if not absent:
        return [place[host.casefold()] for host in hosts]
    if all(label.isdecimal() for label in labels):
        return sorted(range(len(hosts)), key=lambda at: int(labels[at]) if labels else at)
    if hosts == [f"node{node}" for node in range(len(hosts))]:
        return list(range(len(hosts)))
    stranger = next(label for label in labels if label.casefold() not in _names(hosts))
    raise InputError(f"has a row for {stranger!r}, but none for the site's host {absent[0]!r}")


def _check_shape(shape: tuple[int, ...], node_count: int) -> None:
    if shape != (node_count, node_count):
        raise InputError(f"is {' x '.join(map(str, shape))}, but the site has {node_count} nodes")


def _check_entries(matrix: Floats, minimum: float) -> None:
    for fault, cells in (
        ("is not a number", ~np.isfinite(matrix)),
        ("is negative", matrix < minimum - _ROUNDING),
    ):
        if cells.any():
            row, column = np.argwhere(cells)[0]
            raise InputError(f"row {row + 1}, column {column + 1}: {matrix[row, column]:g} {fault}")
