"""`tiger cluster up`, as a script starts it."""

import subprocess
import sys
from contextlib import contextmanager

from tests.cluster import eventually


@contextmanager
def cluster_up(folder, *options):
    """Waits for `cluster.json`. What the command printed is in `said` afterwards."""
    command = [sys.executable, "-m", "tiger", "cluster", "up", "--dir", folder, *options]
    launcher = subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    try:
        eventually(lambda: (folder / "cluster.json").exists() or launcher.poll() is not None)
        assert launcher.poll() is None, launcher.stdout.read()
        yield launcher
    finally:
        launcher.terminate()
        launcher.said = launcher.communicate()[0]
    assert "Traceback" not in launcher.said
