"""A real Slurm controller and real nodes, on loopback."""

import getpass
import socket
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.master.engines.rig import Daemons, until
from tests.support import free_port
from tiger.wire.hosts import is_loopback

CONFIG = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={port}
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.sock
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
GresTypes=card
PartitionName=all Nodes=ALL Default=YES State=UP
PartitionName=again Nodes=ALL State=UP
"""
NODE = "NodeName={} NodeHostname=localhost NodeAddr=127.0.0.1 Port={} "
NODE += "CPUs=4 RealMemory=1000 Weight=10 Features=fast Gres=card:1\n"


class Slurm(Daemons):
    def column(self, code):
        rows = self.run("sinfo", "-Nh", "-p", "all", "-o", f"%N {code}", check=False)
        return dict(row.split(" ", 1) for row in rows.splitlines())

    def serve(self, *command):
        """Slurm listens on the address of the machine's name, which must be loopback."""
        if not is_loopback(socket.gethostbyname(socket.gethostname())):
            command = (
                "unshare",
                "--uts",
                "sh",
                "-c",
                'hostname localhost && exec "$@"',
                "-",
                *command,
            )
        self.start(*command)

    def update(self, name, *words):
        self.run("scontrol", "update", f"NodeName={name}", *words)

    def job_lands_on(self, *options):
        until(lambda: set(self.column("%T").values()) <= {"idle", "drained"})
        job = self.run("sbatch", "--parsable", *options, "-o/dev/null", "--wrap=true").strip()
        return until(lambda: self.run("squeue", "-h", "-t", "CD", "-j", job, "-o", "%N").strip())


@contextmanager
def started(names, extra="", topology=""):
    # A socket's path must be short, and munged wants its folder open to all.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        nodes = "".join(NODE.format(node, free_port()) for node in names)
        config = CONFIG.format(folder=folder, port=free_port(), user=getpass.getuser())
        (folder / "slurm.conf").write_text(nodes + config + extra)
        (folder / "topology.conf").write_text(topology)
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        with Slurm(folder, SLURM_CONF=f"{folder}/slurm.conf") as cluster:
            cluster.run("mungekey", "-c", "-k", folder / "munge.key")
            files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
            cluster.start("munged", "-F", f"--socket={folder}/munge.sock", *files)
            until((folder / "munge.sock").exists)
            cluster.serve("slurmctld", "-D", "-c")
            for node in names:
                (folder / node).mkdir()
                cluster.serve("slurmd", "-D", "-N", node)
            until(lambda: list(cluster.column("%T").values()) == ["idle"] * len(names))
            yield cluster
