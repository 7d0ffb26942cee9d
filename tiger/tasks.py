"""A group of tasks whose expected failure reaches the caller as itself."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from tiger.errors import TigerError


@asynccontextmanager
async def task_group() -> AsyncIterator[asyncio.TaskGroup]:
    try:
        async with asyncio.TaskGroup() as tasks:
            yield tasks
    except ExceptionGroup as errors:  # before Python 3.11.4, `except*` would group it again
        if all(isinstance(error, TigerError) for error in errors.exceptions):
            raise errors.exceptions[0] from None
        raise
