"""The requests that only read the catalogue. None of them wakes a disk."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

from master.catalogue import versions
from master.catalogue.records import Blob, File
from master.catalogue.store import Catalogue
from master.catalogue.view import PAST_EVERY_NAME, View
from master.durability.lanes import Range, windows
from master.membership.authority import Authority
from master.membership.members import Members
from master.steering.routing import Routing
from tiger.errors import TigerError
from tiger.wire.limits import HIDDEN
from tiger.wire.messages import Entry, place_of
from tiger.wire.stripes import Window
from tiger.wire.versions import NULL, OLD, Version, address, no_such_file, split

_REBUILDERS = 3
_NEIGHBOUR_BITS = 10
"""Files that were written together get the same rebuilders, so that their reads can be batched."""


class Reading:
    def __init__(
        self, catalogue: Catalogue, authority: Authority, members: Members, routing: Routing
    ) -> None:
        self._catalogue, self._authority = catalogue, authority
        self._members, self._routing = members, routing

    async def stat(self, names: list[str]) -> list[Entry | TigerError]:
        await self._authority.ready()
        with self._catalogue.reading() as view:
            files, faults = view.apart(partial(versions.files_at, view), names)
        return [
            Entry(name, *files[name][1:6])
            if name in files
            else faults.get(name) or no_such_file(name)
            for name in names
        ]

    async def lookup(self, names: list[str]) -> tuple[list[Any], dict[int, str]]:
        """Each file's entry, its parts with their online copies, and whether a read must wait."""
        await self._authority.ready()
        with self._catalogue.reading() as view:
            found, faults = view.apart(partial(self._catalogue.with_parts, view), names)
        used: set[int] = set()
        files = [
            self._locate(name, got[0], got[1], used)
            if (got := found.get(name)) and got[1]
            else faults.get(name) or no_such_file(name)
            for name in names
        ]
        return files, self._members.urls(used)

    async def page(
        self, prefix: str, after: str, delimiter: str, limit: int
    ) -> tuple[list[Entry], list[str], str | None]:
        """Up to `limit` names and folders past `after`, and the last of them if more follow."""
        await self._authority.ready()
        start = max(prefix.encode() or bytes([ord(HIDDEN) + 1]), after.encode() + b"\0")
        end = prefix.encode() + PAST_EVERY_NAME
        found: list[tuple[str, Entry | None]] = []
        fetch = limit + 1
        with self._catalogue.reading() as view:
            while len(found) <= limit and (files := view.files_between(start, end, fetch)):
                for file in files:
                    if delimiter and (cut := file.name.find(delimiter, len(prefix))) >= 0:
                        if (folder := file.name[: cut + len(delimiter)]) > after:
                            found.append((folder, None))
                        # Seek past the folder, and expect more folders, so that each costs one row.
                        start, fetch = folder.encode() + PAST_EVERY_NAME, 1
                        break
                    found.append((file.name, file.entry()))
                else:
                    start, fetch = files[-1].name.encode() + b"\0", min(2 * fetch, limit + 1)
        shown = found[:limit]
        folders = [name for name, entry in shown if entry is None]
        return [e for _, e in shown if e], folders, shown[-1][0] if len(found) > limit else None

    async def versions(
        self, prefix: str, after: str, after_version: str, delimiter: str, limit: int
    ) -> tuple[list[Version], list[str], tuple[str, str] | None]:
        """As `page`. A null version that has gone has no place, so its name begins again."""
        await self._authority.ready()
        with self._catalogue.reading() as view:
            after_rank, last = after_version, after_version and address(after, after_version)
            if after_version == NULL:
                null = versions.find(view, last)
                after_rank = versions.rank(null) if null else ""
            start = after.encode() + (b"" if after_version else b"\1")
            items = partial(_versions_and_folders, view, prefix, start, after_rank, delimiter)
            found = view.at_one_moment(lambda: list(islice(items(after), limit + 1)))
        shown = found[:limit]
        folders = [name for name, _, version in shown if version is None]
        return [v for *_, v in shown if v], folders, shown[-1][:2] if len(found) > limit else None

    async def windows(self, ranges: list[Range]) -> list[Window]:
        await self._authority.ready()
        with self._catalogue.reading() as view:
            return windows(view, self._members, ranges)

    def _locate(self, name: str, file: File, blobs: list[Blob], used: set[int]) -> tuple[Any, ...]:
        parts, cold = self._routing.route(blobs)
        entry, is_coded = file[:6] if file.name == name else (name, *file[1:6]), False
        for part in parts:
            used.update(part[3])
        for blob in blobs:
            is_coded |= blob.coding is not None
        if is_coded:
            rebuilders = self._members.some_nodes(_REBUILDERS, blobs[0].id >> _NEIGHBOUR_BITS)
            own = self._members.urls(parts[0][-1]).values()  # asked only once it has failed
            rebuilders.sort(key=lambda node: self._members.nodes[node].url in own)
            used.update(place_of(node, 0) for node in rebuilders)
            return entry, parts, cold, rebuilders
        return entry, parts, cold


def _versions_and_folders(
    view: View, prefix: str, start: bytes, after_rank: str, delimiter: str, after: str
) -> Iterator[tuple[str, str, Version | None]]:
    """Each with the name and rank at which a listing goes on."""
    last = after if after_rank else None
    while True:
        for file in versions.every_version(view, prefix, start, after_rank):
            name = split(file.name)[0]
            if (cut := name.find(delimiter, len(prefix)) if delimiter else -1) >= 0:
                break
            is_latest, last = name != last or not file.name.startswith(OLD), name
            yield name, versions.rank(file), Version(versions.own_entry(file), is_latest)
        else:
            return
        if (folder := name[: cut + len(delimiter)]) > after:
            yield folder, "", None
        start, after_rank = folder.encode() + PAST_EVERY_NAME, ""
