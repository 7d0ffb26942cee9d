import json
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path

from tests.cluster import eventually
from tests.hardware.hosts import network
from tests.hardware.rig import scrape
from tests.support import ROOT, program

DEPLOY = ROOT / "deploy"
RULES = (DEPLOY / "prometheus/alerts.yml").read_text()
PANELS = json.loads((DEPLOY / "grafana/tiger.json").read_text())["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel["targets"]]
METERED = {"tiger_meter_measured_watts", "tiger_meter_modelled_watts"}  # this cluster has no meter


def succeed(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def guide_steps():
    """Each prompt of the guide with its command, which may go on over indented lines."""
    guide = (ROOT / "docs/deploy.md").read_text()
    return re.findall(r"^(you|all|a\d)[$#] (.*(?:\n +.*)*)", guide, re.MULTILINE)


def test_the_guide_gives_a_cluster_across_three_hosts_with_tls(tmp_path):
    program("openssl"), program("promtool"), program("rclone")
    shutil.copytree(DEPLOY, tmp_path / "deploy")
    site = tmp_path / "deploy/site.toml"
    site.write_text(site.read_text().replace('"18TB"', '"1GB"'))
    with ExitStack() as stack:
        hosts, folder = network(tmp_path, stack), tmp_path
        for prompt, steps in groupby(guide_steps(), key=lambda step: step[0]):
            lines = [line for _, line in steps]
            if prompt == "you":
                # `set -e` would overlook a failure on the left of `&&`.
                checked = [f"{line}\n[ $? = 0 ]" for line in lines]
                printed = hosts["a3"].run("\n".join([f"cd {folder}", *checked, "pwd"]))
                folder = printed.splitlines()[-1]
            for host in hosts.values():
                for line in lines if prompt in ("all", host.name) else ():
                    host.as_root(line)
        assert "Why it is awake" in printed

        def tiger(host, arguments):
            return hosts[host].run(f"cd {folder}; tiger {arguments} --cluster cluster")

        def urls_online():
            nodes = json.loads(tiger("a2", "status --json"))["nodes"]
            return [node["url"] for node in nodes if node["online"]]

        assert urls_online() == [f"https://{name}:7071" for name in hosts]
        hosts["a2"].run(f"cd {folder}; head -c 3000000 /dev/urandom > big")

        keys = json.loads(Path(folder, "cluster/cluster.json").read_text())
        remote = f":s3,provider=Other,endpoint='https://a1:7072',access_key_id={keys['access_key']}"
        remote += f",secret_access_key='{keys['secret_key']}':bucket"
        copy = f'rclone --config "" --ca-cert ca.pem copy big "{remote}"'
        hosts["a3"].run(f"cd {folder}; unset AWS_CA_BUNDLE; {copy}")

        # A restart has no --create, and one host may be cut off.
        for unit in ("tiger-master", "tiger-datanode"):
            hosts["a1"].services[unit].kill()
            hosts["a1"].services[unit].wait()
            hosts["a1"].start(unit)
        hosts["a1"].run("ip link set a3 down")
        eventually(lambda: len(urls_online()) == 2)
        tiger("a2", "get bucket/big again")
        hosts["a2"].run(f"cd {folder}; cmp big again")


def test_promtool_tests_the_alert_rules():
    succeed(program("promtool"), "test", "rules", "alerts.test.yml", cwd=DEPLOY / "prometheus")
    tested = (DEPLOY / "prometheus/alerts.test.yml").read_text()
    assert set(re.findall(r"alert: (\w+)", RULES)) == set(re.findall(r'alertname="(\w+)', tested))


def test_the_grafana_queries_parse(tmp_path):
    texts = [re.sub(r"\$__(rate_interval|range)", "2m", query) for query in QUERIES]
    rules = [{"record": f"query_{at}", "expr": text} for at, text in enumerate(texts)]
    (tmp_path / "rules.yml").write_text(json.dumps({"groups": [{"name": "all", "rules": rules}]}))
    assert "SUCCESS" in succeed(program("promtool"), "check", "rules", tmp_path / "rules.yml")


def test_rules_and_panels_use_only_what_a_cluster_exports(shelf, start):
    shelf.add()
    rig = start()
    rig.put(1)
    rig.wait_asleep()
    samples = scrape(rig.master.url) + scrape(rig.datanode.url)
    used = re.findall(r"(tiger_\w+)(?:\{(\w+))?", " ".join([RULES, *QUERIES]))
    exported = {(sample.name, label) for sample in samples for label in ("", *sample.labels)}
    assert {name for name, _ in set(used) - exported} == METERED


def test_systemd_accepts_the_units(tmp_path):
    for unit in (DEPLOY / "systemd").glob("*.service"):
        text = unit.read_text().replace("/opt/tiger/bin/tiger", sys.executable)
        (tmp_path / unit.name).write_text(text)
    (tmp_path / "tiger-datanode.service.d").mkdir()
    shutil.copy(DEPLOY / "systemd/power-control.conf", tmp_path / "tiger-datanode.service.d")
    assert "tiger" not in succeed(program("systemd-analyze"), "verify", *tmp_path.glob("*.service"))
