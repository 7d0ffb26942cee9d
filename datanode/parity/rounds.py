"""Computes any number of blocks in bounded memory, a round of reads at a time."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Iterable, Iterator, Mapping
from typing import NamedTuple, Protocol

from datanode.parity.recipes import Block, Recipe, Recipes
from tiger.wire.blocks import Bytes
from tiger.wire.stripes import Extent

ROUND_BYTES = 16 * 2**20
_ROUND_BLOCKS_MAX = 1024


class Supply(Protocol):
    def obtainable(self, extent: Extent, block: Block) -> bool:
        """Whether some copy has yet to fail to give it."""

    async def fetch(self, wanted: Mapping[Block, Extent]) -> Mapping[Block, Bytes]:
        """Checked blocks. Unless it gives them all, a copy has failed and is not tried again."""


class _Round(NamedTuple):
    recipes: list[Recipe | None]
    held: dict[Block, Bytes]


async def computed(
    recipes: Recipes, wanted: Iterable[Block], supply: Supply, round_bytes: int = ROUND_BYTES
) -> AsyncGenerator[list[Bytes] | None]:
    """Yields each block for each of the wanted lanes, or None where too few lanes are sound."""
    rounds = _Rounds(recipes, iter(wanted), supply, round_bytes)
    gathering = asyncio.ensure_future(rounds.gather({}))
    try:
        while (ready := await gathering).recipes:
            gathering = asyncio.ensure_future(rounds.gather(ready.held))
            for recipe in ready.recipes:
                await asyncio.sleep(0)  # so that the next round's reads go on
                yield recipe and recipe.make(ready.held, recipes.lanes)
    finally:
        gathering.cancel()


class _Rounds:
    def __init__(
        self, recipes: Recipes, wanted: Iterator[Block], supply: Supply, round_bytes: int
    ) -> None:
        self._recipes, self._wanted, self._supply = recipes, wanted, supply
        self._round_bytes = round_bytes
        self._waiting: deque[Block] = deque()

    async def gather(self, held: dict[Block, Bytes]) -> _Round:
        """`held` is the last round's, since a block may lie across two. A failure replans."""
        while True:
            recipes, needs = self._plan()
            held = {block: held[block] for block in needs if block in held}
            if missing := {block: needs[block] for block in needs if block not in held}:
                held.update(await self._supply.fetch(missing))
            if len(held) == len(needs):
                for _ in recipes:
                    self._waiting.popleft()
                return _Round(recipes, held)

    def _plan(self) -> tuple[list[Recipe | None], dict[Block, Extent]]:
        recipes: list[Recipe | None] = []
        needs, size_bytes = dict[Block, Extent](), 0
        while size_bytes < self._round_bytes and len(recipes) < _ROUND_BLOCKS_MAX:
            if len(recipes) == len(self._waiting):
                if (block := next(self._wanted, None)) is None:
                    break
                self._waiting.append(block)
            recipe = self._recipes.find(self._waiting[len(recipes)], self._supply.obtainable)
            recipes.append(recipe)
            more = recipe.needs() if recipe else {}
            size_bytes += sum(block.size_bytes for block in more if block not in needs)
            needs |= more
        return recipes, needs
