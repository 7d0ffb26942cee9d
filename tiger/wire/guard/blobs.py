"""Rules for the methods that name no file. Each blob must come with its permit."""

from typing import Any

from tiger.wire.guard.request import Request
from tiger.wire.messages import Copy, Ticket


async def with_permits(request: Request, blobs: list[int]) -> Any:
    request.require_permits(blobs)
    return await request.run()


async def ticket(request: Request, blob: int, part: int) -> Any:
    return await with_permits(request, [blob])


async def read(request: Request, wanted: list[tuple[int, int]], cause: str) -> Any:
    return await with_permits(request, [blob for _, blob in wanted])


async def download(
    request: Request, place: int, blob: int, first_block: int, block_count: int, cause: str
) -> Any:
    return await with_permits(request, [blob])


async def rebuild(
    request: Request, blob: int, size_bytes: int, first_block: int, block_count: int
) -> Any:
    return await with_permits(request, [blob])


async def rebuild_small(request: Request, blobs: list[tuple[int, int]]) -> Any:
    return await with_permits(request, [blob for blob, _ in blobs])


async def suspect(request: Request, place: int, blob: int) -> Any:
    return await with_permits(request, [blob])


async def write(request: Request, copies: list[Copy], frames: object, tickets: object) -> Any:
    return await with_permits(request, [copy.blob for copy in copies])


async def upload(request: Request, copy: Copy, ticket: Ticket | None) -> Any:
    return await with_permits(request, [copy.blob])


async def ping(request: Request) -> Any:
    return await request.run()


async def prefetch(request: Request, places: list[int]) -> Any:
    """It wakes disks, as any read may, and tells nothing."""
    return await request.run()
