"""Replans from the catalogue itself. This runs in the worker, which alone holds every file."""

from dataclasses import dataclass, replace

import numpy as np
from sqlalchemy import select

from master.catalogue import engine
from master.catalogue.records import BLOBS, Blob
from master.steering.rates import Rates
from monitor.control.decision import Decision, Request, decide
from tiger.arrays import Floats, Ints
from tiger.placement.problem import NOWHERE, Conditions, Files
from tiger.policies import load_policy
from tiger.site.model import Site
from tiger.wire.messages import file_key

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

    def expand(self, units: Ints) -> tuple[Ints, Ints]:
        """For each blob of these units: its unit's position in `units`, and its own in `blobs`."""
        counts = self.starts[units + 1] - self.starts[units]
        owner = np.repeat(np.arange(len(units)), counts)
        within = np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]
        return owner, self.starts[units][owner] + within


def replan(address: str, request: Request, rates: Rates) -> BlobDecision:
    problem = request.problem
    units = _load(address, problem.site.volumes.place.tolist(), problem.copies)
    files = _files(problem.site, units, rates)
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


def _load(address: str, places: list[int], copies: int) -> Units:
    volume_at = {place: volume for volume, place in enumerate(places)}
    padding = [NOWHERE] * copies
    query = select(BLOBS)
    numbers, times = [np.zeros((0, 3 + copies), np.int64)], [np.zeros(0)]
    with engine.snapshot(address) as connection:
        for rows in connection.execute(
            query.execution_options(yield_per=_ROWS_AT_ONCE)
        ).partitions():
            table, page = [], list(map(Blob.from_row, rows))
            for blob, name, _, _, model_bytes, _, replicas, _ in page:
                held = [volume_at[r[0]] for r in replicas if r[0] in volume_at]
                table.append((blob, model_bytes, file_key(name), *(held + padding)[:copies]))
            numbers.append(np.array(table, np.int64))
            times.append(np.array([blob.moved_s for blob in page]))
    blobs = np.concatenate(numbers)
    identity = np.column_stack([blobs[:, 2], np.sort(blobs[:, 3:], axis=1)])
    order = np.lexsort(identity.T[::-1])
    blobs, identity, moved_s = blobs[order], identity[order], np.concatenate(times)[order]
    first = np.flatnonzero(np.diff(identity, axis=0, prepend=-2).any(axis=1))
    volumes = blobs[first, 3:].astype(np.int32)
    starts = np.append(first, len(blobs))
    return Units(blobs[:, 0], blobs[:, 1], starts, blobs[first, 2], volumes, moved_s[first])


def _files(site: Site, units: Units, rates: Rates) -> Files:
    """A policy charges each request a whole file, so reads of a range count for their share."""
    size_bytes = np.diff(np.append(0, np.cumsum(units.blob_bytes))[units.starts])
    _, file = np.unique(units.keys, return_inverse=True)
    at = np.searchsorted(rates.keys, units.keys)
    at[np.append(rates.keys, -1)[at] != units.keys] = len(rates.keys)
    rate_per_s, writes_per_s, service_s = (np.append(column, 0)[at] for column in rates[1:])
    first = np.maximum(units.volumes[:, 0], 0)
    file_bytes = np.bincount(file, size_bytes)[file]
    whole_s = site.volumes["access_s"][first] + file_bytes / site.volumes["transfer_bytes_s"][first]
    share = np.minimum(np.divide(service_s, whole_s, out=np.ones(len(at)), where=service_s > 0), 1)
    return Files(size_bytes, rate_per_s * share, writes_per_s * share, units.volumes, units.moved_s)


def _without(files: Files, conditions: Conditions) -> Conditions:
    """The cluster apart from its files, since the policy is to place all of them."""
    assert files.volumes is not None
    count, size_bytes = len(conditions.writable), files.size_bytes.repeat(files.volumes.shape[1])
    own_bytes = np.bincount(files.volumes.ravel() + 1, size_bytes, count + 1)[1:]
    # An offline volume reports no room, but a plan must still be able to leave its copies there.
    stored_bytes = np.maximum(conditions.stored_bytes - own_bytes, 0) * conditions.readable
    return replace(conditions, stored_bytes=stored_bytes, utilization=np.zeros(count))
