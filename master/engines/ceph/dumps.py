"""The parts of Ceph's JSON that planning needs, from the `ceph` command or from saved files."""

import codecs
import re
import tempfile
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import ClassVar, TypeVar

from pydantic import BaseModel, Field, ValidationError

from master.engines.engine import COMMAND_TIMEOUT_S
from tiger import programs
from tiger.errors import InputError
from tiger.tables.toml import first_fault

# Ceph 18.2.0 to 18.2.4 can print a pool's read balance like this, which is not JSON.
_NOT_A_NUMBER = re.compile(rb'":\s*-?(?:inf|nan)(?=\s*[,}])')


class Dump(BaseModel):
    command: ClassVar[str]


class Osd(BaseModel):
    osd: int
    up: bool
    is_in: bool = Field(alias="in")
    primary_affinity: float


class Pool(BaseModel):
    pool: int
    type: int
    crush_rule: int
    pg_num: int
    pg_num_target: int
    pg_placement_num: int

    @property
    def replicated(self) -> bool:
        return self.type == 1

    @property
    def resizing(self) -> bool:
        return not self.pg_num == self.pg_num_target == self.pg_placement_num


class _Pair(BaseModel):
    source: int = Field(alias="from")
    to: int


class _Pinned(BaseModel):
    pgid: str


class _Remapped(_Pinned):
    mappings: list[_Pair]


class OsdMap(Dump):
    command = "osd dump"
    fsid: str
    flags: str
    nearfull_ratio: float
    backfillfull_ratio: float
    require_min_compat_client: str
    pools: list[Pool]
    osds: list[Osd]
    pg_upmap: list[_Pinned]
    pg_upmap_items: list[_Remapped]
    pg_upmap_primaries: list[_Pinned] = []

    @property
    def upmaps(self) -> dict[str, list[tuple[int, int]]]:
        return {pg.pgid: [(m.source, m.to) for m in pg.mappings] for pg in self.pg_upmap_items}


class _Device(BaseModel):
    id: int
    device_class: str = Field("", alias="class")


class _Item(BaseModel):
    id: int
    weight: int


class Bucket(BaseModel):
    id: int
    name: str
    type_name: str
    items: list[_Item]


class Step(BaseModel):
    op: str
    item: int = 0
    type: str = ""


class _Rule(BaseModel):
    rule_id: int
    steps: list[Step]


class CrushMap(Dump):
    command = "osd crush dump"
    devices: list[_Device]
    buckets: list[Bucket]
    rules: list[_Rule]


class _Space(BaseModel):
    id: int
    kb: int
    kb_used: int


class Usage(Dump):
    command = "osd df"
    nodes: list[_Space]


class Balancer(Dump):
    command = "balancer status"
    active: bool
    mode: str


# Lighter than models, since there may be a million of these.
@dataclass(slots=True)
class _Sums:
    num_bytes: int
    num_read: int
    num_read_kb: int
    num_write: int
    num_write_kb: int


@dataclass(slots=True)
class Group:
    pgid: str
    state: str
    last_fresh: datetime
    up: list[int]
    stat_sum: _Sums


class Groups(Dump):
    command = "pg dump pgs"
    pg_stats: list[Group] = []
    pg_ready: bool


@dataclass(frozen=True)
class CephDumps:
    osd_map: OsdMap
    crush: CrushMap
    usage: Usage
    balancer: Balancer
    earlier: Groups
    groups: Groups


SomeDump = TypeVar("SomeDump", bound=Dump)


async def run(*words: str) -> None:
    (await programs.run(["ceph", *words], COMMAND_TIMEOUT_S)).check()


async def ask(kind: type[SomeDump]) -> SomeDump:
    """Through a file, because the statistics of a large cluster run to hundreds of megabytes."""
    with tempfile.NamedTemporaryFile() as file:
        await run(*kind.command.split(), "--format=json", f"--out-file={file.name}")
        return _parse(kind, file.read(), f"ceph {kind.command}")


def load(kind: type[SomeDump], folder: Path, suffix: str = "") -> SomeDump:
    path = folder / f"{kind.command.replace(' ', '-')}{suffix}.json"
    return _parse(kind, path.read_bytes().removeprefix(codecs.BOM_UTF8), path)


def _parse(kind: type[SomeDump], content: bytes, source: object) -> SomeDump:
    try:
        return kind.model_validate_json(_NOT_A_NUMBER.sub(b'":null', content))
    except ValidationError as error:
        expected = f"the output of `ceph {kind.command} -f json`"
        raise InputError(f"{source}: is not {expected}: {first_fault(error)}") from None
