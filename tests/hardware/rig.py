"""A real master and datanode over a shelf of fake disks."""

import subprocess
import time
from contextlib import contextmanager
from urllib.request import urlopen

from prometheus_client.parser import text_string_to_metric_families

from tests.cluster import eventually, quick_cluster
from tests.hardware.fakes import entry
from tests.support import program
from tiger.wire.messages import index_of, node_of

_DISK_CALLS = "%file,%fstat,%fstatfs,getdents64,pread64,preadv2,pwritev,pwritev2,sendfile"
_DISK_CALLS += ",ftruncate,fsync,fdatasync,syncfs"


def cluster_over(disks, folder, settings, nodes=1, **options):
    """The disks are shared out among `nodes`, each of which holds a copy of every file."""
    each = len(disks) // nodes
    entries = [entry([d], f"node{at // each}", at % each) for at, d in enumerate(disks)]
    site = {"nodes.0.count": nodes, "nodes.0.disks_per_enclosure": each, "service.copies": nodes}
    site |= {"power.control": "on", "power.volumes": entries, "placement.policy": "random"}
    site |= {"power.idle_timeout_s": 0.5, "power.poll_s": 0.5, "power.wake_timeout_s": 20}
    site |= {"disks.nearline.spin_down_s": 0.01, "disks.nearline.spin_down_j": 0.05}
    return quick_cluster(folder, site | settings, **options)


class Rig:
    """Volumes are numbered across the site, as the shelf's disks are."""

    def __init__(self, cluster, client, shelf):
        self.cluster, self.client, self.shelf = cluster, client, shelf
        self.master, self.datanode = cluster.servers[:2]

    def volumes(self, key):
        return [volume[key] for volume in self.client.status(fresh=True)["volumes"]]

    def alerts(self):
        return [text for text in self.client.status(fresh=True)["alerts"] if "node" in text]

    def repairs(self):
        repair = self.client.status(fresh=True)["repair"]
        return repair["copies"] + repair["pending"]

    def wait_asleep(self, *volumes):
        def asleep():
            states = self.volumes("state")
            return all(states[at] == "asleep" for at in volumes or range(len(states)))

        eventually(asleep)

    def holders(self, name):
        each = len(self.shelf.disks) // len(self.cluster.site.nodes)
        places = self.client.locate(name).parts[0].places
        return [node_of(place) * each + index_of(place) for place in places]

    def put(self, count, prefix="f"):
        files = {f"{prefix}{n}": f"contents {n}".encode() for n in range(count)}
        self.client.put_many(files)
        return files

    def rclone(self, *arguments):
        keys = self.cluster.connection
        remote = {"TYPE": "s3", "PROVIDER": "Other", "ENDPOINT": keys.s3_url}
        remote |= {"ACCESS_KEY_ID": keys.access_key, "SECRET_ACCESS_KEY": keys.secret_key}
        environment = {f"RCLONE_CONFIG_TIGER_{key}": value for key, value in remote.items()}
        environment["AWS_EC2_METADATA_DISABLED"] = "true"
        subprocess.run([program("rclone"), "--config=", *arguments], env=environment, check=True)

    def metric(self, name, **labels):
        """The datanode's samples of one metric."""
        wanted = {key: str(value) for key, value in labels.items()}.items()
        return [
            sample.value
            for sample in scrape(self.datanode.url)
            if sample.name == f"tiger_{name}" and sample.labels.items() >= wanted
        ]

    def wait_for_polls(self, disk, count):
        def polls():
            return sum(command.startswith("smartctl") for command in disk.commands())

        wanted = polls() + count
        eventually(lambda: polls() >= wanted)

    def pass_time(self, model_s, meanwhile=lambda: None):
        end_s = self.client.status()["time_s"] + model_s
        while self.client.status()["time_s"] < end_s:
            meanwhile()
            time.sleep(0.1)

    @contextmanager
    def calls_on_volumes(self):
        """Gives a list that, at the end, holds the datanode's system calls on any volume."""
        log, calls = self.shelf.folder / "strace", []
        command = [program("strace"), "-fy", "-bexecve", f"-etrace={_DISK_CALLS}", f"-o{log}"]
        command.append(f"-p{self.datanode.process.pid}")
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as tracer:
            try:
                assert "attached" in tracer.stderr.readline()
                yield calls
            finally:
                tracer.kill()  # if asked to stop during a vfork, it deadlocks
                tracer.communicate()
        calls += [line for line in log.read_text().splitlines() if "/volumes" in line]


def scrape(url):
    with urlopen(f"{url}/metrics") as response:
        families = text_string_to_metric_families(response.read().decode())
    return [sample for family in families for sample in family.samples]
