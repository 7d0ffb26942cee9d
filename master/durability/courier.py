"""Takes drops and new labels from the catalogue to the nodes that they are owed to."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable

from master.catalogue.records import RELABEL, Errand
from master.catalogue.store import Catalogue
from master.membership.authority import Authority
from master.membership.members import Members
from tiger.errors import TigerError
from tiger.wire.messages import CopyId, Label

log = logging.getLogger(__name__)


class IdsAgo:
    """Which ids had been given out a set time ago."""

    def __init__(self, catalogue: Catalogue, span_s: float, first: int) -> None:
        self._catalogue, self._span_s = catalogue, span_s
        self._marks: deque[tuple[float, int]] = deque()
        self.below = first

    def update(self) -> None:
        now_s = asyncio.get_running_loop().time()
        self._marks.append((now_s + self._span_s, self._catalogue.next_id()))
        while self._marks and self._marks[0][0] <= now_s:
            self.below = self._marks.popleft()[1]


class Courier:
    def __init__(
        self,
        catalogue: Catalogue,
        authority: Authority,
        members: Members,
        pinned: Callable[[], set[int]],
    ) -> None:
        self._catalogue, self._authority, self._members = catalogue, authority, members
        self._pinned = pinned
        self._due = IdsAgo(catalogue, members.site.spec.store.drop_delay_s, 0)
        self._visiting: set[int] = set()
        self.owed = {node.id for node in members.site.topology.nodes}
        """Nodes that have been given errands since they were last found with none."""
        catalogue.on_errands = self.owed.update

    @property
    def is_owing(self) -> bool:
        """Whether space is about to come free."""
        return bool(self.owed & self._members.online_nodes())

    def due_nodes(self) -> list[int]:
        """Errands wait for `drop_delay_s`, so that a reader has time to pin what it looked up."""
        self._due.update()
        retired = (node.id for node in self._members.site.topology.nodes if node.retired)
        return sorted(self.owed & self._members.online_nodes().union(retired))

    async def visit(self, node: int) -> None:
        """Deliver all that is due. What fails stays in the catalogue for the next visit."""
        if node in self._visiting:
            return
        self._visiting.add(node)
        try:
            after = 0
            while page := self._page(node, after):
                pinned, after = self._pinned(), page[-1].id
                if due := [errand for errand in page if errand.blob not in pinned]:
                    await self._deliver(node, due)
                    async with self._catalogue.editing() as edit:
                        edit.finish_errands(node, [errand.id for errand in due])
        except TigerError as error:
            log.warning("errands for node %d must wait: %s", node, error)
        finally:
            self._visiting.discard(node)

    def _page(self, node: int, after: int) -> list[Errand]:
        with self._catalogue.reading() as view:
            errands = view.errands(node, after)
        if not (errands or after):
            self.owed.discard(node)
        return [errand for errand in errands if errand.id < self._due.below]

    async def _deliver(self, node: int, errands: list[Errand]) -> None:
        # A node would refuse the whole message for a volume that has been retired.
        if not (errands := [one for one in errands if one.place in self._members.volume_at]):
            return
        url = self._members.nodes[node].url
        # Labels go first: a crash must not leave an old version gone and the new one unnamed.
        if labels := self._labels([errand for errand in errands if errand.generation == RELABEL]):
            await self._authority.order(url, "relabel", labels=labels)
        if drops := [CopyId(*errand[2:]) for errand in errands if errand.generation != RELABEL]:
            await self._authority.order(url, "drop", copies=drops)

    def _labels(self, errands: list[Errand]) -> list[tuple[int, int, Label]]:
        with self._catalogue.reading() as view:
            blobs, files = view.sound_blobs(errand.blob for errand in errands)
        return [
            (errand.place, blob.id, label)
            for errand in errands
            if (blob := blobs.get(errand.blob)) and (label := blob.label(files))
        ]
