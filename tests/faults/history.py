"""What each name may hold, given what clients were told."""

from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from math import inf

from tiger import ConflictError, NotFoundError


@dataclass
class Change:
    digest: int | None
    """None for a delete."""
    ordered: float = inf
    """By when it had its place in the order: when it ended, however it did, or sooner."""
    replaced: float = inf


class History:
    """A read must give a change that no acknowledged change had replaced when the read began."""

    def __init__(self):
        self.changes = defaultdict(lambda: [Change(None, ordered=-1)])
        self.now = count().__next__

    @contextmanager
    def changing(self, name, content):
        """One that fails may have happened, but never over a change that began after it."""
        began, change = self.now(), Change(_digest(content))
        self.changes[name].append(change)
        try:
            yield change
        except (ConflictError, NotFoundError):
            if content:  # refused; the digests of deletes and of empty files are shared
                change.replaced = min(change.replaced, self.now())
            raise
        finally:
            change.ordered = min(change.ordered, self.now())
        ended = self.now()
        for old in self.changes[name]:
            if old.ordered < began:
                old.replaced = min(old.replaced, ended)

    def check(self, name, content, began):
        matches = [change for change in self.changes[name] if change.digest == _digest(content)]
        if not any(change.replaced > began for change in matches):
            fault = "was lost" if content is None else f"gave {'old' if matches else 'wrong'} bytes"
            raise AssertionError(f"{name!r} {fault}")


def _digest(content):
    return None if content is None else hash(content)
