"""Works out the files from an old catalogue, the change log and the labels on copies."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from master.catalogue.records import (
    NEVER_MOVED_S,
    RELABEL,
    Blob,
    Deleted,
    Errand,
    File,
    Refused,
    Replica,
    decode_change,
)
from master.catalogue.store import ID_MAX
from master.catalogue.view import PAST_EVERY_NAME, View
from tiger.wire.limits import BATCH_MAX
from tiger.wire.messages import Copy, Label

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
                    unseen = [r for r in blob.replicas if r.place not in self.scanned]
                    labels = {file.version: file.label(blob.offset_bytes)}
                    self.known[blob.id] = Known(blob._replace(replicas=unseen), labels)
            start = files[-1].name.encode() + b"\0"

    def add_copies(self, copies: Iterable[Copy]) -> None:
        for place, blob_id, generation, size_bytes, model_bytes, label in copies:
            if generation <= self._dropped.get((place, blob_id), 0):
                continue
            self.leftovers.add(blob_id)
            if blob_id not in self.known:
                dead = any(low <= blob_id < high for low, high in self.decided)
                if dead or max(generation, label.version) >= ID_MAX:
                    continue
                new = Blob(blob_id, "", 0, size_bytes, model_bytes, NEVER_MOVED_S, [])
                self.known[blob_id] = Known(new, {})
            blob, labels = self.known[blob_id]
            blob.replicas.append(Replica(place, generation))
            oldest = self.oldest_labels.get(blob_id, label.version)
            self.oldest_labels[blob_id] = min(oldest, label.version) if label.etag else 0
            if label.etag or label.version not in labels:  # a stream's first label has no ETag
                labels[label.version] = label

    def files(self, changes: dict[int, bytes]) -> Iterator[tuple[File, list[Blob]]]:
        """The newest whole version of each name. Other blobs stay on their volumes as leftovers."""
        names: set[str] = set()
        taken: set[int] = set()  # by a newer version, as the parts of a composed file are
        for _, pieces in sorted(self._living_versions(changes).items(), reverse=True):
            if (whole := self._whole(pieces)) and taken.isdisjoint(whole[0].blobs):
                taken.update(whole[0].blobs)
                if whole[0].name not in names:
                    names.add(whole[0].name)
                    self.leftovers.difference_update(whole[0].blobs)
                    yield whole

    def _living_versions(self, changes: dict[int, bytes]) -> dict[tuple[int, str], list[Piece]]:
        deleted: dict[str, int] = {}
        refused: dict[tuple[str, int], int] = {}
        for number, packed in sorted(changes.items()):
            change = decode_change(packed)
            if isinstance(change, Deleted):
                deleted[change.name] = max(change.version, deleted.get(change.name, 0))
            elif isinstance(change, Refused):
                refused[change.name, change.version] = number
            else:
                rest = change.size_bytes, change.etag, change.modified_s, change.metadata
                for blob_id, offset_bytes in change.offsets_bytes.items():
                    if known := self.known.get(blob_id):
                        label = Label(change.name, change.version, offset_bytes, *rest)
                        known.labels[change.version] = label
        versions = defaultdict(list)
        for blob, labels in self.known.values():
            for version, label in labels.items():
                name = label.name
                if version > deleted.get(name, 0) and blob.id > refused.get((name, version), 0):
                    versions[version, name].append((label, blob))
        return versions

    def _whole(self, pieces: list[Piece]) -> tuple[File, list[Blob]] | None:
        if not (self.trusts_listed or any(blob.replicas for _, blob in pieces)):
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
        return File(
            name, version, size_bytes, etag, modified_s, metadata, version, ids, version
        ), blobs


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
