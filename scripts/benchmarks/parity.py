"""Codes and rebuilds the same bytes in SeaweedFS and TIGER, as 10+4 on four servers. Needs weed."""

import argparse
import http.client
import json
import random
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, closing
from pathlib import Path

from _measure import peak_mib, table, timed
from peers import fetch, free_ports, settle, start, when_ready

import tiger
from tiger.topology.places import place_of

SERVERS = 4
WORK = {
    "256 of 4 MiB, spread": (256, 4 * 2**20, "64GB", "random"),
    "256 of 4 MiB, packed": (256, 4 * 2**20, "64GB", "min-energy"),
    "256 of 4 MiB, short lanes": (256, 4 * 2**20, "512MB", "min-energy"),
    "32,768 of 16 KiB, spread": (32_768, 16 * 2**10, "64GB", "random"),
}
"""The files; TIGER's disks, whose size bounds a lane's; and its policy."""
CODE_AFTER_S = 15
"""The files come of age between two of the master's own rounds, so that `migrate` can be timed."""


def contents(count, size_bytes):
    pool = random.Random(0).randbytes(size_bytes + count)
    return (pool[start : start + size_bytes] for start in range(count))


def shell(folder, master, command):
    """Each line that the command prints, with its time."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(["weed", "shell", f"-master={master}"], cwd=folder, **pipes) as process:
        process.stdin.write(f"lock\n{command}\nunlock\n".encode())
        process.stdin.close()
        lines = [(time.perf_counter(), line.decode()) for line in process.stdout]
    assert not any("error:" in line for _, line in lines), lines
    return lines


def between(lines, first, last):
    """Seconds from the first line with one text to the last line with another."""
    began_s = next(at_s for at_s, line in lines if first in line)
    return max(at_s for at_s, line in lines if last in line) - began_s


def seaweedfs(stack, folder, count, size_bytes, *_):
    master_port, *ports = free_ports(1 + SERVERS)
    master = f"127.0.0.1:{master_port}"

    def serve(stack, role, port, options):
        (folder / str(port)).mkdir(exist_ok=True)
        address = f"-ip=127.0.0.1 -ip.bind=127.0.0.1 -port={port}"
        start(stack, folder, f"weed -logtostderr {role} {address} {options}".split())

    def serve_volumes(stack):
        for port in ports:
            serve(stack, "volume", port, f"-master={master} -dir={port} -max=16")

    def assign(port):
        where = (
            f"collection=c&dataCenter=DefaultDataCenter&rack=DefaultRack&dataNode=127.0.0.1:{port}"
        )
        if not any((folder / str(port)).glob("*.dat")):
            fetch(master, "GET", f"/vol/grow?count=1&{where}")
        return json.loads(fetch(master, "GET", f"/dir/assign?count={count}&{where}"))["fid"]

    def shards(volume):
        found = json.loads(fetch(master, "GET", f"/dir/lookup?volumeId={volume}"))["locations"]
        return found[SERVERS - 1]

    options = f"-mdir={master_port} -peers=none -telemetry=false -volumeSizeLimitMB=1024"
    serve(stack, "master", master_port, options)
    with ExitStack() as first_run:
        serve_volumes(first_run)
        fids = [when_ready(lambda port=port: assign(port)) for port in ports]
        links = [http.client.HTTPConnection("127.0.0.1", port) for port in ports]
        for number, data in enumerate(contents(count, size_bytes)):
            link = links[number % SERVERS]
            link.request(
                "PUT", f"/{fids[number % SERVERS]}_{number}", data, {"Content-Type": "image/png"}
            )
            with closing(link.getresponse()) as response:
                assert response.status == 201, response.read()
                response.read()
        time.sleep(6)  # until a heartbeat has told the master the volumes' sizes
        settle()
        lines = shell(folder, master, "ec.encode -collection=c -fullPercent=1 -quietFor=1s")
        assert not any(folder.glob("*/*.dat")), lines
    lost = list(folder.glob("*/*.ec00"))
    lost_bytes = sum(path.stat().st_size for path in lost)
    for path in lost:
        path.unlink()
    serve_volumes(stack)
    time.sleep(3)
    for fid in fids:
        when_ready(lambda fid=fid: shards(fid.partition(",")[0]))
    settle()
    rebuilding = shell(folder, master, "ec.rebuild -collection=c -apply")
    assert len(list(folder.glob("*/*.ec00"))) == SERVERS, rebuilding
    total_mb = count * size_bytes / 1e6
    return {
        "code": total_mb / between(lines, "markVolumeReadonly", "moved ec shard"),
        "code in place": total_mb / between(lines, "markVolumeReadonly", "[0 1 2 3 4 5 6 7 8 9 10"),
        "rebuild": lost_bytes / 1e6 / between(rebuilding, "rebuildOneEcVolume", "mount"),
    }


def tiger_cluster(stack, folder, count, size_bytes, capacity, policy):
    overrides = {
        "room.racks_per_row": 4,
        "nodes.0.count": 7,
        "nodes.0.disks_per_enclosure": 2,
        "disks.nearline.capacity_bytes": capacity,
        "placement.policy": policy,
        "service.parity": "10+4",
        "service.failure_domain": "volume",
        "service.copies": 1,
        "migration.bandwidth_bytes_s": 1e12,
        "store.code_after_s": CODE_AFTER_S,
        "store.drop_delay_s": 0.01,
        "store.heartbeat_s": 0.25,
    }
    options = {"backend": "real", "processes": SERVERS, "roles": ("master", "datanode")}
    cluster = stack.enter_context(
        tiger.LocalCluster("small", folder, overrides=overrides, **options)
    )
    client = stack.enter_context(cluster.client())
    files = {f"folder/{number}": data for number, data in enumerate(contents(count, size_bytes))}
    client.put_many(files)
    client.migrate(dry_run=True)  # which starts the planner's process
    time.sleep(CODE_AFTER_S)
    datanodes = [server.process.pid for server in cluster.servers if server.nodes]
    for pid in datanodes:
        Path(f"/proc/{pid}/clear_refs").write_text("5")  # which resets the peak
    settle()
    assert not client.status()["coded_bytes"], "the master's own round came first"
    code_s, _ = timed(client.migrate)
    status = client.status(fresh=True)
    lane_bytes = max(path.stat().st_size for path in folder.glob("nodes/*/volumes/*/*.blob"))
    coding_mib = max(map(peak_mib, datanodes))
    located = client.locate_many(files)
    coded = [file.entry.name for file in located if file.rebuilders]
    assert len(coded) > 0.95 * count, status["coded_bytes"]
    client.delete_many(files.keys() - coded)  # the last few wait, with their one copy
    time.sleep(1)
    place = client.locate(coded[len(coded) // 2]).parts[0].places[0]
    volumes = client.status(fresh=True)["volumes"]
    lost = next(one for one in volumes if place_of(one["node"], one["index"]) == place)
    for path in (folder / f"nodes/{lost['node']}/volumes/{lost['index']}").iterdir():
        path.unlink()
    settle()
    client.call("replace_volume", node=lost["node"], volume=lost["index"])
    began_s = time.perf_counter()
    while (repair := client.status()["repair"])["bytes"] < lost["used_bytes"]:
        assert time.perf_counter() < began_s + 60, repair
        if not repair["bytes"] + repair["pending"]:  # the master has yet to notice
            began_s = time.perf_counter()
        time.sleep(0.05)
    rebuild_s = time.perf_counter() - began_s
    peaks = {"coding MiB": coding_mib, "rebuilding MiB": max(map(peak_mib, datanodes))}
    assert (found := client.run("fsck", verify=True, collect=False))["ok"], found
    assert client.get_many(coded) == [files[name] for name in coded]
    rates = {"code": status["coded_bytes"] / code_s, "rebuild": repair["bytes"] / rebuild_s}
    return {name: rate / 1e6 for name, rate in rates.items()} | peaks | {"lane": lane_bytes / 2**20}


def measure(rounds, only, systems):
    """The median of each figure, by work and system."""
    seen = defaultdict(list)
    for _ in range(rounds):
        for work, shape in WORK.items():
            for system in systems if only in work else ():
                if system is seaweedfs and "short lanes" in work:
                    continue
                with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
                    for name, figure in system(stack, Path(folder), *shape).items():
                        seen[work, system, name].append(figure)
    return {key: statistics.median(figures) for key, figures in seen.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default="", help="run the work whose name holds this text")
    options = parser.parse_args()
    got = measure(options.rounds, options.only, [seaweedfs, tiger_cluster])
    works = [work for work in WORK if (work, tiger_cluster, "code") in got]
    rows = []
    for work in (work for work in works if (work, seaweedfs, "code") in got):
        for label, theirs, ours in [
            ("Coding", "code", "code"),
            ("Coding, SeaweedFS not spreading its shards", "code in place", "code"),
            ("Rebuilding", "rebuild", "rebuild"),
        ]:
            peer, own = got[work, seaweedfs, theirs], got[work, tiger_cluster, ours]
            rows.append([work, label, f"{peer:,.0f}", f"{own:,.0f}", f"{own / peer:.2f}x"])
    table(["Files", "MB/s", "SeaweedFS", "TIGER", "Ratio"], rows)
    names = "lane", "coding MiB", "rebuilding MiB"
    table(
        ["Files", "Longest lane, MiB", "A datanode's peak MiB, coding", "And rebuilding"],
        ([work, *(f"{got[work, tiger_cluster, name]:.0f}" for name in names)] for work in works),
    )


if __name__ == "__main__":
    main()
