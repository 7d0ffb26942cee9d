"""Results go to standard output, and progress to standard error."""

import json
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from tiger.progress import Progress, unwatched


def print_json(result: Mapping[str, Any]) -> None:
    print(json.dumps(result, indent=2, allow_nan=False, default=lambda array: array.tolist()))


def printable(text: str) -> str:
    """Escape control characters, so that a name cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def print_result(result: Mapping[str, Any], json: bool, *lines: str) -> None:
    """For a result that a few lines can tell."""
    if json:
        print_json(result)
    else:
        print("\n".join(map(printable, lines)))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], title: str = "") -> None:
    """The first column is aligned left and the rest right. Cells are never cut or wrapped."""
    cells = [[printable(str(cell)) for cell in row] for row in (header, *rows)]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    if title:
        print(*map(printable, title.split("\n")), sep="\n")
    for label, *values in cells:
        print("  ".join([label.ljust(first), *map(str.rjust, values, widths)]).rstrip())


@contextmanager
def progress(description: str) -> Iterator[Progress]:
    """Show a bar on a terminal."""
    if not sys.stderr.isatty():
        yield unwatched
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress as Bar

    with Bar(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape(description), total=None)
        yield lambda share: bar.update(task, completed=share, total=1)
