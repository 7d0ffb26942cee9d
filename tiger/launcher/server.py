"""One server of a local cluster, as a child process."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tiger.errors import TigerError
from tiger.wire.listener import SUPERVISED

_STOP_S = 20.0


@dataclass
class Server:
    role: str
    arguments: list[str]
    log: Path
    nodes: Sequence[int] = ()
    url: str = ""

    def spawn(self, *extra: str) -> None:
        """A session of its own keeps Ctrl-C from it; the pipe ends it if its launcher dies."""
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "tiger", self.role, *self.arguments, *extra],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=os.environ | {SUPERVISED: "1", "OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,
            )

    def wait_ready(self) -> None:
        assert self.process.stdout
        if not (line := self.process.stdout.readline()):
            self.process.wait()
            raise TigerError(self.last_words())
        self.url = json.loads(line)["url"]

    def last_words(self) -> str:
        if (status := self.process.poll() or 0) < 0:
            return f"the {self.role} was killed by signal {-status} (see {self.log})"
        lines = self.log.read_text(errors="replace").splitlines() or ["no message"]
        return f"the {self.role} stopped: {lines[-1].removeprefix('tiger: ')} (see {self.log})"

    def reap(self) -> None:
        try:
            self.process.communicate(timeout=_STOP_S)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.communicate()
