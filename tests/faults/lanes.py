"""What the judge asks of stripes, worked out apart from the master's own code."""

from tiger.topology.places import node_of


def has_left(blob):
    """Whether it is on its way out of its stripes."""
    return blob.coding is not None and blob.coding.copies != 1


def stripe_fault(stripe, blobs):
    """Each lane has racks of its own, apart from blobs that have left parity."""
    lanes = [[member.blob for member in lane] for lane in stripe.lanes]
    owners = {}
    for lane, ids in enumerate(lanes + [[blob] for blob in stripe.parity]):
        for blob in map(blobs.get, ids):
            if blob is None or blob.coding is None or stripe.id not in blob.coding.stripes:
                return f"stripe {stripe.id} has lost one of {ids}"
            for rack in map(node_of, blob.places) if blob.is_coded else ():
                if owners.setdefault(rack, lane) != lane:
                    return f"two lanes of stripe {stripe.id} share the rack of {blob}"
    return None


def protection_fault(blob, before, blobs, stripes, spec):
    """A blob keeps the copies that it had or that the site asks for, or is whole in stripes."""
    old = before.get(blob.id)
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
    # A recovery may bring back a stripe whose lanes have since met, but nothing else makes one.
    sound = [one for one in own if one.parity[0] not in before or not stripe_fault(one, before)]
    return next(filter(None, (stripe_fault(one, blobs) for one in sound)), None)


def extra_fault(blob, topology):
    """The other checks never count an extra copy, so no blob's safety can rest on one."""
    place = blob.extra.place
    if not blob.name or place in blob.places or topology.volume(place).hardware.disk.spins:
        return f"{blob} may not have that extra copy"
    return None
