"""What the judge asks of stripes, worked out apart from the master's own code."""

from tiger.topology.places import node_of


def has_left(blob):
    """Whether it is on its way out of its stripes."""
    return blob.coding is not None and blob.coding.copies != 1


def stripe_fault(stripe, blobs, width=None):
    """Each lane has racks of its own, apart from blobs that have left parity."""
    lanes = [[member.blob for member in lane] for lane in stripe.lanes]
    owners, parity = {}, len(stripe.parity)
    for lane, ids in enumerate(lanes + [[blob] for blob in stripe.parity]):
        for blob in map(blobs.get, ids):
            if blob is None or blob.coding is None or stripe.id not in blob.coding.stripes:
                return f"stripe {stripe.id} has lost one of {ids}"
            for rack in map(node_of, blob.places) if blob.is_coded else ():
                if owners.setdefault(rack, lane) != lane:
                    return f"two lanes of stripe {stripe.id} share the rack of {blob}"
    if width is not False and (len(lanes), parity) != width:
        return f"stripe {stripe.id} is not of the site's width"
    return None


def protection_fault(old, blob, blobs, stripes, spec):
    """A blob keeps the copies that it had or that the site asks for, or is whole in stripes."""
    had = spec.min_copies if old is None else len(old.replicas)
    if blob.coding is None:
        had = spec.copies if old and old.coding else had
        enough = len(blob.replicas) >= min(had, spec.copies)
        return None if enough else f"{old} was left as {blob}"
    if not set(blob.coding.stripes) <= stripes.keys():
        return f"{blob} has lost a stripe"
    if blob.coding.stripes and not blob.replicas and (old is None or old.replicas):
        return f"{old} was left as {blob}"
    if not blob.is_coded or (old and (old.replicas, old.coding) == (blob.replicas, blob.coding)):
        return None
    own = [stripes[stripe] for stripe in blob.coding.stripes]
    ranges = [member for one in own for *_, member in one.members() if member.blob == blob.id]
    if blob.name and sum(member.size_bytes for member in ranges) != blob.size_bytes:
        return f"{blob} relies on stripes that do not cover it"
    moved = old is None or old.places != blob.places
    return next(filter(None, (stripe_fault(one, blobs, False) for one in own if moved)), None)
