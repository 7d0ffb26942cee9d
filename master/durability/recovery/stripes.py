"""Decides which of the stripes that a recovery found are kept, and what each blob is to them."""

from collections import defaultdict
from collections.abc import Container, Mapping
from typing import Literal

from master.catalogue.records import NEVER_MOVED_S, Blob, Coding, Replica, StripeRow
from tiger.wire.stripes import Member, extents


def with_codings(
    rows: Mapping[int, StripeRow],
    named: Mapping[int, Blob],
    replicas: Mapping[int, list[Replica]],
    undecided: Container[int],
) -> dict[int, Blob]:
    """A row for each blob of these stripes.

    Parity is right whether or not it was ever committed, since blobs never change. But only a blob
    that looks as a finished coding leaves it relies on parity. Any other gets its copies again.
    """
    blobs: dict[int, Blob] = {}
    stripes, ranges = defaultdict[int, dict[int, int]](dict), defaultdict[int, list[Member]](list)
    for stripe, header, _ in rows.values():
        for *_, member in stripe.members():
            stripes[member.blob][stripe.id] = len(stripe.parity)
            ranges[member.blob].append(member)
        for _, extent in extents(stripe, header):
            if extent.blob in stripe.parity:
                model_bytes = len(header) + stripe.lane_model_bytes
                sizes, held = (extent.blob_bytes, model_bytes), replicas.get(extent.blob, [])
                coding = Coding((stripe.id,), 1 + len(stripe.parity) * (len(held) > 1), "parity")
                blobs[extent.blob] = Blob(extent.blob, "", 0, *sizes, NEVER_MOVED_S, held, coding)
    for blob_id, members in ranges.items():
        sizes, held = (
            (members[0].blob_bytes, members[0].blob_model_bytes),
            replicas.get(blob_id, []),
        )
        blob = named.get(blob_id) or Blob(blob_id, "", 0, *sizes, NEVER_MOVED_S, held)
        coded = len(blob.replicas) <= 1 and (not blob.name or _cover_once(members))
        copies = 1 if coded else max(stripes[blob_id].values()) + 1
        role: Literal["member", "undecided"] = "member"
        if not blob.name and blob_id in undecided:
            role = "undecided"
        blobs[blob_id] = blob._replace(coding=Coding(tuple(stripes[blob_id]), copies, role))
    return blobs


def _cover_once(members: list[Member]) -> bool:
    end_bytes = 0
    for member in sorted(members, key=lambda one: (one.offset_bytes, one.size_bytes)):
        if member.offset_bytes != end_bytes:
            return False
        end_bytes += member.size_bytes
    return end_bytes == members[0].blob_bytes
