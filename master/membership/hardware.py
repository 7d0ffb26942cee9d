"""An operator's changes to nodes and disks. Retiring, which first drains, is in `durability`."""

from dataclasses import replace
from typing import Any

from master.membership.authority import Authority
from master.membership.members import Members
from master.membership.roster import Roster
from tiger.clock import Clock
from tiger.errors import ConflictError, InputError, unknown
from tiger.topology import changes
from tiger.topology.hardware import Disk, VolumeHardware
from tiger.topology.model import Topology, TopologyNode
from tiger.topology.places import place_of
from tiger.topology.records import node_record

Summary = dict[str, Any]


class HardwareChanges:
    def __init__(
        self, roster: Roster, members: Members, authority: Authority, clock: Clock
    ) -> None:
        self._roster, self._members = roster, members
        self._authority, self._clock = authority, clock

    async def add_node(
        self, host: str | None, like: int | str | None, slot: int | None, token: int
    ) -> Summary:
        async def add(old: Topology) -> tuple[Topology, int]:
            storing = [node for node in old.live_nodes if node.live_volumes]
            model = storing[-1] if like is None else old.node(like)
            return changes.add_node(old, host, model, slot), old.next_id

        await self._authority.ready()
        return _summary(await self._find(await self._roster.change_once(token, add)))

    async def rename_node(self, node: int | str, host: str) -> Summary:
        node_id = (await self._find(node)).id
        topology = await self._roster.change(lambda old: changes.rename_node(old, node_id, host))
        return _summary(topology.node(node_id))

    async def hold(self, node: int | str, for_s: float) -> Summary:
        """A hold ends by itself, since a forgotten one would leave files short of copies."""
        node_id, until_s = (await self._find(node)).id, for_s and self._clock.wall_s() + for_s
        topology = await self._roster.change(lambda old: changes.hold_node(old, node_id, until_s))
        self._members.review(self._clock.wall_s())
        return _summary(topology.node(node_id))

    async def share_disks(self, node: int | str, groups: list[list[int]]) -> None:
        node_id = (await self._find(node)).id
        await self._roster.change(lambda old: changes.share_disks(old, node_id, groups))

    async def add_volume(
        self,
        node: int | str,
        path: str | None,
        disk: str | None,
        capacity_bytes: int | None,
        enclosure: int | None,
        token: int,
    ) -> Summary:
        async def add(old: Topology) -> tuple[Topology, int]:
            owner = old.node(node)
            usual = changes.sibling_hardware(old, owner.id)
            hardware = await self._hardware(owner, usual, path, disk, capacity_bytes)
            new = changes.add_volume(old, owner.id, hardware, enclosure)
            await self._prepare(new.node(owner.id), owner.next_index, path, False)
            return new, owner.next_index

        await self._authority.ready()
        return await self._joined(node, await self._roster.change_once(token, add))

    async def replace_volume(
        self,
        node: int | str,
        index: int,
        path: str | None,
        disk: str | None,
        capacity_bytes: int | None,
        token: int,
    ) -> Summary:
        owner, members = await self._find(node), self._members
        usual, place = owner.volume(index).hardware, place_of(owner.id, index)

        async def swap(old: Topology) -> tuple[Topology, int]:
            if path and place in members.standing and members.reports[place].stored_bytes:
                raise ConflictError(
                    f"volume {index} of {owner.host} works and holds copies; drain it first"
                )
            hardware = await self._hardware(owner, usual, path, disk, capacity_bytes)
            new = changes.set_state(changes.replace_volume(old, place, hardware), [place], "active")
            await self._prepare(new.node(owner.id), index, path, True)
            return new, index

        await self._authority.tell_all("beat")
        return await self._joined(node, await self._roster.change_once(token, swap, [place]))

    async def _find(self, node: int | str) -> TopologyNode:
        await self._authority.ready()
        return self._roster.site.topology.node(node)

    def _url(self, node: TopologyNode) -> str:
        if node.id not in self._members.online_nodes():
            state = "retired" if node.retired else "offline; start its datanode first"
            raise ConflictError(f"{node.host} is {state}")
        return self._members.nodes[node.id].url

    async def _hardware(
        self,
        node: TopologyNode,
        usual: VolumeHardware,
        path: str | None,
        disk: str | None,
        capacity_bytes: int | None,
    ) -> VolumeHardware | None:
        """What is said outranks what is found at `path`. None stands for the usual."""
        disks, keys = self._roster.site.spec.disks, dict[str, Any]()
        if disk is not None and disk not in disks:
            raise InputError(unknown("disk", disk, disks))
        hardware = usual if disk is None else replace(usual, disk=disks[disk])
        if path and disk is None:
            found = await self._authority.transport.call(self._url(node), "examine", {"path": path})
            capacity_bytes = capacity_bytes or found["capacity_bytes"]
            if found["spins"] not in (None, usual.disk.spins):
                alike = [one for one in disks.values() if one.spins == found["spins"]]
                keys = alike[-1].model_dump() if alike else {"spins": False}
        if capacity_bytes:
            keys["capacity_bytes"] = max(capacity_bytes // hardware.data_disks, 1)
        hardware = replace(hardware, disk=Disk.model_validate(hardware.disk.model_dump() | keys))
        return None if hardware == usual else hardware

    async def _prepare(self, node: TopologyNode, index: int, path: str | None, old: bool) -> None:
        """The node goes first, so that a refusal leaves no volume that is forever missing."""
        url, record = self._url(node), node_record(node)
        await self._authority.order(
            url, "prepare_volume", record=record, index=index, path=path, replace=old
        )

    async def _joined(self, named: int | str, index: int) -> Summary:
        await self._authority.tell_all("beat")
        node = await self._find(named)
        capacity_bytes = node.volume(index).hardware.capacity_bytes
        return _summary(node) | {"volume": index, "capacity_bytes": capacity_bytes}


def _summary(node: TopologyNode) -> Summary:
    return {
        "node": node.id,
        "host": node.host,
        "slot": node.slot,
        "held_until_s": node.held_until_s,
    }
