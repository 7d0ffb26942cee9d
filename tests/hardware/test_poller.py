import asyncio
import hashlib
import os
import socket
import ssl
import subprocess
import time
from math import nan

import numpy as np
import psutil
import pytest
import trustme
from aiohttp import web
from aiohttp.test_utils import TestServer

from monitor.sensors.poller import InletPoller
from tests.support import program
from tiger.errors import InputError
from tiger.tables.site import load_site


@pytest.fixture
def polled(tmp_path):
    async def poll(*inlets, clock=time.time, timeout_s=20):
        site = load_site("small", {"sensors.inlets": inlets, "sensors.timeout_s": timeout_s})
        poller = InletPoller(site, tmp_path, clock)
        await poller.poll()
        return poller

    return poll


async def test_stale_absent_and_absurd_readings_are_unknown(tmp_path, polled):
    for host, text in {"node0": "21", "node1": "21", "node2": "0", "node3": "hot"}.items():
        (tmp_path / host).write_text(text)
    os.utime(tmp_path / "node1", (0, time.time() - 400))
    poller = await polled({"kind": "file", "source": "{host}"})
    np.testing.assert_equal(poller.measured_c(), [21, nan, nan, nan, nan, nan])
    assert poller.age_s()[1] == pytest.approx(400, abs=60)
    assert "stale" in poller.faults["node1"]
    assert sorted(poller.faults) == ["node1", "node2", "node3", "node4", "node5"]


async def test_a_reading_outlives_a_failed_poll_until_it_is_stale(tmp_path, polled):
    (tmp_path / "air").write_text("24")
    now_s = [0.0]
    poller = await polled({"kind": "command", "command": ["cat", "air"]}, clock=lambda: now_s[0])
    (tmp_path / "air").unlink()
    for now_s[0], expected_c in ((300, 24), (301, nan)):
        await poller.poll()
        np.testing.assert_equal(poller.measured_c()[0], expected_c)


async def test_a_shared_sensor_is_read_once_and_the_hottest_counts(tmp_path, polled):
    rack = {"kind": "command", "command": ["sh", "-c", "echo >> runs; echo 22"]}
    own = {"kind": "command", "command": ["echo", "26"], "hosts": ["node1"]}
    poller = await polled(rack | {"hosts": ["node0", "node1"]}, own)
    np.testing.assert_equal(poller.measured_c()[:3], [22, 26, nan])
    assert (tmp_path / "runs").read_text() == "\n"


async def test_a_hung_program_is_ended_with_its_children(tmp_path, polled):
    hang = ["sh", "-c", "sleep 100 & echo $! > pid; wait"]
    poller = await polled({"kind": "command", "command": hang}, timeout_s=1)
    assert "no answer in 1 s" in poller.faults["node0"]
    pid = int((tmp_path / "pid").read_text())
    async with asyncio.timeout(20):
        while any(
            p.pid == pid and p.info["status"] != "zombie" for p in psutil.process_iter(["status"])
        ):
            await asyncio.sleep(0.05)


async def test_the_bmc_password_is_on_no_command_line(tmp_path, shelf, polled):
    (tmp_path / "secret").write_text("s3cret\n")
    shelf.install(
        "ipmitool",
        f'echo "$@" > {tmp_path}/args\n'
        '[ "$IPMITOOL_PASSWORD" = s3cret ] && echo "Inlet Temp | 04h | ok | 7.1 | 23 degrees C"',
    )
    bmc = {"source": "{host}-bmc", "user": "watch", "password_file": "secret", "hosts": ["node2"]}
    assert (await polled({"kind": "ipmi", **bmc})).measured_c()[2] == 23
    expected = "-I lanplus -H node2-bmc -U watch -L USER -E sdr type Temperature\n"
    assert (tmp_path / "args").read_text() == expected


async def test_redfish_over_tls(tmp_path, polled, monkeypatch, caplog):
    async def thermal(request):
        if request.headers.get("Authorization") != "Basic d2F0Y2g6czNjcmV0":
            raise web.HTTPUnauthorized
        return web.json_response({"Temperatures": [{"Name": "Inlet", "ReadingCelsius": 24}]})

    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    certificate = authority.issue_cert("127.0.0.1")
    certificate.configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    der = ssl.PEM_cert_to_DER_cert(certificate.cert_chain_pems[0].bytes().decode())
    monkeypatch.setenv("BMC", "s3cret")
    app = web.Application()
    app.router.add_get("/Thermal", thermal)
    server = TestServer(app)
    await server.start_server(ssl=context)
    bmc = {"kind": "redfish", "source": str(server.make_url("/Thermal")), "password_env": "BMC"}
    variants = [
        {"user": "watch", "ca_file": "ca.pem"},
        {"user": "watch", "fingerprint": hashlib.sha256(der).digest().hex(":")},
        {"user": "watch"},
        {"user": "watch", "fingerprint": "00" * 32},
        {"user": "other", "ca_file": "ca.pem"},
    ]
    poller = await polled(*(bmc | v | {"hosts": [f"node{n}"]} for n, v in enumerate(variants)))
    await server.close()
    np.testing.assert_equal(poller.measured_c(), [24, 24, nan, nan, nan, nan])
    assert "certificate" in poller.faults["node2"]
    assert "401" in poller.faults["node4"]
    assert "s3cret" not in caplog.text


@pytest.fixture
def prometheus(tmp_path):
    """A real server that holds a fresh sample for node0, and an old one for node1."""
    now_s = int(time.time())
    samples = f'air{{host="node1"}} 19 {now_s - 1000}\nair{{host="node0"}} 23 {now_s}\n'
    (tmp_path / "samples").write_text(samples + "# EOF\n")
    (tmp_path / "empty.yml").touch()
    load = [program("promtool"), "tsdb", "create-blocks-from", "openmetrics", "samples", "data"]
    subprocess.run(load, cwd=tmp_path, check=True, capture_output=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = [program("prometheus"), "--config.file=empty.yml", "--storage.tsdb.path=data"]
    command += [f"--web.listen-address={address}", "--query.lookback-delta=1h"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as server:
        assert any("ready to receive" in line for line in server.stderr)
        yield f"http://{address}"
        server.kill()


async def test_prometheus_gives_the_age_of_the_sample(prometheus, polled):
    source = {"kind": "prometheus", "source": prometheus}
    poller = await polled(
        source | {"query": 'air{host="{host}"}', "hosts": ["node0", "node1", "node2"]},
        source | {"query": "air", "hosts": ["node3"]},
        source | {"query": "air(", "hosts": ["node4"]},
    )
    np.testing.assert_equal(poller.measured_c(), [23, nan, nan, nan, nan, nan])
    faults = [poller.faults[f"node{node}"] for node in range(1, 5)]
    for fault, expected in zip(faults, ["stale", "no temp", "'host=node1'", "parse"], strict=True):
        assert expected in fault


async def test_meters_read_dcmi_and_add_up_a_query(tmp_path, shelf, prometheus):
    shelf.install(
        "ipmitool",
        'case "$*" in *node0*dcmi*) W=235;; *) W=0;; esac\n'
        'echo "    Instantaneous power reading:        $W Watts"',
    )
    outlets = 'air{host="node0"} or label_replace(air{host="node0"}, "outlet", "2", "", "")'
    query = {"kind": "prometheus", "source": prometheus}
    meters = [
        {"kind": "ipmi", "source": "{host}-bmc", "hosts": ["node0", "node1"]},
        query | {"query": outlets, "hosts": ["node2", "node3"]},
        query | {"query": 'air{host="node1"}', "hosts": ["node4"]},
    ]
    poller = InletPoller(load_site("small", {"sensors.meters": meters}), tmp_path)
    await poller.poll()
    assert poller.measured_w() == [([0], 235), ([2, 3], 46)]
    assert "0 W" in poller.faults["node1"] and "stale" in poller.faults["node4"]


@pytest.mark.parametrize(
    ("sensor", "message"),
    [
        ({"kind": "redfish", "source": "https://a:b@127.0.0.1/"}, "keep credentials out"),
        ({"kind": "prometheus", "source": "http://127.0.0.1"}, "needs query"),
        ({"kind": "file", "source": "x", "hosts": ["nod1"]}, "did you mean 'node1'"),
    ],
)
async def test_a_wrong_declaration_is_refused(polled, sensor, message):
    with pytest.raises(InputError, match=message):
        await polled(sensor)
