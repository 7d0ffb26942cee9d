"""`tiger fsck`: an audit, and before it, if asked, a scrub of every volume."""

import asyncio
from contextlib import suppress
from typing import Any

from master.catalogue.store import Catalogue
from master.durability.audit import Audit
from master.membership.authority import Authority
from master.membership.members import Members
from tiger.errors import TigerError
from tiger.progress import Progress
from tiger.topology.places import node_of

_POLL_S = 0.25
_STALL_S = 300.0
_FAULTS = "unreadable", "short_of_copies", "damaged_copies", "unchecked_volumes"
_COUNTS = "blobs", *_FAULTS, "leftover_copies", "collected_copies"


class Fsck:
    def __init__(
        self, catalogue: Catalogue, authority: Authority, members: Members, audit: Audit
    ) -> None:
        self._catalogue, self._authority = catalogue, authority
        self._members, self._audit = members, audit

    async def run(self, verify: bool, collect: bool, progress: Progress) -> dict[str, Any]:
        unverified = await self._scrub_all(progress) if verify else set()
        await self._authority.tell_all("beat")
        findings = await self._audit.run(collect, progress)
        findings.counts["unchecked_volumes"] = len(findings.unchecked | unverified)
        counts = {key: findings.counts[key] for key in _COUNTS}
        return counts | {
            "files": self._catalogue.settings["usage"][""][0],
            "offline_volumes": int((~self._members.online).sum()),
            "unreadable_files": sorted(set(findings.unreadable)),
            "warnings": findings.warnings,
            "ok": not (findings.warnings or any(counts[key] for key in _FAULTS)),
        }

    async def _scrub_all(self, progress: Progress) -> set[int]:
        """Gives the places that did not finish. Asking again and again outlasts a node's crash."""
        members, now_s = self._members, asyncio.get_running_loop().time
        await self._authority.tell_all("beat")
        asked_s = {node: member.clock_s for node, member in members.nodes.items()}
        waiting = {place: (-1, now_s()) for place in members.standing}
        """For each: how far it has got, and since when."""
        count, failed = len(waiting), set()
        while waiting:
            nodes = sorted(set(map(node_of, waiting)))
            await asyncio.gather(*(self._ask(node, asked_s[node], waiting) for node in nodes))
            for place, (_, since_s) in list(waiting.items()):
                stopped = place not in members.standing or members.hot[members.volume_at[place]]
                if stopped or now_s() - since_s > _STALL_S:
                    failed.add(place)
                    del waiting[place]
            progress(1 - len(waiting) / count)
            await asyncio.sleep(_POLL_S * bool(waiting))
        return failed

    async def _ask(self, node: int, asked_s: float, waiting: dict[int, tuple[int, float]]) -> None:
        places = [place for place in waiting if node_of(place) == node]
        if node not in self._members.online_nodes():
            return
        with suppress(TigerError):
            url, message = self._members.nodes[node].url, {"places": places, "asked_s": asked_s}
            reached = await self._authority.transport.call(url, "scrub", message)
            for place in places:
                if place not in reached:
                    del waiting[place]
                elif reached[place] != waiting[place][0]:
                    waiting[place] = reached[place], asyncio.get_running_loop().time()
