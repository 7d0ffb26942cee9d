"""`tiger demo`."""

import signal
import sys
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

from tiger.cli.options import JsonFlag, SeedOption, output_option
from tiger.cli.output import print_json, print_table
from tiger.units import format_bytes


def demo(
    report: Annotated[Path, output_option("Write the report here.", "HTML")] = Path(
        "tiger-demo.html"
    ),
    seed: SeedOption = 0,
    json: JsonFlag = False,
) -> None:
    """Run a local cluster through the main job, start to finish, in under a minute.

    It stores files, replays a trace whose popularity shifts, lets the monitor migrate, and compares
    power and cooling before and after. Then it codes the files, kills a node and reads them all.

    Example: tiger demo
    """
    from workloads.demo.report import HEADER, NOTE, figures, rows, saving, write_report
    from workloads.demo.run import run_demo

    report = report.absolute()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    done, loss = run_demo(seed, partial(print, file=sys.stderr if json else sys.stdout, flush=True))
    write_report(done, loss, report)
    if json:
        outcome = figures(done) | {"saving": saving(done), "migration": done.migration}
        print_json(
            outcome | {"replay": asdict(done.replay), "loss": asdict(loss), "report": str(report)}
        )
        return
    print_table(HEADER, rows(done), f"\n{NOTE}")
    print(
        f"\nmin-energy saves {saving(done):.0%} of the power. It moved "
        f"{format_bytes(done.migration['moved_bytes'])}, and all {done.replay.requests:,} reads "
        f"returned the right bytes.\nReport: {report}"
    )
