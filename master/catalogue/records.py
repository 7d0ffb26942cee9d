"""The catalogue's tables, and their rows. Lists and maps in a row are msgpack.

Each row ends with a checksum of its other columns, which every read checks.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from math import inf
from operator import itemgetter
from typing import Any, Literal, NamedTuple

from msgspec import Struct
from msgspec.msgpack import Decoder, Encoder
from sqlalchemy import BigInteger, Boolean, Column, Double, LargeBinary, MetaData, Table, Text
from xxhash import xxh3_64_intdigest

from tiger.errors import CorruptError
from tiger.tuples import new
from tiger.wire.messages import Entry, Label
from tiger.wire.stripes import DEAD, PARITY, UNDECIDED, Stripe, read_header
from tiger.wire.versions import COLD, OLD

SCHEMA = MetaData()

Row = tuple[Any, ...]

encode = Encoder().encode
_PLACE = itemgetter(0)


class DamageError(CorruptError):
    def __init__(self, evidence: str) -> None:
        super().__init__(f"the catalogue is damaged, as {evidence}: run `tiger recover`")
        self.evidence = evidence

    def __reduce__(self) -> tuple[Any, ...]:
        return DamageError, (self.evidence,)


def checksum(columns: Sequence[Any]) -> int:
    return xxh3_64_intdigest(encode(columns)) >> 17


def sealed(*columns: Any) -> Row:
    return *columns, checksum(columns)


def unsealed(row: Sequence[Any]) -> Sequence[Any]:
    if checksum(columns := row[:-1]) != row[-1]:
        raise DamageError(f"the row {str(row[0])[:80]} fails its checksum")
    return columns


def _table(name: str, /, *keys: str, **columns: Any) -> Table:
    fields = [
        Column(field, kind, primary_key=field in keys, nullable=False, autoincrement=False)
        for field, kind in (columns | {"checksum": BigInteger}).items()
    ]
    return Table(name, SCHEMA, *fields, sqlite_with_rowid=False)


# Names are bytes, so that both databases sort them as S3 does. A file's first version and its stamp
# are stored as distances below its version, which take less room.
FILES = _table(
    "files",
    "name",
    name=LargeBinary,
    version=BigInteger,
    size_bytes=BigInteger,
    etag=Text,
    modified_s=Double,
    metadata=LargeBinary,
    since_first=BigInteger,
    blobs=LargeBinary,
    since_begun=BigInteger,
    conditional=BigInteger,
)
BLOBS = _table(
    "blobs",
    "id",
    id=BigInteger,
    name=LargeBinary,
    offset_bytes=BigInteger,
    size_bytes=BigInteger,
    model_bytes=BigInteger,
    moved_s=Double,
    replicas=LargeBinary,
    coding=LargeBinary,
    home=BigInteger,
)
STRIPES = _table("stripes", "id", id=BigInteger, dead_s=Double, header=LargeBinary)
ERRANDS = _table(
    "errands",
    "node",
    "id",
    node=BigInteger,
    id=BigInteger,
    place=BigInteger,
    blob=BigInteger,
    generation=BigInteger,
)
CHANGES = _table("changes", "id", id=BigInteger, deleted_name=LargeBinary, change=LargeBinary)
NODES = _table("nodes", "id", id=BigInteger, record=LargeBinary)
SETTINGS = _table("settings", "key", key=Text, value=LargeBinary)
# Its checksum leaves out `open`, which another master's transaction may clear.
TERMS = _table("terms", "term", term=BigInteger, commits=BigInteger, began_s=Double, open=Boolean)

NEVER_MOVED_S = -1e300
LOOSE = -1
"""The `home` of a blob that has none."""
RELABEL = 0
"""The generation of an errand that refreshes a copy's label. Any other errand drops the copy."""


class File(NamedTuple):
    name: str
    version: int
    size_bytes: int
    etag: str
    modified_s: float
    metadata: dict[str, str]
    first_version: int
    """The version at which these bytes were committed; a change of metadata keeps it."""
    blobs: list[int]
    """A delete marker has none."""
    begun: int
    """The stamp of the write that made it."""
    conditional: bool = False
    """Whether that write named the version that it replaced."""

    @classmethod
    def from_row(cls, row: Sequence[Any]) -> "File":
        name, version, size, etag, at_s, metadata, first, blobs, begun, named = unsealed(row)
        name, metadata, blobs, named = name.decode(), _metadata(metadata), _ids(blobs), named != 0
        first, begun = version - first, version - begun
        return new(cls, (name, version, size, etag, at_s, metadata, first, blobs, begun, named))

    def row(self) -> Row:
        name, version, size_bytes, etag, at_s, metadata, first, blobs, begun, named = self
        key, packed, ids = name.encode(), encode(metadata), encode(blobs)
        first, begun = version - first, version - begun
        return sealed(key, version, size_bytes, etag, at_s + 0.0, packed, first, ids, begun, +named)

    @property
    def is_cold(self) -> bool:
        """Whether it is due for parity, however young."""
        return self.name.startswith(OLD) or bool(self.metadata.get(COLD))

    def entry(self) -> Entry:
        return new(Entry, self[:6])

    def label(self, offset_bytes: int) -> Label:
        return Label(self.name, self.version, offset_bytes, *self[2:6])

    def parts(self, blobs: dict[int, "Blob"]) -> list["Blob"]:
        """Its blobs in order, checked to be its own and to be all of it."""
        parts, offset_bytes = [], 0
        for blob in map(blobs.get, self.blobs):
            if blob is None or blob.name != self.name or blob.offset_bytes != offset_bytes:
                break
            parts.append(blob)
            offset_bytes += blob.size_bytes
        if offset_bytes != self.size_bytes or len(parts) != len(self.blobs):
            raise DamageError(f"{self.name!r} does not match its parts")
        return parts


class Replica(NamedTuple):
    place: int
    generation: int
    damaged: bool = False


class Coding(NamedTuple):
    """What a blob is to the stripes that it is a member or a parity lane of."""

    stripes: tuple[int, ...]
    copies: int = 1
    """One, in its lane's domain. A member that leaves parity gets one more than the stripe can
    lose, so that it keeps its lane safe wherever they lie. A dead member of no stripe has 0."""
    role: Literal["member", "parity", "undecided"] = "member"


class Blob(NamedTuple):
    id: int
    name: str
    """Empty for parity, and for a dead member: one whose file is gone."""
    offset_bytes: int
    size_bytes: int
    model_bytes: int
    moved_s: float
    replicas: list[Replica]
    """In read order."""
    coding: Coding | None = None
    extra: Replica | None = None
    """A copy on flash that only serves reads. It is stored last, with its place complemented."""

    @classmethod
    def from_row(cls, row: Sequence[Any]) -> "Blob":
        blob, name, offset, size, model, moved_s, packed, coded, _ = unsealed(row)
        name, replicas = name.decode(), _replicas(packed)
        extra = None
        if replicas and replicas[-1][0] < 0:
            extra = _complemented(replicas.pop())
        fields = blob, name, offset, size, model, moved_s, replicas, _coding(coded), extra
        return new(cls, fields)

    def row(self) -> Row:
        blob, name, offset, size, model, moved_s, replicas, coding, extra = self
        if extra:
            replicas = [*replicas, _complemented(extra)]
        packed, coded, home = encode(replicas), encode(coding), self.home if coding else LOOSE
        return sealed(blob, name.encode(), offset, size, model, moved_s + 0.0, packed, coded, home)

    @property
    def home(self) -> int:
        """The place of a coded blob's one sound copy. It needs nothing while that place is well."""
        replicas, coding, extra = self[6:]
        if coding and coding.copies == len(replicas) == 1 and not (replicas[0].damaged or extra):
            return replicas[0].place
        return LOOSE

    @property
    def places(self) -> list[int]:
        return list(map(_PLACE, self.replicas))

    @property
    def stored(self) -> list[Replica]:
        """Every copy that a volume has, the extra one first."""
        return [self.extra, *self.replicas] if self.extra else self.replicas

    @property
    def stored_places(self) -> tuple[int, ...]:
        return tuple(map(_PLACE, self.stored))

    @property
    def is_coded(self) -> bool:
        """Whether it relies on parity, and not on copies."""
        return self.coding is not None and self.coding.copies == 1

    def label(self, files: Mapping[str, File]) -> Label | None:
        """None if its file is not among these."""
        if self.name or self.coding is None:
            file = files.get(self.name)
            return file.label(self.offset_bytes) if file and self.id in file.blobs else None
        return {"member": DEAD, "parity": PARITY, "undecided": UNDECIDED}[self.coding.role]


def _complemented(replica: Replica) -> Replica:
    return replica._replace(place=~replica.place)


class StripeRow(NamedTuple):
    stripe: Stripe
    header: bytes
    dead_s: float = inf
    """A model time at which none of its members was dead yet, once one is."""

    @classmethod
    def from_row(cls, row: Sequence[Any]) -> "StripeRow":
        _, dead_s, header = unsealed(row)
        return cls(read_header(header), header, dead_s)

    def row(self) -> Row:
        return sealed(self.stripe.id, self.dead_s + 0.0, self.header)


class Totals(NamedTuple):
    """Kept in step with the tables, as a setting. The counts of rows show when one is hidden."""

    files: int = 0
    blobs: int = 0
    stripes: int = 0
    raw_bytes: int = 0
    """Of every copy of every blob."""
    coded_bytes: int = 0
    """Of the parts of files that rely on parity."""
    dead_bytes: int = 0
    parity_bytes: int = 0
    extra_bytes: int = 0


class Errand(NamedTuple):
    """Something owed to a node. It is kept, however long the node is away, until it is done."""

    node: int
    id: int
    place: int
    blob: int
    generation: int


class Deleted(Struct, array_like=True, tag=1):
    name: str
    begun: int
    version: int
    """This version of the name, and every lower one, is gone."""
    conditional: bool


class Refused(Struct, array_like=True, tag=2):
    """No upload of this version that was given room before now will ever be committed."""

    name: str
    version: int


class Relabelled(Struct, array_like=True, tag=3):
    """A version that the labels written with its copies do not show."""

    name: str
    version: int
    size_bytes: int
    etag: str
    modified_s: float
    metadata: dict[str, str]
    offsets_bytes: dict[int, int]
    """By blob. A delete marker has none, and is on no volume."""


class Configured(Struct, array_like=True, tag=4):
    """A bucket's name, and its `BucketRecord`."""

    name: str
    packed: bytes
    stamp: int
    since: int
    pending: tuple[int, ...]


Change = Deleted | Refused | Relabelled | Configured
"""What a recovery could not learn from the volumes. Nodes keep these too, until a snapshot does."""

decode_change = Decoder(Change).decode
_metadata = Decoder(dict[str, str]).decode
_ids = Decoder(list[int]).decode
_coding = lru_cache(maxsize=1024)(Decoder(Coding | None).decode)
_replicas = Decoder(list[Replica]).decode
