"""The `tiger` command. It finds subcommands by entry point, and imports only the one that runs."""

import os
import sys
from importlib.metadata import entry_points, version

from tiger.errors import TigerError, unknown
from tiger.wire.memory import settle_program

HELP = """\
Usage: tiger COMMAND [ARGS]...

TIGER places files so that disks sleep and the room costs less to cool.
Example: tiger demo

Try it
  demo       Run a local cluster through the main job, start to finish
  estimate   Model what it would save, from your own store's log and listing

Study a room
  plan       Place a list of files, and score the plan
  simulate   Replay a trace offline under one or more policies
  sweep      Run a grid of simulations
  trace      Make, convert and describe traces
  jobs       Schedule a job log offline
  profile    Fit job profiles from a job log and node readings
  size       Choose machines to buy
  cooling    Run a cooling plant through a year of weather
  calibrate  Fit the recirculation matrix from logged readings
  forecast   Train and score the temperature forecaster

Run a cluster
  cluster    Run a store on this machine, or create one for several hosts
  master     Run the metadata server
  datanode   Run a storage server
  gateway    Run an S3 gateway

Store files
  put        Store a file or a tree
  get        Fetch a file or a tree
  ls         List files
  rm         Delete files
  bucket     Keep versions, lock and expire files in a top folder
  lock       Lock a file's version
  replay     Replay a trace against the cluster

Operate
  status     Show nodes, disks, power and temperatures
  savings    Show the energy, money and CO2 saved
  migrate    Replan, and wait for the moves
  policy     Show or switch the placement policy
  drain      Empty a node or a volume
  node       List, add, retire, hold and rename nodes
  volume     List, add, replace and retire volumes
  disks      List disks without waking them, or say why each is awake
  wake       Wake every disk
  sensor     Read one sensor
  keys       Make, list and revoke access keys
  quota      Limit the space under a name prefix
  fsck       Check that every file has its copies
  backup     Save the catalogue while the cluster runs
  recover    Rebuild the catalogue from its snapshot and the volumes
  extract    Get files off one volume, with no master
  catalogue  Move the catalogue to PostgreSQL

Steer another engine
  ceph       Shift a Ceph cluster's load to where cooling is cheap
  slurm      Set Slurm node weights, drain hot nodes, and place jobs
  yarn       Set YARN node capacities

Run `tiger COMMAND --help` for options and an example."""


def main() -> None:
    name, *args = sys.argv[1:] or ["--help"]
    try:
        if name in ("--help", "-h"):
            print(HELP)
        elif name == "--version":
            print(version("tiger-storage"))
        else:
            _run(name, args)
    except BrokenPipeError:
        # The reader has gone, as `head` does; the flush at exit must not complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except TigerError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except KeyboardInterrupt:
        sys.exit(130)


def _fail(message: str) -> None:
    from tiger.cli.output import printable

    sys.exit("tiger: " + "\n".join(map(printable, message.split("\n"))))


def _run(name: str, args: list[str]) -> None:
    settle_program()
    from tiger.cli.command import run

    commands = entry_points(group="tiger.commands")
    if name not in commands.names:
        raise TigerError(unknown("command", name, commands.names))
    run(commands[name].load(), name, args)
