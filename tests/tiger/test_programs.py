"""Outside programs, on the datanode's event loop and on the master's."""

import asyncio
import time

import psutil
import pytest
import uvloop

from tiger import programs
from tiger.errors import UnavailableError

pytestmark = pytest.mark.parametrize("run", [asyncio.run, uvloop.run])


def test_a_program_may_write_to_its_streams_by_name(run):
    script = "echo 21 > /dev/stdout; echo warm > /dev/stderr; exit 3"
    assert run(programs.run(["sh", "-c", script], 60)) == ("sh", 3, "21\n", "warm\n")


@pytest.mark.parametrize(
    ("script", "timeout_s", "fault"),
    [
        ("sleep 60", 0.05, "no answer"),
        ("exec sleep 60 >&- 2>&-", 0.05, "no answer"),
        ("yes", 60, "longer than"),
    ],
)
def test_one_that_never_ends_leaves_no_process_or_descriptor(run, script, timeout_s, fault):
    run(programs.run(["true"], 60))
    own = psutil.Process()
    children, descriptors = set(own.children()), own.num_fds()
    with pytest.raises(UnavailableError, match=fault):
        run(programs.run(["sh", "-c", script], timeout_s))
    assert own.num_fds() <= descriptors
    while set(own.children()) - children:
        time.sleep(0.01)
