"""What each name may hold, given what clients were told."""

from collections import Counter, defaultdict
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
    refused: bool = False


class History:
    """A read must give a change that no acknowledged change had replaced when the read began."""

    def __init__(self):
        self.changes = defaultdict(lambda: [Change(None, ordered=-1)])
        self.now = count().__next__
        self.undone = set()
        """Names whose newest version may be destroyed, which brings back the one before."""

    @contextmanager
    def changing(self, name, content):
        """One that fails may have happened, but never over a change that began after it."""
        began, change = self.now(), Change(_digest(content))
        self.changes[name].append(change)
        try:
            yield change
        except (ConflictError, NotFoundError):
            if content:  # refused; the digests of deletes and of empty files are shared
                change.replaced, change.refused = min(change.replaced, self.now()), True
            raise
        finally:
            change.ordered = min(change.ordered, self.now())
        ended = self.now()
        for old in self.changes[name]:
            if old.ordered < began and name not in self.undone:
                old.replaced = min(old.replaced, ended)

    def check(self, name, content, began):
        matches = [change for change in self.changes[name] if change.digest == _digest(content)]
        if not any(change.replaced > began for change in matches):
            fault = "was lost" if content is None else f"gave {'old' if matches else 'wrong'} bytes"
            raise AssertionError(f"{name!r} {fault}")

    def check_versions(self, name, contents):
        """Each version is of a write that was not refused, and no write made two."""
        written = Counter(change.digest for change in self.changes[name] if not change.refused)
        assert Counter(map(_digest, contents)) <= written, f"{name!r} has a version too many"


def _digest(content):
    return None if content is None else hash(content)
