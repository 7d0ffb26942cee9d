import os
import signal
import subprocess
import sys

import psutil

from tests.support import tiger_json


def test_the_demo_saves_power_and_migrates_by_itself(tmp_path):
    done = tiger_json("demo", cwd=tmp_path)
    before, after = done["before"], done["after"]
    for figure in ("it_w", "cooling_w", "peak_inlet_c"):
        assert after[figure] < before[figure]
    assert done["migration"]["replans"]["share"] > 0
    assert done["migration"]["moved_bytes"] > 0
    assert done["replay"]["errors"] == 0
    loss = done["loss"]
    assert loss["files_read"] == 400 and loss["files_rebuilt"] > 50
    assert loss["coded_share"] > 0.95 and loss["raw_per_stored_byte"] < 1.6
    assert done["report"] == str(tmp_path / "tiger-demo.html")
    assert "Money saved a year" in (tmp_path / "tiger-demo.html").read_text()


def test_an_interrupt_leaves_no_process_and_no_file(tmp_path):
    with subprocess.Popen(
        [sys.executable, "-m", "tiger", "demo"],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path)},
    ) as demo:
        assert any(line.startswith("Replaying") for line in demo.stdout)
        servers = psutil.Process(demo.pid).children(recursive=True)
        demo.send_signal(signal.SIGINT)
        assert "Traceback" not in demo.stdout.read()
    assert (demo.returncode, list(tmp_path.iterdir())) == (130, [])
    assert servers
    alive = psutil.wait_procs(servers, timeout=10)[1]
    assert all(server.status() == psutil.STATUS_ZOMBIE for server in alive)
