"""`tiger slurm`."""

from typing import Annotated

import typer

from master.engines.command import steering_command
from master.engines.slurm.adapter import Slurm
from master.engines.slurm.queue import SlurmQueue
from monitor.job_policies import BUILT_IN, load_scheduler
from tiger.errors import InputError


@steering_command
def slurm(
    schedule: Annotated[
        str | None,
        typer.Option(
            metavar="POLICY",
            help=f"Also give nodes to the jobs of the partition `tiger`: {', '.join(BUILT_IN)} "
            "or FILE.py.",
        ),
    ] = None,
    profiles: Annotated[
        str | None, typer.Option(metavar="FILE", help="Job profiles. A job's name is its kind.")
    ] = None,
) -> Slurm:
    """Set Slurm's node weights from the room model, drain hot nodes, and place waiting jobs.

    It shows the plan, and changes nothing without --apply.

    Example: tiger slurm site.toml --schedule min-energy --apply --watch
    """
    if profiles and not schedule:
        raise InputError("--profiles needs --schedule")
    return Slurm(SlurmQueue(load_scheduler(schedule) if schedule else None, profiles))
