"""Runs an outside program, with no shell and a deadline."""

import asyncio
import os
import signal
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import IO, TYPE_CHECKING, NamedTuple

from tiger.errors import UnavailableError

if TYPE_CHECKING:
    import aiohttp

OUTPUT_BYTES_MAX = 8 << 20


class Finished(NamedTuple):
    program: str
    status: int
    output: str
    errors: str

    def check(self) -> str:
        """The output of a run that succeeded."""
        if self.status:
            reason = " ".join((self.errors or self.output).split())[-300:]
            raise UnavailableError(f"{self.program} exited with status {self.status}: {reason}")
        return self.output


async def run(
    command: Sequence[str],
    timeout_s: float,
    environment: Mapping[str, str] | None = None,
    folder: Path | None = None,
) -> Finished:
    # uvloop's own way copies the process, and gives sockets, which `/dev/stdout` cannot open.
    try:
        process = Popen(
            command,
            stdin=DEVNULL,
            stdout=PIPE,
            stderr=PIPE,
            cwd=folder,
            env={**os.environ, **(environment or {})},
            start_new_session=True,
        )
    except OSError as error:
        raise UnavailableError(f"cannot run {command[0]}: {error.strerror}") from None
    assert process.stdout and process.stderr
    status = Future[int]()
    status.set_running_or_notify_cancel()
    threading.Thread(target=lambda: status.set_result(process.wait()), daemon=True).start()
    try:
        async with asyncio.timeout(timeout_s):
            output, errors = await asyncio.gather(_read(process.stdout), _read(process.stderr))
            return Finished(command[0], await asyncio.wrap_future(status), output, errors)
    except BaseException as error:
        # Not awaited: a program stuck on a dead disk may take minutes to die.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        if isinstance(error, TimeoutError):
            raise UnavailableError(f"{command[0]} gave no answer in {timeout_s:g} s") from None
        raise


async def _read(pipe: IO[bytes]) -> str:
    loop, stream = asyncio.get_running_loop(), asyncio.StreamReader()

    def feed() -> None:
        if data := os.read(pipe.fileno(), 2**16):
            stream.feed_data(data)
        else:
            stream.feed_eof()

    with pipe:
        loop.add_reader(pipe.fileno(), feed)
        try:
            return await read_text(stream)
        finally:
            loop.remove_reader(pipe.fileno())


async def read_text(stream: "asyncio.StreamReader | aiohttp.StreamReader") -> str:
    """All that a pipe or a response holds, up to a limit."""
    try:
        await stream.readexactly(OUTPUT_BYTES_MAX + 1)
    except asyncio.IncompleteReadError as end:
        return end.partial.decode("utf-8-sig", "replace")
    raise UnavailableError(f"the answer is longer than {OUTPUT_BYTES_MAX >> 20} MiB")
