"""Finds the volumes that a request names, and runs a batch on all of them at once."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TypeVar

from datanode.service.upkeep import VolumeUpkeep
from tiger.errors import UnavailableError
from tiger.wire.messages import describe

Item = TypeVar("Item")
Result = TypeVar("Result")


class ServedVolumes(dict[int, VolumeUpkeep]):
    def __missing__(self, place: int) -> VolumeUpkeep:
        # Retryable, since another node may have had this address when the caller looked.
        raise UnavailableError(f"{describe(place)} is not on this datanode")

    async def scatter(
        self,
        groups: Mapping[int, Sequence[tuple[int, Item]]],
        run: Callable[[VolumeUpkeep, list[Item]], Awaitable[Sequence[Result]]],
        results: list[Result],
    ) -> None:
        """`groups` holds each place's items, with their positions in `results`."""

        async def run_one(place: int) -> None:
            outcomes = await run(self[place], [item for _, item in groups[place]])
            for (at, _), outcome in zip(groups[place], outcomes, strict=True):
                results[at] = outcome

        if len(groups) == 1:
            await run_one(*groups)
        else:
            await asyncio.gather(*map(run_one, groups))
