import asyncio
import os
import subprocess
import sys
import time

import psutil
import pytest

from master.worker import ProcessWorker
from tests.cluster import eventually
from tiger.errors import InputError, TigerError, UnavailableError
from tiger.units import parse_bytes


def ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_an_expected_error_keeps_the_process_and_any_other_replaces_it():
    worker = ProcessWorker()
    first = await worker.run(os.getpid)
    with pytest.raises(InputError):
        await worker.run(parse_bytes, "many")
    assert await worker.run(os.getpid) == first != os.getpid()
    for failure in (sys.exit, os._exit):
        with pytest.raises(TigerError, match="died"):
            await worker.run(failure, 3)
    last = await worker.run(os.getpid)
    await worker.close()
    eventually(lambda: ended(first) and ended(last))


async def test_the_process_ends_past_its_limit_on_cancelling_and_when_idle():
    worker = ProcessWorker(idle_s=0.2)
    pids = [await worker.run(os.getpid)]
    with pytest.raises(UnavailableError, match=r"after 0\.1 s"):
        await worker.run(time.sleep, 600, limit_s=0.1)
    pids.append(await worker.run(os.getpid))
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(worker.run(time.sleep, 600), 0.1)
    pids.append(await worker.run(os.getpid))
    assert len(set(pids)) == 3
    await asyncio.to_thread(eventually, lambda: all(map(ended, pids)))


def test_a_busy_process_ends_when_its_parent_is_killed():
    script = (
        "import os, time; from tiger.processes import process_pool; pool = process_pool(1);"
        "pid = pool.submit(os.getpid).result(); busy = pool.submit(time.sleep, 600);"
        "time.sleep(0.2); print(pid, flush=True); busy.result()"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        pid = int(parent.stdout.readline())
        parent.kill()
    eventually(lambda: ended(pid))
