"""A topology as plain dicts, for the catalogue and the datanodes. The keys are a stored format.

`chassis` and `disk` have the keys of the site file.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, get_args

from tiger.errors import InputError
from tiger.topology.hardware import Chassis, Disk, DiskLayout, VolumeHardware
from tiger.topology.model import DomainLevel, Topology, TopologyNode, TopologyVolume, VolumeState

_Items = tuple[tuple[str, Any], ...]


def node_record(node: TopologyNode) -> dict[str, Any]:
    return {
        "id": node.id,
        "host": node.host,
        "slot": node.slot,
        "retired": node.retired,
        "held_until_s": node.held_until_s,
        "chassis": node.chassis.model_dump(),
        "volumes": [
            {
                "index": volume.index,
                "enclosure": volume.enclosure,
                "state": volume.state,
                "set_by_command": volume.set_by_command,
                "same_disk_as": volume.same_disk_as,
                "layout": volume.hardware.layout,
                "disks_per_volume": volume.hardware.members,
                "disk": volume.hardware.disk.model_dump(),
            }
            for volume in node.volumes
        ],
    }


def node_from_record(record: Mapping[str, Any]) -> TopologyNode:
    with _reading("a node"):
        return TopologyNode(
            int(record["id"]),
            str(record["host"]),
            int(record["slot"]),
            _chassis(tuple(record["chassis"].items())),
            tuple(sorted(map(_volume, record["volumes"]), key=lambda volume: volume.index)),
            bool(record["retired"]),
            float(record["held_until_s"]),
        )


def topology_record(topology: Topology) -> dict[str, Any]:
    return {
        "epoch": topology.epoch,
        "failure_domain": topology.domain_level,
        "copies": topology.copies,
        "racks": topology.racks,
        "nodes_per_rack": topology.nodes_per_rack,
        "nodes": list(map(node_record, topology.nodes)),
    }


def topology_from_record(record: Mapping[str, Any]) -> Topology:
    with _reading("the topology"):
        return Topology(
            int(record["epoch"]),
            _one_of(DomainLevel, record["failure_domain"]),
            int(record["copies"]),
            int(record["racks"]),
            int(record["nodes_per_rack"]),
            tuple(sorted(map(node_from_record, record["nodes"]), key=lambda node: node.id)),
        )


def _volume(record: Mapping[str, Any]) -> TopologyVolume:
    layout = _one_of(DiskLayout, record["layout"])
    return TopologyVolume(
        int(record["index"]),
        int(record["enclosure"]),
        _hardware(tuple(record["disk"].items()), layout, int(record["disks_per_volume"])),
        _one_of(VolumeState, record["state"]),
        bool(record["set_by_command"]),
        None if record["same_disk_as"] is None else int(record["same_disk_as"]),
    )


# Like records share one object, which is then checked, and turned into arrays, only once.
@lru_cache(maxsize=1024)
def _hardware(disk: _Items, layout: DiskLayout, members: int) -> VolumeHardware:
    return VolumeHardware(Disk.model_validate(dict(disk)), layout, members)


@lru_cache(maxsize=1024)
def _chassis(keys: _Items) -> Chassis:
    return Chassis.model_validate(dict(keys))


def _one_of(choices: Any, value: Any) -> Any:
    if value not in get_args(choices):
        raise ValueError(f"{value!r:.60} is none of {', '.join(get_args(choices))}")
    return value


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"the record of {what} lacks {error}") from None
    except (AttributeError, OverflowError, TypeError, ValueError) as error:
        raise InputError(f"the record of {what} is malformed: {error}") from None
