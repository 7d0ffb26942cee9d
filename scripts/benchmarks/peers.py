"""SeaweedFS, MinIO and TIGER on loopback, in alternating rounds. Needs weed, minio and wrk.

Each keeps one copy on one volume server, with its checksums on and every S3 request signed.
"""

import argparse
import asyncio
import hmac
import http.client
import json
import os
import random
import socket
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial
from hashlib import sha256
from itertools import count, cycle, starmap
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
import psutil
from _measure import table

import tiger

SMALL, LARGE = random.Random(0).randbytes(4096), random.Random(1).randbytes(64 * 2**20)
FILES = 20_000
COLD_FILES = 80_000
"""More than the master keeps in memory, so that each lookup reads the catalogue."""
SECONDS = 2
CONNECTIONS = 32
KEYS = "benchmark", "benchmark-secret"
SITE = {"service.copies": 1, "disks.nearline.capacity_bytes": "100GB"}
SYNC = {
    "SeaweedFS": "volume writes with fsync=true; S3 at its default, which does not sync",
    "MinIO": "its default, on one drive",
    "TIGER": "always: the copy and the catalogue are synced before each reply",
}
# Sends the paths of a file in turn, and prints the replies that were good and bad.
WRK_SCRIPT = """
local paths, at = {}, 0
function init(args)
  for path in io.lines(args[1]) do paths[#paths + 1] = path end
  if args[2] then wrk.method, wrk.body = "PUT", io.open(args[2], "rb"):read("*a") end
  wrk.headers["Content-Type"] = "application/octet-stream"
end
function request()
  at = at % #paths + 1
  return wrk.format(nil, paths[at])
end
function done(s)
  local e = s.errors
  print(s.requests, s.duration, e.status + e.connect + e.read + e.write)
end
"""


def fetch(host, method, path, body=None, into=None):
    with closing(http.client.HTTPConnection(host, timeout=60)) as connection:
        connection.request(method, path, body)
        response = connection.getresponse()
        if response.status >= 300:
            raise ConnectionError(f"{method} {host}{path}: {response.status} {response.read()}")
        return response.readinto(into) if into else response.read()


def when_ready(attempt):
    deadline_s = time.monotonic() + 60
    while time.monotonic() < deadline_s:
        with suppress(OSError, KeyError):
            return attempt()
        time.sleep(0.1)
    return attempt()


def wrk(folder, host, paths, put=False):
    """Requests a second. A PUT's paths must outlast the run, so that each is a new file."""
    (folder / "paths").write_text("\n".join(paths))
    command = ["wrk", "-t1", f"-c{CONNECTIONS}", f"-d{SECONDS}s", "-s", folder / "wrk.lua"]
    command += [f"http://{host}", "--", folder / "paths", *[folder / "small"] * put]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    requests, duration_us, failed = map(int, output.splitlines()[-1].split())
    assert not failed and not (put and requests > len(paths)), output
    return requests / duration_us * 1e6


class S3:
    """The same presigned requests go to each server."""

    def __init__(self, folder, host, keys):
        self.folder, self.host, self.keys, self.numbers = folder, host, keys, count()
        when_ready(lambda: fetch(host, "PUT", self.presign("PUT", [""])[0]))
        when_ready(lambda: fetch(host, "PUT", self.presign("PUT", ["/large"])[0], LARGE))
        stored = [f"/read/{number}" for number in range(1000)]
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(partial(fetch, host, "PUT", body=SMALL), self.presign("PUT", stored)))
        self.small, (self.large,) = self.presign("GET", stored), self.presign("GET", ["/large"])
        assert (fetch(host, "GET", self.small[0]), fetch(host, "GET", self.large)) == (SMALL, LARGE)

    def presign(self, method, keys):
        date = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        scope, secret = f"{date[:8]}/us-east-1/s3/aws4_request", f"AWS4{self.keys[1]}".encode()
        for step in scope.split("/"):
            secret = hmac.digest(secret, step.encode(), "sha256")
        terms = {"Algorithm": "AWS4-HMAC-SHA256", "Credential": f"{self.keys[0]}/{scope}"}
        terms |= {"Date": date, "Expires": 3600, "SignedHeaders": "host"}
        query = urlencode({f"X-Amz-{name}": value for name, value in terms.items()})

        def sign(path):
            request = f"{method}\n{path}\n{query}\nhost:{self.host}\n\nhost\nUNSIGNED-PAYLOAD"
            text = f"AWS4-HMAC-SHA256\n{date}\n{scope}\n{sha256(request.encode()).hexdigest()}"
            signature = hmac.digest(secret, text.encode(), "sha256").hex()
            return f"{path}?{query}&X-Amz-Signature={signature}"

        return [sign(f"/bench{key}") for key in keys]

    def new_paths(self, many):
        return self.presign("PUT", [f"/new/{next(self.numbers)}" for _ in range(many)])

    def get_small(self):
        return wrk(self.folder, self.host, self.small)

    def put_small(self):
        return wrk(self.folder, self.host, self.new_paths(15_000 * SECONDS), put=True)

    def put_large(self):
        paths, began_s = self.new_paths(3), time.perf_counter()
        for path in paths:
            fetch(self.host, "PUT", path, LARGE)
        return len(paths) * len(LARGE) / 1e6 / (time.perf_counter() - began_s)

    def get_large(self):
        def stream(into):
            return sum(fetch(self.host, "GET", self.large, into=into) for _ in range(8))

        buffers, began_s = [bytearray(LARGE) for _ in range(2)], time.perf_counter()
        with ThreadPoolExecutor(2) as pool:
            return sum(pool.map(stream, buffers)) / 1e6 / (time.perf_counter() - began_s)

    def work(self):
        return {
            "S3 4 KiB GET, /s": self.get_small,
            "S3 4 KiB PUT, /s": self.put_small,
            "S3 64 MiB PUT, one stream, MB/s": self.put_large,
            "S3 64 MiB GET, two streams, MB/s": self.get_large,
        }


def native_work(read_located, read_named, read_cold, write):
    return {
        "4 KiB reads, places known, /s": read_located,
        "4 KiB reads, TIGER also looking each name up, /s": read_named,
        "The same, of files that were not read lately, /s": read_cold,
        "4 KiB synced writes, TIGER also placing and committing, /s": write,
    }


def free_ports(many):
    """SeaweedFS also takes the port 10,000 above each. Both lie below those of connections."""
    ports = []
    while len(ports) < many:
        port = random.randrange(12_000, 22_000)
        with suppress(OSError):
            for number in (port, port + 10_000):
                socket.create_server(("127.0.0.1", number)).close()
            ports += {port} - {*ports}
    return ports


def start(stack, folder, command, **environment):
    log = stack.enter_context((folder / f"{command[0]}.log").open("ab"))
    process = subprocess.Popen(
        command, cwd=folder, stdout=log, stderr=log, env=os.environ | environment
    )
    stack.callback(process.wait)
    stack.callback(process.kill)


def start_seaweedfs(stack, folder):
    master, volume, filer, s3 = free_ports(4)
    credentials = [dict(zip(("accessKey", "secretKey"), KEYS, strict=True))]
    identity = {"name": "bench", "credentials": credentials, "actions": ["Admin", "Read", "Write"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    leader = f"-master=127.0.0.1:{master}"
    gateway = f"-s3 -s3.ip.bind=127.0.0.1 -s3.port={s3} -s3.port.iceberg=0 -s3.config=s3.json"
    sockets = "-localSocket=filer.sock -s3.localSocket=s3.sock"
    for role, port, options in [
        ("master", master, "-mdir=master -peers=none -telemetry=false -volumeSizeLimitMB=1024"),
        ("volume", volume, f"{leader} -dir=volume -max=100"),
        ("filer", filer, f"{leader} -defaultStoreDir=filer {gateway} {sockets}"),
    ]:
        (folder / role).mkdir()
        address = f"-ip=127.0.0.1 -ip.bind=127.0.0.1 -port={port}"
        start(stack, folder, f"weed -logtostderr {role} {address} {options}".split())
    return [f"127.0.0.1:{port}" for port in (master, volume, s3)]


def seaweedfs(stack, folder):
    master, volume, s3 = start_seaweedfs(stack, folder)

    def assign(many):
        first = json.loads(fetch(master, "GET", f"/dir/assign?count={many}"))["fid"]
        return [f"/{first}_{number}" for number in range(1, many)]

    def write():
        paths = [f"{path}?fsync=true" for path in assign(50_000 * SECONDS)]
        return wrk(folder, volume, paths, put=True)

    stored = when_ready(lambda: assign(1000))
    for path in stored:
        fetch(volume, "PUT", path, SMALL)
    read = partial(wrk, folder, volume, stored)
    return native_work(read, read, read, write) | S3(folder, s3, KEYS).work()


def minio(stack, folder):
    host = f"127.0.0.1:{free_ports(1)[0]}"
    quiet = {f"MINIO_{name}": "off" for name in ("UPDATE", "CALLHOME_ENABLE", "BROWSER")}
    command = ["minio", "server", "--address", host, "--certs-dir", "certs", "minio"]
    start(stack, folder, command, MINIO_ROOT_USER=KEYS[0], MINIO_ROOT_PASSWORD=KEYS[1], **quiet)
    return S3(folder, host, KEYS).work()


def tiger_cluster(stack, folder):
    roles = ("master", "datanode", "gateway")
    cluster = tiger.LocalCluster(
        "small", folder / "tiger", backend="real", overrides=SITE, processes=1, roles=roles
    )
    connection, numbers = stack.enter_context(cluster).connection, count()
    names = [f"native/{number}" for number in range(FILES)]
    cold = [f"cold/{number}" for number in range(COLD_FILES)]
    turns = cycle([cold[start : start + FILES] for start in range(0, COLD_FILES, FILES)])
    with cluster.client() as client:
        client.put_many(dict.fromkeys(names + cold, SMALL))
        assert client.get_many(names) == [SMALL] * FILES

    async def rate(step, locate=False):
        async with tiger.AsyncClient(connection) as client:
            files = await client.locate_many(names) if locate else names
            done, began_s = 0, time.perf_counter()
            while (elapsed_s := time.perf_counter() - began_s) < SECONDS:
                done += len(await step(client, files))
            return done / elapsed_s

    def write(client, _):
        return client.put_many({f"new/{next(numbers)}": SMALL for _ in range(FILES)})

    work = native_work(
        lambda: asyncio.run(rate(tiger.AsyncClient.get_many, locate=True)),
        lambda: asyncio.run(rate(tiger.AsyncClient.get_many)),
        lambda: asyncio.run(rate(lambda client, _: client.get_many(next(turns)))),
        lambda: asyncio.run(rate(write)),
    )
    return (
        work | S3(folder, connection.s3_url.removeprefix("http://"), connection.credential).work()
    )


SYSTEMS = {"SeaweedFS": seaweedfs, "MinIO": minio, "TIGER": tiger_cluster}


def settle():
    """Or one system would pay for another's unsynced writes and background work."""
    os.sync()
    for _ in range(10):
        if psutil.cpu_percent(0.1) < 20:
            return


def cpu_s():
    """User and kernel seconds of each TIGER server, and of this process, which is the client."""
    processes = {"client": psutil.Process()}
    for child in psutil.Process().children():
        if child.cmdline()[2:4] == ["-m", "tiger"]:
            processes[child.cmdline()[4]] = child
    return {role: np.array(process.cpu_times()[:2]) for role, process in processes.items()}


def report_profile(spent_s):
    roles = ("client", "gateway", "master", "datanode")
    print()

    def row(work, by_role):
        total_s = sum(by_role.values())
        shares = [by_role[role].sum() for role in roles] + [total_s[1]]
        return [work, *(f"{share / total_s.sum():.0%}" for share in shares)]

    table(["TIGER's CPU time", *roles, "in the kernel"], starmap(row, spent_s.items()))


def measure(systems, rounds, only):
    """Within a round each kind of work runs on every system, and the order turns each round."""
    rates = defaultdict(lambda: defaultdict(list))
    spent_s = defaultdict(lambda: defaultdict(float))
    for turn in range(rounds):
        order = [*systems][turn % len(systems) :] + [*systems][: turn % len(systems)]
        for work in filter(lambda work: only in work, systems["TIGER"]):
            for name in filter(lambda name: work in systems[name], order):
                settle()
                before_s = cpu_s()
                rates[work][name].append(systems[name][work]())
                for role, after_s in cpu_s().items() if name == "TIGER" else ():
                    spent_s[work][role] += after_s - before_s[role]
    return rates, spent_s


def report(rates):
    print("| Work | SeaweedFS | MinIO | TIGER | To SeaweedFS (rounds) | To MinIO |")
    print("| --- " * 6 + "|")
    for work, rounds in rates.items():
        middle = {name: statistics.median(values) for name, values in rounds.items()}
        cells = [f"{middle[name]:,.0f}" if name in middle else "" for name in SYSTEMS]
        ratios = [a / b for a, b in zip(rounds["TIGER"], rounds["SeaweedFS"], strict=True)]
        ratio = middle["TIGER"] / middle["SeaweedFS"]
        cells.append(f"{ratio:.2f}x ({min(ratios):.2f} to {max(ratios):.2f})")
        cells.append(f"{middle['TIGER'] / middle['MinIO']:.2f}x" if "MinIO" in middle else "")
        print(f"| {work} | {' | '.join(cells)} |")
    print(f"\nMedians, on {os.cpu_count()} cores shared with the load. Small requests come from")
    print(f"wrk on {CONNECTIONS} connections, but TIGER's native ones from its batch client. Sync:")
    print("", *(f"- {name}: {setting}" for name, setting in SYNC.items()), sep="\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default="", help="run the work whose name holds this text")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "wrk.lua").write_text(WRK_SCRIPT)
        (folder / "small").write_bytes(SMALL)
        systems = {name: begin(stack, folder) for name, begin in SYSTEMS.items()}
        rates, spent_s = measure(systems, options.rounds, options.only)
    report(rates)
    report_profile(spent_s)


if __name__ == "__main__":
    main()
