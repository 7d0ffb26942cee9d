"""Replans from the catalogue itself. This runs in the worker, which alone holds the files.

Of many coded files, a policy is given those in use and a sample. The rest only take room.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from msgspec.msgpack import decode
from sqlalchemy import ColumnElement, Connection, func, select

from master.catalogue import engine
from master.catalogue.records import BLOBS, FILES, LOOSE, Blob, Totals
from master.catalogue.view import View
from master.steering.rates import Rates
from monitor.control.decision import Decision, Request, decide
from monitor.control.estimator import with_ranges
from tiger.arrays import Floats, Ints
from tiger.placement.extras import extra_bytes
from tiger.placement.parity.groups import takes_lanes
from tiger.placement.problem import NOWHERE, Conditions, Files, Problem
from tiger.policies import load_policy
from tiger.site.model import Site
from tiger.wire.limits import BATCH_MAX
from tiger.wire.messages import file_key
from tiger.wire.versions import OLD

_ROWS_AT_ONCE = 10_000
_SAMPLE_BLOBS = 50_000
_PRIME, _GOLDEN = 1_000_003, 618_036
"""Multiplied by the second, modulo the first, ids of any regular spacing spread evenly."""
_WITH_FILES = BLOBS.join(FILES, BLOBS.c.name == FILES.c.name)


@dataclass(frozen=True, eq=False)
class BlobDecision:
    """A decision in terms of blobs, which is all that the master needs back."""

    decision: Decision
    """Its `moves.file`, `reordered` and `dropped_extras` hold blob ids."""
    move_keys: Ints
    """The `file_key` of each move, for counting files."""
    move_rows: Ints
    """Where each move stood in the decision that the policy made, before parts were listed."""


@dataclass(frozen=True, eq=False)
class Units:
    """What a policy sees as one file: the parts of a file that lie on the same volumes."""

    blobs: Ints
    blob_bytes: Ints
    starts: Ints
    """Where each unit begins in `blobs`, and then the end of the last."""
    keys: Ints
    volumes: Ints
    extra: Ints
    moved_s: Floats
    folder: Ints
    modified_s: Floats
    stands_for: Floats

    def expand(self, units: Ints) -> tuple[Ints, Ints]:
        """For each blob of these units: its unit's position in `units`, and its own in `blobs`."""
        counts = self.starts[units + 1] - self.starts[units]
        owner = np.repeat(np.arange(len(units)), counts)
        within = np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]
        return owner, self.starts[units][owner] + within


def replan(
    address: str, request: Request, rates: Rates, clock: tuple[float, float]
) -> BlobDecision:
    """`clock` is the wall time, and the speed at which files age."""
    problem, (wall_s, speed) = request.problem, clock
    units = _load(address, problem, rates.coded_blobs[rates.coded_blobs >= 0])
    age_s = (wall_s - units.modified_s).clip(0) * speed
    files = _files(problem.site, units, rates)
    files = replace(files, folder=units.folder, age_s=age_s, stands_for=units.stands_for)
    if units.extra.max(initial=NOWHERE) != NOWHERE:
        files = replace(files, extra=units.extra)
    conditions = _without(files, problem.conditions)
    decision = decide(
        replace(request, problem=replace(problem, files=files, conditions=conditions)), load_policy
    )
    move, moved = units.expand(decision.moves.file)
    moves = replace(
        decision.moves[move], file=units.blobs[moved], size_bytes=units.blob_bytes[moved]
    )
    row, reordered = units.expand(decision.reordered)
    by_blob = replace(
        decision, moves=moves, reordered=units.blobs[reordered], read_order=decision.read_order[row]
    )
    dropped = units.blobs[units.expand(decision.dropped_extras)[1]]
    by_blob = replace(by_blob, dropped_extras=dropped)
    return BlobDecision(by_blob, units.keys[decision.moves.file[move]], move)


def _load(address: str, problem: Problem, used: Ints) -> Units:
    volume_at = {place: at for at, place in enumerate(problem.site.volumes.place.tolist())}
    copies, padding = problem.copies, [NOWHERE] * problem.copies
    numbers, reals = [np.zeros((0, 5 + copies), np.int64)], [np.zeros((0, 3))]
    with engine.snapshot(address) as connection:
        for page, stands_for in _chosen(connection, problem, used):
            table, times = [], []
            for (blob, name, _, _, model_bytes, moved_s, replicas, _, extra), modified_s in page:
                if not (held := [volume_at[r[0]] for r in replicas if r[0] in volume_at]):
                    continue  # it waits to be rebuilt
                # No rate or date is known under a negative key, so an old version is cold.
                old, key = name.startswith(OLD), file_key(name)
                keys = file_key(name.rpartition("/")[0]), ~key if old else key
                extra_at = volume_at.get(extra.place, NOWHERE) if extra else NOWHERE
                table.append((blob, model_bytes, *keys, extra_at, *(held + padding)[:copies]))
                times.append((moved_s, 0 if old else modified_s, stands_for))
            numbers.append(np.array(table, np.int64).reshape(-1, 5 + copies))
            reals.append(np.array(times, float).reshape(-1, 3))
    blobs = np.concatenate(numbers)
    identity = np.column_stack([blobs[:, 3:5], np.sort(blobs[:, 5:], axis=1)])
    order = np.lexsort((blobs[:, 0], *identity.T[::-1]))
    blobs, identity = blobs[order], identity[order]
    first = np.flatnonzero(np.diff(identity, axis=0, prepend=-2).any(axis=1))
    moved_s, modified_s, weights = np.concatenate(reals)[order[first]].T.copy()
    return Units(
        blobs=blobs[:, 0],
        blob_bytes=blobs[:, 1],
        starts=np.append(first, len(blobs)),
        keys=blobs[first, 3],
        volumes=blobs[first, 5:].astype(np.int32),
        extra=blobs[first, 4].astype(np.int32),
        moved_s=moved_s,
        folder=np.unique(blobs[first, 2], return_inverse=True)[1],
        modified_s=np.nan_to_num(modified_s),  # unchecked: a wrong date could only misplace a file
        stands_for=weights,
    )


def _chosen(
    connection: Connection, problem: Problem, used: Ints
) -> Iterator[tuple[list[tuple[Blob, float]], float]]:
    """Pages of blobs with their files' dates, and how many blobs each stands for.

    Parity and dead members stay where they are, and so do blobs that are changing their kind.
    """

    def pages(which: ColumnElement[bool]) -> Iterator[list[tuple[Blob, float]]]:
        query = select(BLOBS, FILES.c.modified_s).select_from(_WITH_FILES).where(which)
        for rows in connection.execute(
            query.execution_options(yield_per=_ROWS_AT_ONCE)
        ).partitions():
            page = ((Blob.from_row(row[:-1]), row[-1]) for row in rows)
            yield [(b, at_s) for b, at_s in page if not b.coding or (problem.coded and b.is_coded)]

    yield from ((page, 1) for page in pages(BLOBS.c.home == LOOSE))
    totals = Totals(*View(connection).settings().get("totals", ()))
    if problem.coded and totals.stripes:
        for ids, stands_for in _coded_ids(connection, problem.site, totals, used):
            for some in _batches(ids):
                yield from ((page, stands_for) for page in pages(BLOBS.c.id.in_(some)))


def _coded_ids(
    connection: Connection, site: Site, totals: Totals, used: Ints
) -> Iterator[tuple[list[int], float]]:
    """All that are in use or on flash, and a sample of the rest."""
    ids, home = select(BLOBS.c.id), BLOBS.c.home
    loose = connection.scalar(select(func.count()).where(home == LOOSE)) or 0
    if (coded := totals.blobs - loose) <= _SAMPLE_BLOBS:
        yield sorted(connection.scalars(ids.where(home > LOOSE))), 1
        return
    flash = site.volumes.place[~takes_lanes(site)].tolist()
    singled = set(connection.scalars(ids.where(home.in_(flash))))
    for some in _batches(sorted(used.tolist())):
        parts = select(FILES.c.blobs).select_from(_WITH_FILES).where(BLOBS.c.id.in_(some))
        singled.update(*map(decode, connection.scalars(parts)))
    singled.difference_update(connection.scalars(ids.where(home == LOOSE)))
    yield sorted(singled), 1
    drawn = BLOBS.c.id % _PRIME * _GOLDEN % _PRIME < _PRIME * _SAMPLE_BLOBS // coded
    sample = set(connection.scalars(ids.where(home > LOOSE, drawn)))
    yield sorted(sample - singled), coded / _SAMPLE_BLOBS


def _batches(ids: list[int]) -> Iterator[list[int]]:
    return (ids[start : start + BATCH_MAX] for start in range(0, len(ids), BATCH_MAX))


def _found(known: Ints, keys: Ints) -> Ints:
    """Each key's position among the sorted `known`, or else their count."""
    at = np.searchsorted(known, keys)
    return np.where(np.append(known, -1)[at] == keys, at, len(known))


def _files(site: Site, units: Units, rates: Rates) -> Files:
    size_bytes = np.diff(np.append(0, np.cumsum(units.blob_bytes))[units.starts])
    _, file = np.unique(units.keys, return_inverse=True)
    at = _found(rates.keys, units.keys)
    rate_per_s, writes_per_s, service_s = (np.append(column, 0)[at] for column in rates[1:4])
    files = Files(size_bytes, rate_per_s, writes_per_s, units.volumes, units.moved_s)
    return with_ranges(site, files, service_s, np.bincount(file, size_bytes)[file])


def _without(files: Files, conditions: Conditions) -> Conditions:
    """The cluster apart from its files, since the policy is to place all of them."""
    assert files.volumes is not None
    count, size_bytes = len(conditions.writable), files.size_bytes.repeat(files.volumes.shape[1])
    own_bytes = np.bincount(files.volumes.ravel() + 1, size_bytes, count + 1)[1:]
    other_bytes = conditions.stored_bytes - own_bytes - extra_bytes(files, files.extra, count)
    # An offline volume reports no room, but a plan must still be able to leave its copies there.
    stored_bytes = np.maximum(other_bytes, 0) * conditions.readable
    return replace(conditions, stored_bytes=stored_bytes, utilization=np.zeros(count))
