import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from master.service.ledger import Ledger
from tests.cluster import eventually, quick_cluster
from tests.hardware.rig import scrape
from tests.support import tiger, tiger_error, tiger_json
from tiger.units import DAY_S, HOUR_S, YEAR_S

SETTINGS = {"placement.policy": "random", "power.idle_timeout_s": 10, "tariff.currency": "EUR"}


def test_the_ledger_stays_small_and_loses_no_joule():
    ledger, rng, now_s = Ledger(), np.random.default_rng(0), 0.0
    for length_s in [*[DAY_S / 2] * 1500, *[HOUR_S / 2] * 1700, *rng.uniform(1, 300, 1500)]:
        ledger, now_s = ledger.booked(now_s, now_s + length_s, it_j=2 * length_s), now_s + length_s
    assert now_s > 2 * YEAR_S and len(ledger.time_s) < 2_200
    edges_s = np.sort(rng.uniform(0, now_s, 50))
    restored = Ledger.from_record(ledger.record())
    assert restored.between(edges_s)["it_j"] == pytest.approx(2 * np.diff(edges_s))


@pytest.fixture
def bmc(tmp_path):
    """A Redfish server by which every node draws 150 W."""
    (tmp_path / "Power").write_text(json.dumps({"PowerControl": [{"PowerConsumedWatts": 150}]}))
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/Power"
        server.shutdown()


def test_the_command_and_the_metrics_with_a_meter_and_across_a_restart(tmp_path, bmc):
    folder, meter = tmp_path / "cluster", {"kind": "redfish", "source": bmc, "hosts": ["node1"]}
    settings, options = SETTINGS | {"sensors.meters": [meter]}, {"backend": "model", "speed": 500}
    savings = "savings", "--cluster", folder
    assert tiger_json("sensor", "redfish", bmc, "--meter")["power_w"] == 150
    with quick_cluster(folder, settings, **options) as cluster, cluster.client() as client:
        eventually(lambda: client.call("savings", since_s=-HOUR_S, until_s=-900)["saved_kwh"] > 0)
        last = tiger_json(*savings, "--since", "10m")
        asleep_w = 70 + 50 + 4 * 1.2
        assert last["saved_it_kwh"] / (last["to_s"] - last["from_s"]) == pytest.approx(
            24 * 4.1 / 3.6e6, rel=0.25
        )
        assert last["model_error"] == pytest.approx(asleep_w / 150 - 1, abs=0.01)
        text = tiger(*savings).stdout
        for part in ("EUR", "the same disks left spinning", "node1", "-16.8%", "simulated"):
            assert part in text
        assert "EUR" in tiger("status", "--cluster", folder).stdout
        assert "No node reported" in tiger(*savings, "--until", "2001-02-03").stdout
        assert "6h for 6h ago" in tiger_error(*savings, "--since", "lately")
        before = tiger_json(*savings)
        metrics = {one.name: one.value for one in scrape(cluster.connection.master_url)}
        assert metrics["tiger_saved_energy_joules"] >= before["saved_kwh"] * 3.6e6 * (1 - 1e-9)
        assert metrics["tiger_meter_measured_watts"] == 150
        assert metrics["tiger_meter_modelled_watts"] == pytest.approx(asleep_w, rel=0.1)
    with quick_cluster(folder, settings, **options):
        after = tiger_json(*savings)
    assert after["from_s"] == before["from_s"] and after["saved_kwh"] > before["saved_kwh"]
