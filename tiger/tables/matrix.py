"""A recirculation matrix as a file: text, CSV, `.npy` or MatrixMarket."""

import io
from contextlib import suppress
from pathlib import Path

import numpy as np

from tiger.arrays import Floats
from tiger.errors import InputError
from tiger.tables import text
from tiger.tables.dialect import NUMBER, Dialect, count_titles, find_separator, is_blank, split_line

_ROUNDING = 1e-12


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
    rows, header, dialect = _rows(content, len(hosts))
    if not rows:
        raise InputError("has no rows of numbers")
    first = next(iter(rows.values()))
    named = not any(NUMBER.fullmatch(cells[0]) for cells in rows.values())
    labelled = named or len(first) == len(rows) + 1 == len(hosts) + 1
    labels = [cells.pop(0).rstrip(":") for cells in rows.values()] if labelled else []
    for line, cells in rows.items():
        if len(cells) != len(first):
            raise InputError(
                f"line {line} has {len(cells)} numbers, but the first has {len(first)}"
            )
    _check_shape((len(rows), len(first)), len(hosts))
    matrix = np.array([_numbers(cells, line, dialect.decimal) for line, cells in rows.items()])
    column_labels = header[-len(hosts) :]
    if _names(column_labels) != _names(labels or hosts):
        column_labels = labels
    return matrix[np.ix_(_order(labels or column_labels, hosts), _order(column_labels, hosts))]


def _rows(content: str, node_count: int) -> tuple[dict[int, list[str]], list[str], Dialect]:
    """The cells of each line of numbers, by line number; and those of the line above them."""
    lines = {
        number: line.rstrip(" \t,;")
        for number, line in enumerate(content.splitlines(), 1)
        if not is_blank(line) and not line.lstrip().startswith(("#", "%"))
    }
    separator = find_separator(list(lines.values()))
    rows = [[cell.strip(' \t"') for cell in split_line(line, separator)] for line in lines.values()]
    start = count_titles(rows)
    # A header of numbers or addresses looks like a row, but is one too many.
    while len(rows) - start > node_count and _is_header(rows[start], node_count):
        start += 1
    dialect = Dialect()
    dialect.learn_decimal((cell for row in rows[start:][:100] for cell in row[-100:]), separator)
    return (
        dict(list(zip(lines, rows, strict=True))[start:]),
        rows[start - 1] if start else [],
        dialect,
    )


def _is_header(cells: list[str], node_count: int) -> bool:
    is_counting = cells[-node_count:] in (_count(0, node_count), _count(1, node_count))
    return is_counting or len(cells) < node_count or not all(map(NUMBER.fullmatch, cells[1:]))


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
