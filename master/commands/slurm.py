"""`tiger slurm`."""

from master.engines.command import steering_command
from master.engines.slurm.adapter import Slurm


@steering_command
def slurm() -> Slurm:
    """Set Slurm's node weights from the room model, and drain nodes whose inlets are too hot.

    It shows the plan, and changes nothing without --apply. Example: tiger slurm site.toml
    """
    return Slurm()
