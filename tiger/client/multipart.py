"""Unfinished multipart uploads, kept as hidden files so that any gateway can carry one on.

An upload is an empty *record* that holds the object's metadata, and a file for each part. A
part's name starts with its object's, which is how quotas count it.
"""

from collections.abc import AsyncIterator
from typing import NamedTuple

from tiger.client.asynchronous import AsyncClient
from tiger.wire.limits import HIDDEN
from tiger.wire.messages import Entry
from tiger.wire.scopes import UPLOADS

_PAST_OWN_FILES = f"{HIDDEN}{HIDDEN}\U0010ffff"


class UploadKey(NamedTuple):
    """These sort as the names of records and parts do."""

    name: str
    id: str

    @property
    def record_name(self) -> str:
        return f"{UPLOADS}{self.name}{HIDDEN}{self.id}"

    def part_name(self, number: int | None = None) -> str:
        """Without a number, what the names of all its parts start with."""
        return HIDDEN.join(("", self.name, self.id, "" if number is None else f"{number:05}"))


Found = tuple[UploadKey, Entry]
"""An upload and its record, or a part if that landed after the record had gone."""


def part_number(part: Entry) -> int:
    return int(part.name.rpartition(HIDDEN)[2])


async def parts(client: AsyncClient, upload: UploadKey) -> list[Entry]:
    return [part async for part in client.ls(upload.part_name())]


async def unfinished(client: AsyncClient, prefix: str, after: str = "") -> AsyncIterator[Found]:
    """In order. `after` is an object's name, a NUL and an id."""
    records, strays = _records(client, prefix, after), _first_parts(client, prefix, after)
    stray = await anext(strays, None)
    async for record in records:
        while stray and stray[0] <= record[0]:
            if stray[0] < record[0]:
                yield stray
            stray = await anext(strays, None)
        yield record
    while stray:
        yield stray
        stray = await anext(strays, None)


async def remove(client: AsyncClient, upload: UploadKey) -> None:
    """A part that lands meanwhile is caught by the second sweep, or else finds the record gone."""
    await client.delete_many([*await parts(client, upload), upload.record_name])
    await client.delete_many(await parts(client, upload))


async def _records(client: AsyncClient, prefix: str, after: str) -> AsyncIterator[Found]:
    start: str | None = UPLOADS + after
    while start is not None:
        records, _, start = await client.page(UPLOADS + prefix, after=start)
        for record in records:
            name, _, upload_id = record.name.removeprefix(UPLOADS).rpartition(HIDDEN)
            yield UploadKey(name, upload_id), record


async def _first_parts(client: AsyncClient, prefix: str, after: str) -> AsyncIterator[Found]:
    start: str | None = max(f"{HIDDEN}{after}\x01", _PAST_OWN_FILES)
    last = None
    while start is not None:
        entries, _, start = await client.page(HIDDEN + prefix, after=start)
        for part in entries:
            fields = part.name.split(HIDDEN)
            if len(fields) == 4 and (upload := UploadKey(*fields[1:3])) != last:
                yield (last := upload), part
