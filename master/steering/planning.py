"""Replans from the catalogue itself. This runs in the worker, which alone holds every file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sqlalchemy import Connection, Select, select

from master.catalogue import engine
from master.catalogue.records import BLOBS, FILES, Blob
from master.steering.rates import Rates
from monitor.control.decision import Decision, Request, decide
from monitor.control.estimator import with_ranges
from tiger.arrays import Floats, Ints
from tiger.placement.problem import NOWHERE, Conditions, Files, Problem
from tiger.policies import load_policy
from tiger.site.model import Site
from tiger.wire.messages import file_key
from tiger.wire.versions import OLD

_ROWS_AT_ONCE = 50_000


@dataclass(frozen=True, eq=False)
class BlobDecision:
    """A decision in terms of blobs, which is all that the master needs back."""

    decision: Decision
    """Its `moves.file` and `reordered` hold blob ids."""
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
    moved_s: Floats
    folder: Ints
    modified_s: Floats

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
    units = _load(address, problem)
    age_s = (wall_s - units.modified_s).clip(0) * speed
    files = replace(_files(problem.site, units, rates), folder=units.folder, age_s=age_s)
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
    return BlobDecision(by_blob, units.keys[decision.moves.file[move]], move)


def _load(address: str, problem: Problem) -> Units:
    volume_at = {place: at for at, place in enumerate(problem.site.volumes.place.tolist())}
    copies, padding = problem.copies, [NOWHERE] * problem.copies
    numbers, times = [np.zeros((0, 4 + copies), np.int64)], [np.zeros(0)]
    with engine.snapshot(address) as connection:
        for rows in _pages(connection, select(BLOBS)):
            table, page = [], [b for b in map(Blob.from_row, rows) if _is_planned(b, problem)]
            moved_times_s = []
            for blob, name, _, _, model_bytes, moved_at_s, replicas, _ in page:
                if not (held := [volume_at[r[0]] for r in replicas if r[0] in volume_at]):
                    continue  # it waits to be rebuilt
                moved_times_s.append(moved_at_s)
                # No rate or date is known under a negative key, so an old version is cold.
                key = ~file_key(name) if name.startswith(OLD) else file_key(name)
                keys = file_key(name.rpartition("/")[0]), key
                table.append((blob, model_bytes, *keys, *(held + padding)[:copies]))
            numbers.append(np.array(table, np.int64).reshape(-1, 4 + copies))
            times.append(np.array(moved_times_s))
        dated_keys, modified_s = _dates(connection)
    blobs = np.concatenate(numbers)
    identity = np.column_stack([blobs[:, 3], np.sort(blobs[:, 4:], axis=1)])
    order = np.lexsort(identity.T[::-1])
    blobs, identity, moved_s = blobs[order], identity[order], np.concatenate(times)[order]
    first = np.flatnonzero(np.diff(identity, axis=0, prepend=-2).any(axis=1))
    keys = blobs[first, 3]
    return Units(
        blobs=blobs[:, 0],
        blob_bytes=blobs[:, 1],
        starts=np.append(first, len(blobs)),
        keys=keys,
        volumes=blobs[first, 4:].astype(np.int32),
        moved_s=moved_s[first],
        folder=np.unique(blobs[first, 2], return_inverse=True)[1],
        modified_s=np.append(modified_s, 0)[_found(dated_keys, keys)],
    )


def _is_planned(blob: Blob, problem: Problem) -> bool:
    """Parity and dead members stay where they are, and so do blobs that are changing their kind."""
    return bool(blob.name) and (blob.coding is None or (problem.coded and blob.is_coded))


def _pages(connection: Connection, query: Select[Any]) -> Iterator[Sequence[Any]]:
    return connection.execute(query.execution_options(yield_per=_ROWS_AT_ONCE)).partitions()


def _dates(connection: Connection) -> tuple[Ints, Floats]:
    """When each file was written, in order of key. A wrong date could only misplace a file."""
    keys, times = [np.zeros(0, np.int64)], [np.zeros(0)]
    for rows in _pages(connection, select(FILES.c.name, FILES.c.modified_s)):
        keys.append(np.array([file_key(name.decode(errors="replace")) for name, _ in rows]))
        times.append(np.array([modified_s for _, modified_s in rows], float))
    order = (joined := np.concatenate(keys)).argsort()
    return joined[order], np.nan_to_num(np.concatenate(times)[order])


def _found(known: Ints, keys: Ints) -> Ints:
    """Each key's position among the sorted `known`, or else their count."""
    at = np.searchsorted(known, keys)
    return np.where(np.append(known, -1)[at] == keys, at, len(known))


def _files(site: Site, units: Units, rates: Rates) -> Files:
    size_bytes = np.diff(np.append(0, np.cumsum(units.blob_bytes))[units.starts])
    _, file = np.unique(units.keys, return_inverse=True)
    at = _found(rates.keys, units.keys)
    rate_per_s, writes_per_s, service_s = (np.append(column, 0)[at] for column in rates[1:])
    files = Files(size_bytes, rate_per_s, writes_per_s, units.volumes, units.moved_s)
    return with_ranges(site, files, service_s, np.bincount(file, size_bytes)[file])


def _without(files: Files, conditions: Conditions) -> Conditions:
    """The cluster apart from its files, since the policy is to place all of them."""
    assert files.volumes is not None
    count, size_bytes = len(conditions.writable), files.size_bytes.repeat(files.volumes.shape[1])
    own_bytes = np.bincount(files.volumes.ravel() + 1, size_bytes, count + 1)[1:]
    # An offline volume reports no room, but a plan must still be able to leave its copies there.
    stored_bytes = np.maximum(conditions.stored_bytes - own_bytes, 0) * conditions.readable
    return replace(conditions, stored_bytes=stored_bytes, utilization=np.zeros(count))
