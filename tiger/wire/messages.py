"""The records inside messages. On the wire each is a msgpack array in field order.

A file is a list of parts, and the bytes of a part are a *blob*, which never changes. Blob ids,
versions, generations and terms all come from one counter in the master and are never reused.
A *place* names a volume by its node and its index there, so it survives changes to the site.
"""

from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct
from msgspec.msgpack import Ext
from xxhash import xxh3_64_intdigest

from tiger.topology.places import index_of as index_of
from tiger.topology.places import node_of as node_of
from tiger.topology.places import place_of as place_of

Id = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Health = Literal["ok", "missing", "failed"]


def describe(place: int) -> str:
    return f"node {node_of(place)} volume {index_of(place)}"


def file_key(name: str) -> int:
    """What the access monitor counts under, so that a file's history outlives an overwrite."""
    return xxh3_64_intdigest(name.encode()) >> 1


class _Record(Struct, array_like=True, gc=False):
    """For those that users never see, since it costs a third as much as a named tuple."""


# Between a client and the master


class Wanted(_Record):
    """Room for a new file."""

    name: str
    size_bytes: int
    model_bytes: int
    """The size that the disk model and placement use; larger than `size_bytes` in a replay."""
    rate_per_s: float | None = None
    near: str | None = None
    """Use the volumes of this file, as the parts of one upload should."""
    begun: Id = 0
    """The stamp of this write's first try, if it has had one."""
    if_version: Id | None = None
    """Commit only over this version; 0 means only if the name is free."""


class Part(NamedTuple):
    """Where a blob is, in read order, or where a new one goes."""

    blob: int
    size_bytes: int
    model_bytes: int
    places: list[int]


class Ticket(_Record):
    """Lets datanodes store one part. See `tiger.wire.tickets`."""

    issued: Id
    places: list[int]
    signature: bytes


class Grant(_Record):
    parts: list[Part]
    ticket: Ticket
    """For the first part. Each other is asked for when its turn comes."""


class Grants(NamedTuple):
    files: list[Grant | Ext]
    begun: int
    """The stamp of the first file, unless it brought its own. The others count up from it."""
    urls: dict[int, str]
    min_copies: int
    now_s: float
    lease_s: float
    permits: dict[int, bytes] | None = None
    """For a scoped key, by blob. See `tiger.wire.permits`."""


class Written(_Record):
    """An upload to commit: its first blob, and for each part the places that synced it."""

    blob: Id
    synced: list[list[int]]
    etag: str
    metadata: dict[str, str]


class Entry(NamedTuple):
    """One version of a file."""

    name: str
    version: int
    size_bytes: int
    etag: str
    modified_s: float
    metadata: dict[str, str]


class Located(NamedTuple):
    """One version of a file, and where its parts were when it was looked up."""

    entry: Entry
    parts: list[Part]
    cold: bool
    """Whether reading it waits for a disk to spin up."""
    rebuilders: tuple[int, ...] = ()
    """Nodes that can rebuild its parts from parity, should their copies fail."""


class Lookups(NamedTuple):
    files: list[Located | Ext]
    urls: dict[int, str]
    permits: dict[int, bytes] | None = None


# To and from a datanode


class Label(NamedTuple):
    """Stored with each copy, so that files can be recovered from volumes alone.

    A new label replaces one of the same or a lower version. The parts of a file share its version,
    and the file is whole when they cover `file_bytes`.
    """

    name: str
    version: int
    offset_bytes: int
    file_bytes: int
    etag: str
    modified_s: float
    metadata: dict[str, str]


class Copy(NamedTuple):
    """One replica of a blob. A client's upload has the blob's id as its generation."""

    place: int
    blob: int
    generation: int
    size_bytes: int
    model_bytes: int
    label: Label


class CopyId(NamedTuple):
    place: int
    blob: int
    generation: int


class Source(NamedTuple):
    url: str
    place: int


class Position(NamedTuple):
    """How far the catalogue has got. A term is one run of one master."""

    term: int
    commits: int


class VolumeReport(NamedTuple):
    place: int
    health: Health
    fault: str
    state: str
    """One of `tiger.disk.STATES`, or `unknown`."""
    stored_bytes: int
    free_bytes: int
    """Model bytes that a write could take, counting space that a wake would reclaim."""
    seconds: list[float]
    """Model time in each of `tiger.disk.STATES`. Like the next two, it only grows."""
    joules: float
    starts: int
    starts_left: float
    wake_cause: str
    why_awake: str
    temperature_c: float | None
    scrubbed_s: float
    """The model time at which the last finished scrub began."""
    backlog_s: float = 0.0
    """The model time that it needs for the work that it has accepted."""


class EnergyTally(NamedTuple):
    """A node's modelled energy since its process began."""

    began_s: float
    used_joules: float
    saved_joules: float
    """Against the same disks and enclosures doing the same work, and never sleeping."""
    simulated: bool
    """Whether its disks sleep only in the model."""


class NodeReport(NamedTuple):
    node: int
    node_id: str
    """Made with the node's state folder, so that two servers cannot pass for one node."""
    joules: float
    """Of the whole node: volumes, enclosures and chassis."""
    seen: Position
    """The furthest that this node has ever seen the catalogue."""
    volumes: list[VolumeReport]
    faults: tuple[str, ...] = ()
    """Alerts about the node itself."""
    energy: EnergyTally | None = None


class Activity(NamedTuple):
    """Clients' reads since the last heartbeat, decayed to its time. One entry a file."""

    keys: list[int]
    reads: list[float]
    service_s: list[float]


class Heartbeat(NamedTuple):
    """From one datanode process, which may run several nodes."""

    url: str
    model_s: float
    nodes: list[NodeReport]
    activity: Activity
    damaged: list[CopyId]
    """Copies found bad, repeated until a heartbeat is answered."""
    revoked: list[str]


class Directives(NamedTuple):
    """The master's answer to a heartbeat. Places are those of the nodes that sent it."""

    position: Position
    keep_awake: list[int]
    hot: list[int]
    """No background work on these, and no reclaiming."""
    revoked: list[str]
    epoch: int = 0
    """Of the topology."""
    tickets_from: int = 0
    """Tickets that were issued before this are void."""
    changes_from: int = 0
    """Earlier changes are in a snapshot, and may be forgotten."""
    tickets_until: int = 0
    """Every ticket so far was issued before this."""
