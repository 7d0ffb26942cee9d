"""Works out the files from an old catalogue, the change log and the labels on copies."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from master.catalogue.records import (
    NEVER_MOVED_S,
    RELABEL,
    Blob,
    Change,
    Deleted,
    Errand,
    File,
    Refused,
    Relabelled,
    Replica,
    StripeRow,
)
from master.catalogue.store import ID_MAX
from master.catalogue.versions import GRANTED, without
from master.catalogue.view import PAST_EVERY_NAME, View
from tiger.wire.limits import BATCH_MAX
from tiger.wire.messages import Copy, Label
from tiger.wire.stripes import DEAD, PARITY, UNDECIDED, unpack_labels
from tiger.wire.versions import RANK, stamp_of

Piece = tuple[Label, Blob]


class Known(NamedTuple):
    """A blob with each label that it has had. A new one reaches its copies at different times."""

    blob: Blob
    labels: dict[int, Label]
    """By version."""


@dataclass
class Evidence:
    scanned: set[int]
    """The places whose copies are added."""
    decided: list[tuple[int, int]] = field(default_factory=list)
    """The ranges of ids in which the old catalogue lists every blob that lived."""
    trusts_listed: bool = True
    """Whether a file that the old catalogue lists still exists though no volume has it."""
    errands: list[Errand] = field(default_factory=list)
    old_files: dict[str, File] = field(default_factory=dict)
    known: dict[int, Known] = field(default_factory=dict)
    leftovers: set[int] = field(default_factory=set)
    """The blobs that some volume has."""
    oldest_labels: dict[int, int] = field(default_factory=dict)
    """By blob, the lowest version that a copy's label has; 0 if one lacks its ETag."""
    stripes: dict[int, StripeRow] = field(default_factory=dict)
    replicas: dict[int, list[Replica]] = field(default_factory=dict)
    """Of blobs that no file may have, but that a stripe may need."""
    unread_parity: dict[int, Copy] = field(default_factory=dict)
    """By blob, the parity of stripes that are not known yet."""
    dead: set[int] = field(default_factory=set)
    """Members whose files are known to be gone."""
    extras: set[int] = field(default_factory=set)
    """The generations of the copies that the old catalogue lists as extra."""
    _dropped: dict[tuple[int, int], int] = field(default_factory=dict)

    def add_catalogue(self, view: View) -> None:
        """Call this first. It vouches for copies on the volumes that could not be scanned."""
        self.errands = [errand for errand in view.all_errands() if errand.generation != RELABEL]
        for _, _, place, blob_id, generation in self.errands:
            self._dropped[place, blob_id] = max(generation, self._dropped.get((place, blob_id), 0))
        start = b""
        while files := view.files_between(start, PAST_EVERY_NAME, BATCH_MAX):
            blobs = view.blobs(blob for file in files for blob in file.blobs)
            for file in files:
                self.old_files[file.name] = file
                for blob in file.parts(blobs):
                    unseen = [r for r in blob.stored if r.place not in self.scanned]
                    if blob.extra:
                        self.extras.add(blob.extra.generation)
                    labels = {file.version: file.label(blob.offset_bytes)}
                    plain = blob._replace(replicas=unseen, coding=None, extra=None)
                    self.known[blob.id] = Known(plain, labels)
            start = files[-1].name.encode() + b"\0"
        self.stripes = view.stripes(view.stripe_ids())
        for row in self.stripes.values():
            for blob in view.blobs(set(row.stripe.blobs()) - self.known.keys()).values():
                self.replicas[blob.id] = [r for r in blob.replicas if r.place not in self.scanned]
                if blob.label({}) == DEAD:
                    self.dead.add(blob.id)
                elif blob.label({}) == UNDECIDED:
                    label = unpack_labels(row.stripe)[blob.id]
                    self._learn(blob.id, blob.size_bytes, blob.model_bytes, label)

    def add_copies(self, copies: Iterable[Copy]) -> None:
        for copy in copies:
            place, blob_id, generation, size_bytes, model_bytes, label = copy
            if generation <= self._dropped.get((place, blob_id), 0):
                continue
            self.leftovers.add(blob_id)
            if generation >= ID_MAX:
                continue
            oldest = self.oldest_labels.get(blob_id, label.version)
            self.oldest_labels[blob_id] = min(oldest, label.version) if label.etag else 0
            if label == DEAD:
                self.dead.add(blob_id)
            if label == PARITY and blob_id not in self.replicas and not self._is_decided(blob_id):
                self.unread_parity[blob_id] = copy
            known = self._learn(blob_id, size_bytes, model_bytes, label)
            held = known.blob.replicas if known else self.replicas.setdefault(blob_id, [])
            held.append(Replica(place, generation))

    def add_stripe(self, row: StripeRow) -> None:
        """Its header names the members that are on no volume. Call this after the last copies."""
        self.stripes[row.stripe.id], labels = row, unpack_labels(row.stripe)
        for blob in row.stripe.parity:
            self.unread_parity.pop(blob, None)
        for *_, member in row.stripe.members():
            self._learn(
                member.blob, member.blob_bytes, member.blob_model_bytes, labels[member.blob]
            )

    def usable_stripes(self) -> dict[int, StripeRow]:
        """Those with some parity left. A current catalogue's may yet have theirs rebuilt."""
        return {
            stripe: row
            for stripe, row in sorted(self.stripes.items())
            if self.trusts_listed or any(map(self.replicas.get, row.stripe.parity))
        }

    def all_replicas(self) -> dict[int, list[Replica]]:
        return self.replicas | {blob: known.blob.replicas for blob, known in self.known.items()}

    def _is_decided(self, blob: int) -> bool:
        return any(low <= blob < high for low, high in self.decided)

    def _learn(self, blob: int, size_bytes: int, model_bytes: int, label: Label) -> Known | None:
        if blob not in self.known:
            if not label.name or label.version >= ID_MAX or self._is_decided(blob):
                return None
            held = self.replicas.pop(blob, [])
            self.known[blob] = Known(
                Blob(blob, "", 0, size_bytes, model_bytes, NEVER_MOVED_S, held), {}
            )
        labels = self.known[blob].labels
        if label.name and (
            label.etag or label.version not in labels
        ):  # a stream's has none at first
            labels[label.version] = label
        return self.known[blob]

    def files(self, changes: dict[int, Change]) -> Iterator[tuple[File, list[Blob]]]:
        """Each whole version that is not known to be gone, newest first, and then the markers."""
        taken: set[int] = set()  # by a newer version, as the parts of a composed file are
        coded = {blob for row in self.usable_stripes().values() for blob in row.stripe.blobs()}
        deleted: dict[str, int] = {}
        for change in changes.values():
            if isinstance(change, Deleted):
                deleted[change.name] = max(change.version, deleted.get(change.name, 0))
        for _, pieces in sorted(self._living_versions(changes, deleted).items(), reverse=True):
            if (whole := self._whole(pieces, coded)) and taken.isdisjoint(whole[0].blobs):
                taken.update(whole[0].blobs)
                yield whole
        for marker in self._markers(changes.values()):
            if marker.version > deleted.get(marker.name, 0):
                yield marker, []

    def _markers(self, changes: Iterable[Change]) -> Iterable[File]:
        markers = {name: file for name, file in self.old_files.items() if not file.blobs}
        for one in changes:
            if isinstance(one, Relabelled) and not (
                one.offsets_bytes or self._is_decided(one.version)
            ):
                entry = one.name, one.version, 0, "", one.modified_s, one.metadata
                begun = stamp_of(one.metadata[RANK])
                markers.setdefault(one.name, File(*entry, one.version, [], begun))
        return markers.values()

    def _living_versions(
        self, changes: dict[int, Change], deleted: dict[str, int]
    ) -> dict[tuple[int, str], list[Piece]]:
        refused: dict[tuple[str, int], int] = {}
        for number, change in changes.items():
            if isinstance(change, Refused):
                refused[change.name, change.version] = number
            elif isinstance(change, Relabelled):
                rest = change.size_bytes, change.etag, change.modified_s, change.metadata
                for blob_id, offset_bytes in change.offsets_bytes.items():
                    if known := self.known.get(blob_id):
                        label = Label(change.name, change.version, offset_bytes, *rest)
                        known.labels[change.version] = label
        versions = defaultdict(list)
        for blob, labels in self.known.values():
            # The log may have forgotten why the labels from before the old catalogue's are void.
            listed = self.old_files[blob.name].version if blob.name else 0
            for version, label in labels.items() if blob.id not in self.dead else ():
                name = label.name
                if version > max(deleted.get(name, 0), listed - 1) and blob.id > refused.get(
                    (name, version), 0
                ):
                    versions[version, name].append((label, blob))
        return versions

    def _whole(self, pieces: list[Piece], coded: set[int]) -> tuple[File, list[Blob]] | None:
        if not (self.trusts_listed or any(b.replicas or b.id in coded for _, b in pieces)):
            return None  # on no volume, so deleted since the old catalogue
        # A write that was tried twice has left its bytes twice, perhaps cut in other places.
        pieces.sort(key=lambda piece: piece[1].id)
        if not (chain := _chain(pieces) or _chain(pieces[::-1])):
            return None
        name, version, _, size_bytes, etag, modified_s, metadata = chain[0][0]
        blobs = [blob._replace(name=name, offset_bytes=label.offset_bytes) for label, blob in chain]
        ids = [blob.id for blob in blobs]
        if (old := self.old_files.get(name)) and (old.version, old.blobs) == (version, ids):
            return old, blobs
        etag = etag or f"{version:032x}-{len(ids)}"  # the dash tells S3 clients that it is no MD5
        if version < min(ids):  # a first label, which a client wrote
            metadata = without(metadata, GRANTED)
        begun = stamp_of(metadata[RANK]) if RANK in metadata else version
        entry = name, version, size_bytes, etag, modified_s, metadata
        return File(*entry, version, ids, begun), blobs


def _chain(pieces: list[Piece]) -> list[Piece]:
    """The first pieces that cover the file end to end, with any empty ones; or none."""
    at_offset = defaultdict(list)
    for piece in pieces:
        at_offset[piece[0].offset_bytes].append(piece)
    chain: list[Piece] = []
    covered_bytes, file_bytes = 0, pieces[0][0].file_bytes
    while here := at_offset.pop(covered_bytes, None):
        filled = [piece for piece in here if piece[1].size_bytes]
        chain += [piece for piece in here if not piece[1].size_bytes] + filled[:1]
        covered_bytes += filled[0][1].size_bytes if filled else 0
    return chain if covered_bytes == file_bytes else []
