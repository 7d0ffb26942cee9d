"""The payload of every kind of stored record. docs/formats.md describes them.

A map's keys and an array's tag and order are the format, and no Python name is. A new key needs a
default, and a new field of an array goes last.
"""

from math import inf
from typing import Any

from msgspec import Struct, field

from tiger.wire.messages import Label
from tiger.wire.stripes import DEAD, PARITY, UNDECIDED


class _Map(Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    pass


class _Array(Struct, array_like=True, forbid_unknown_fields=True, gc=False):
    pass


# On a volume


class FileLabel(_Map, tag_field="is", tag="file"):
    name: str = field(name="name")
    version: int = field(name="version")
    offset_bytes: int = field(name="at")
    file_bytes: int = field(name="of")
    etag: str = field(name="etag")
    modified_s: float = field(name="time")
    metadata: dict[str, str] = field(name="meta", default_factory=dict)


class ParityLabel(_Map, tag_field="is", tag="parity"):
    pass


class DeadLabel(_Map, tag_field="is", tag="dead"):
    pass


class UndecidedLabel(_Map, tag_field="is", tag="undecided"):
    pass


StoredLabel = FileLabel | ParityLabel | DeadLabel | UndecidedLabel
NAMELESS: dict[type[ParityLabel | DeadLabel | UndecidedLabel], Label] = {
    ParityLabel: PARITY,
    DeadLabel: DEAD,
    UndecidedLabel: UNDECIDED,
}


def stored_label(label: Label) -> StoredLabel:
    name, version, offset_bytes, file_bytes, etag, modified_s, metadata = label
    if not name:
        return next(kind for kind, nameless in NAMELESS.items() if label == nameless)()
    return FileLabel(name, version, offset_bytes, file_bytes, etag, modified_s, metadata)


def wire_label(label: StoredLabel) -> Label:
    if not isinstance(label, FileLabel):
        return NAMELESS[type(label)]
    part = label.name, label.version, label.offset_bytes, label.file_bytes
    return Label(*part, label.etag, label.modified_s, label.metadata)


class CopyRecord(_Array):
    """Its frames follow it."""

    blob: int
    generation: int
    size_bytes: int
    model_bytes: int
    label: StoredLabel


class LabelNote(_Array):
    head_offset: int
    blob: int | None
    label: StoredLabel


class DropNote(_Array):
    head_offset: int
    blob: int | None


# In `index-I`


class PageEvent(_Array, tag="page"):
    rows: bytes


class SegmentsEvent(_Array, tag="segments"):
    segments: list[tuple[int, int, int]]
    """Number, end and live bytes."""


class TotalsEvent(_Array, tag="totals"):
    """It ends a checkpoint."""

    serial: str
    newest_segment: int
    model_bytes: int
    quarantined: int
    own_files: int


class PutEvent(_Array, tag="put"):
    rows: list[bytes]


class DropEvent(_Array, tag="drop"):
    blobs: list[int]


class DeadEvent(_Array, tag="dead"):
    rows: list[bytes]


class DeadNotedEvent(_Array, tag="dead-noted"):
    files: list[tuple[str, int]]


class DeferEvent(_Array, tag="defer"):
    drops: list[tuple[int, int]]


class LabelsEvent(_Array, tag="labels"):
    labels: list[tuple[int, StoredLabel]]


class LabelsNotedEvent(_Array, tag="labels-noted"):
    blobs: list[int]


class EndsEvent(_Array, tag="ends"):
    segments: list[tuple[int, int]]


class RemovedEvent(_Array, tag="removed"):
    segments: list[int]


IndexEvent = (
    PageEvent
    | SegmentsEvent
    | TotalsEvent
    | PutEvent
    | DropEvent
    | DeadEvent
    | DeadNotedEvent
    | DeferEvent
    | LabelsEvent
    | LabelsNotedEvent
    | EndsEvent
    | RemovedEvent
)


class IndexRecord(_Array):
    events: list[IndexEvent]


# In `node`


class StoredSchedule(_Array):
    wake_s: float
    ready_s: float
    free_s: float
    sleep_s: float
    day: float
    starts: float


class StoredPower(_Map):
    schedule: StoredSchedule = field(name="timeline")
    before: StoredSchedule = field(name="previous")
    begins_s: float = field(name="begins")
    settled_s: float = field(name="counted")
    seconds: list[float] = field(name="seconds")
    joules: float = field(name="joules")
    wakes: dict[str, int] = field(name="wakes")
    wake_cause: str = field(name="cause")
    kept: bool = field(name="kept")
    awake_until_s: float = field(name="until")


class ScrubProgress(_Map):
    scrubbed_s: float = field(name="last")
    """When the last finished pass began, or else when the volume was first seen."""
    finished: bool = field(name="finished", default=False)
    lead_s: float = field(name="lead", default=0.0)
    began_s: float | None = field(name="began", default=None)
    after_blob: int = field(name="after", default=-1)
    steps: int = field(name="steps", default=0)
    asked_s: float | None = field(name="asked", default=None)


class StoredVolume(_Map):
    serial: str = field(name="serial", default="")
    """Empty if the volume exists, but has not been seen since the state was lost."""
    mounted: bool = field(name="mounted", default=False)
    """Whether it has been seen on a filesystem of its own."""
    space: tuple[int, int] = field(name="space", default=(0, 0))
    power: StoredPower | None = field(name="power", default=None)
    scrub: ScrubProgress | None = field(name="scrub", default=None)


class NodeState(_Map):
    """All that a node remembers, apart from its indexes."""

    cluster_id: str = field(name="cluster")
    node: int = field(name="node")
    serial: str = field(name="serial", default="")
    seen: tuple[int, int] = field(name="seen", default=(0, 0))
    revoked: list[str] = field(name="revoked", default_factory=list)
    model_s: float = field(name="time", default=-inf)
    born_s: float | None = field(name="born", default=None)
    """Since when the chassis has drawn its present watts."""
    past_joules: float = field(name="past", default=0.0)
    """Of the chassis before that, and of enclosures that have gone."""
    record: dict[str, Any] | None = field(name="record", default=None)
    """The master's description of the node."""
    record_of: tuple[int, int] = field(name="record_of", default=(0, 0))
    """The term and the epoch in which that was asked for."""
    volumes: dict[int, StoredVolume] = field(name="volumes", default_factory=dict)
    enclosures: dict[int, tuple[float, float]] = field(name="enclosures", default_factory=dict)
    """Joules, and the time up to which they count."""


# In `catalogue` and `changes`


class SnapshotHead(_Array):
    """The snapshot follows it, as the frames of blob 0."""

    taken: tuple[int, int]
    size_bytes: int


class ChangesRecord(_Array):
    changes: list[tuple[int, bytes]]


KINDS: dict[int, type[Struct]] = {
    1: CopyRecord,
    2: LabelNote,
    3: DropNote,
    5: NodeState,
    6: IndexRecord,
    7: SnapshotHead,
    8: ChangesRecord,
}
