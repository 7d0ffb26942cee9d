"""Finds the blobs that are old enough, and deals them and stale stripes into batches."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Sequence
from itertools import compress
from math import inf
from typing import NamedTuple

import numpy as np

from master.catalogue.records import Blob, File
from master.catalogue.store import Catalogue
from master.catalogue.view import LAST_ID, View
from tiger.clock import Clock
from tiger.placement.parity import rounds
from tiger.placement.parity.stripes import old_enough
from tiger.placement.problem import folder_numbers
from tiger.site.model import Site
from tiger.wire.limits import BATCH_MAX, HIDDEN, MESSAGE_BYTES_MAX
from tiger.wire.stripes import MEMBERS_MAX
from tiger.wire.versions import OLD

WAITING_MAX = 200_000
_LIMITS = rounds.Limits(MEMBERS_MAX, MESSAGE_BYTES_MAX // 4)


class Waiting(NamedTuple):
    """A blob, or a stale stripe, as little as is needed to deal it."""

    id: int
    place: int
    model_bytes: int
    label_bytes: int
    members: int = 1
    is_stripe: bool = False


async def due_blobs(
    catalogue: Catalogue, site: Site, clock: Clock, at_wall_s: float
) -> AsyncIterator[list[Waiting]]:
    """Those that were due then, the oldest first, in lots that bound the memory used."""
    found, ages_s, names, after = list[Waiting](), list[float](), list[str](), 0
    while after < LAST_ID:
        with catalogue.reading() as view:
            page, after = view.sound_blobs_after(after, BATCH_MAX, homes=())
            for blob, file in codable(view, page):
                found.append(waiting(blob, file))
                ages_s.append(age_s := _age_s(file, clock, at_wall_s))
                if age_s >= site.spec.store.code_after_s:
                    catalogue.memo.remember(blob, file)
                names.append(blob.name)
        if found and (len(found) >= WAITING_MAX or after == LAST_ID):
            yield list(compress(found, old_enough(site, np.array(ages_s), folder_numbers(names))))
            found, ages_s, names = [], [], []
        await asyncio.sleep(0)


def _age_s(file: File, clock: Clock, at_wall_s: float) -> float:
    """A cold file need not wait, nor one that a wrong clock dated far ahead."""
    age_s = max(at_wall_s - file.modified_s, file.modified_s - clock.wall_s()) * clock.speed
    return inf if age_s >= 0 and file.is_cold else age_s


def codable(view: View, blobs: Iterable[Blob]) -> list[tuple[Blob, File]]:
    blobs = list(filter(may_be_coded, blobs))
    files, _ = view.apart(view.files, {blob.name for blob in blobs})
    return [(blob, files[blob.name]) for blob in blobs if blob.name in files]


def may_be_coded(blob: Blob) -> bool:
    """The parts of an unfinished upload are about to be renamed or deleted."""
    lasting = not blob.name.startswith(HIDDEN) or blob.name.startswith(OLD)
    return blob.coding is None and bool(blob.replicas) and lasting


def waiting(blob: Blob, file: File) -> Waiting:
    label = file.name + file.etag
    if file.metadata:
        label += "".join([*file.metadata, *file.metadata.values()])
    return Waiting(blob.id, blob.replicas[0].place, blob.model_bytes, len(label.encode()))


def by_group(site: Site, items: Sequence[Waiting]) -> list[list[Waiting]]:
    dealt = rounds.by_group(site, _columns(site, items), _LIMITS)
    return [[items[at] for at in batch.tolist()] for batch in dealt]


def in_order(site: Site, items: Sequence[Waiting]) -> list[list[Waiting]]:
    dealt = rounds.in_order(site, _columns(site, items), _LIMITS, np.arange(len(items)))
    return [[items[at] for at in batch.tolist()] for batch in dealt]


def _columns(site: Site, items: Sequence[Waiting]) -> rounds.Items:
    _, places, size_bytes, label_bytes, members, is_stripe = np.array(items, int).reshape(-1, 6).T
    volume = np.array([site.volumes.position.get(place, 0) for place in places.tolist()], int)
    return rounds.Items(volume, size_bytes, members, label_bytes, is_stripe > 0)
