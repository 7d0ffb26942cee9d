"""Writes and deletes of one name take effect in the order in which they began.

Each gets a stamp from the master as it begins, and keeps it through its retries. One that arrives
after a change with a later stamp has been overtaken, and must leave that change in place.
"""

from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter

from master.catalogue.edit import Edit
from master.catalogue.records import Deleted, File
from tiger.errors import ConflictError, InputError

_BEGUN = attrgetter("begun")


class Order:
    """What came before, for the names of one edit. It loads their files."""

    def __init__(self, edit: Edit, stamps: Sequence[tuple[str, int]], last_change: int) -> None:
        self.damaged = edit.load_sound_files([name for name, _ in stamps])
        self._edit = edit
        self._deletions: dict[str, list[Deleted]] = defaultdict(list)
        if raced := {name for name, begun in stamps if begun < last_change}:
            for deletion in edit.view.deletions(raced, min(begun for _, begun in stamps)):
                self._deletions[deletion.name].append(deletion)

    def has_past(self, name: str) -> bool:
        """Without one, a write that has no condition is in order, and its version is its stamp."""
        return name in self._edit.files or name in self._deletions or name in self.damaged

    def is_done(self, name: str, begun: int) -> bool:
        """Whether the name holds what an earlier try of this same write committed."""
        return (file := self._edit.files.get(name)) is not None and file.begun == begun

    def check_stamp(self, name: str, begun: int) -> None:
        """A refusal or a label under a file's version would void it in a recovery, lock and all."""
        if (file := self._edit.files.get(name)) and file.version == begun != file.begun:
            raise InputError(f"{begun} is a version of {name!r}, and not the stamp of a write")

    def is_overtaken(self, name: str, begun: int, if_version: int | None) -> bool:
        """An overtaken write counts as replaced at once, unless either change had a condition."""
        if name in self.damaged:
            raise self.damaged[name]
        check_version(name, self._edit.files.get(name), if_version)
        if not (before := self._before(name)) or (last := max(before, key=_BEGUN)).begun < begun:
            return False
        if last.conditional or if_version is not None:
            raise overtaken(name)
        return True

    def version(self, name: str, begun: int) -> int:
        """The stamp, which the copies' labels carry, unless the name has had a higher version."""
        for change in self._before(name):
            if change.version >= begun:
                return self._edit.next_id()
        return begun

    def _before(self, name: str) -> Sequence[File | Deleted]:
        file, deletions = self._edit.files.get(name), self._deletions.get(name, ())
        return [*deletions, file] if file else deletions


def overtaken(name: str) -> ConflictError:
    return ConflictError(f"{name!r} was changed by a request that began after this one")


def check_version(name: str, file: File | None, expected: int | None) -> None:
    if expected is not None and expected != (file.version if file else 0):
        raise ConflictError(f"{name!r} has changed" if expected else f"{name!r} already exists")


def deletes(begun: int, version: int | None, file: File) -> bool:
    """Whether a delete with this stamp, of this version or of any, is meant for the file."""
    return file.begun < begun if version is None else file.first_version <= version <= file.version
