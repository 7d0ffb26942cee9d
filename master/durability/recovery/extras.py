"""Tells extra copies from the others, since their labels are the same.

A wrong guess costs only work: repair replaces what a blob then lacks, and drops what is spare.
"""

from collections.abc import Container, Iterable, Mapping
from math import inf
from operator import attrgetter

from master.catalogue.records import Blob, StripeRow
from tiger.topology.model import Topology


def with_extras(
    blobs: Iterable[Blob], rows: Mapping[int, StripeRow], listed: Container[int], topology: Topology
) -> dict[int, Blob]:
    """Those whose newest copy on flash is listed as extra, or is one that they did not need."""
    places = topology.places("active", "draining")
    if not (flash := {at for at in places if not topology.volume(at).hardware.disk.spins}):
        return {}
    last_stripe = {blob: stripe for stripe in sorted(rows) for blob in rows[stripe].stripe.blobs()}
    found = {}
    for blob in blobs:
        if not (on_flash := [replica for replica in blob.replicas if replica.place in flash]):
            continue
        extra = max(on_flash, key=attrgetter("generation"))
        rest = [replica for replica in blob.replicas if replica != extra]
        # One from before its stripe may be a sign that the coding was never committed.
        since_coded = len(rest) <= 1 and extra.generation > last_stripe.get(blob.id, inf)
        if extra.generation in listed or since_coded or len(rest) >= topology.copies:
            found[blob.id] = blob._replace(replicas=rest, extra=extra)
    return found
