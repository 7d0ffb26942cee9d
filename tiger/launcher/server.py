"""One server of a local cluster, as a child process."""

import json
import os
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tiger.errors import TigerError
from tiger.wire.listener import SUPERVISED


@dataclass(eq=False)
class Server:
    role: str
    arguments: list[str]
    log: Path
    nodes: Sequence[int] = ()
    url: str = ""

    def spawn(self, *extra: str) -> None:
        """A session of its own keeps Ctrl-C from it; the pipe ends it if its launcher dies."""
        arguments = [*self.arguments, *(f"--node={node}" for node in self.nodes), *extra]
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "tiger", self.role, *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=os.environ | {SUPERVISED: "1", "OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,
            )

    def wait_ready(self) -> None:
        assert self.process.stdout
        with suppress(ValueError):  # it has ended, or another thread has reaped it
            self.url = json.loads(self.process.stdout.readline())["url"]
            return
        self.process.wait()
        raise TigerError(self.why_stopped())

    def why_stopped(self) -> str:
        if (status := self.process.poll() or 0) < 0:
            return f"the {self.role} was killed by signal {-status} (see {self.log})"
        lines = self.log.read_text(errors="replace").splitlines() or ["no message"]
        return f"the {self.role} stopped: {lines[-1].removeprefix('tiger: ')} (see {self.log})"

    def reap(self, patience_s: float = 20.0) -> None:
        """Wait for it to end, and then kill it."""
        with self.process:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(patience_s)
            self.process.kill()


def free_port(host: str, last_url: str | None = None) -> int:
    """The port of the last run if it is free, so that clients' settings stay good."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for port in (int((last_url or ":0").rpartition(":")[2]), 0):
        with suppress(OSError), socket.create_server((host, port), family=family) as probe:
            return int(probe.getsockname()[1])
    raise TigerError(f"cannot listen on {host}")
