"""Cuts the files that are too large for one volume into blobs, which the simulator places apart."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tiger.arrays import Floats, Ints, spread
from tiger.placement.parity.groups import blob_counts, lane_bytes_max
from tiger.site.model import Site
from workloads.traces.trace import DELETE, READ, WRITE, Requests, Trace


def in_blobs(site: Site, trace: Trace) -> Trace:
    """A file keeps its number for its first blob. Later blobs are numbered after all the files."""
    largest_bytes = trace.size_bytes.copy()
    for requests in trace.batches():
        writes = requests.take(requests.op == WRITE)
        np.maximum.at(largest_bytes, writes.file, writes.size_bytes)
    counts, blob_bytes = blob_counts(site, largest_bytes), lane_bytes_max(site)
    if counts.max() == 1:
        return trace
    owner, later = spread(counts - 1)
    second = trace.file_count + (counts - 1).cumsum() - (counts - 1)
    owners = np.append(np.arange(trace.file_count), owner)

    def share(file: Ints, number: Ints, size_bytes: Ints) -> Ints:
        cut_bytes = (size_bytes - number * blob_bytes).clip(0, blob_bytes)
        return np.where(counts[file] > 1, cut_bytes, size_bytes)

    def batches() -> Iterator[Requests]:
        for requests in trace.batches():
            at, turn = spread(counts[requests.file])
            time_s, op, file, size_bytes = requests.take(at)
            number = counts[file] - 1 - turn
            size_bytes = share(file, number, size_bytes).astype(np.int64)
            unused = (number > 0) & (size_bytes == 0)
            blob = np.where(number > 0, second[file] + number - 1, file).astype(np.int32)
            op[unused & (op == WRITE)] = DELETE
            yield Requests(time_s, op, blob, size_bytes).take(~(unused & (op == READ)))

    def of_owner(values: Floats | None) -> Floats | None:
        if values is None:
            return None
        unknown = np.full(max(trace.file_count - len(values), 0), np.nan)
        return np.append(values, unknown).take(owners)

    numbers = np.append(np.zeros(trace.file_count, int), later + 1)
    size_bytes = share(owners, numbers, trace.size_bytes[owners]).astype(np.int64)
    return replace(
        trace,
        size_bytes=size_bytes,
        existing=trace.existing[owners] & ((numbers == 0) | (size_bytes > 0)),
        batches=batches,
        load_names=lambda: trace.names.gather(owners),
        hint_per_s=of_owner(trace.hint_per_s),
        modified_s=of_owner(trace.modified_s),
        whole_files=trace.file_count,
    )
