"""The demo's figures before and after, for the terminal and as a page."""

from pathlib import Path

from monitor import charts
from monitor.charts import HtmlPage, PageSection, Table, Tile
from tiger.units import HOUR_S, KWH_J, YEAR_S
from workloads.demo.loss import Loss
from workloads.demo.run import BASELINE, POLICY, SETTINGS, SITE, SPEED, Demo
from workloads.report.headline import yearly_tiles
from workloads.report.metrics import yearly

HEADER = ["", BASELINE, POLICY]
NOTE = "Means before and after, modelled by the live cluster, with idle enclosures switched off:"
_LABELS = {
    "disks_asleep": ("Disks asleep", ".0f"),
    "it_w": ("IT power, W", ",.0f"),
    "cooling_w": ("Cooling power, W", ",.0f"),
    "peak_inlet_c": ("Hottest inlet, C", ".2f"),
    "allowed_supply_c": ("Warmest supply allowed, C", ".2f"),
    "cooling_cost_per_year": ("Cooling cost a year, USD", ",.0f"),
    "cost_per_year": ("Total cost a year, USD", ",.0f"),
}


def figures(demo: Demo) -> dict[str, dict[str, float]]:
    cost_per_w = YEAR_S / KWH_J * demo.site.spec.tariff.price_per_kwh
    return {
        name: {
            "disks_asleep": stage.asleep,
            "it_w": stage.it_w,
            "cooling_w": stage.cooling_w,
            "peak_inlet_c": stage.inlet_c.max(),
            "allowed_supply_c": stage.allowed_supply_c,
            "cooling_cost_per_year": stage.cooling_w * cost_per_w,
            "cost_per_year": (stage.it_w + stage.cooling_w) * cost_per_w,
        }
        for name, stage in (("before", demo.before), ("after", demo.after))
    }


def rows(demo: Demo) -> list[list[str]]:
    stages = figures(demo).values()
    return [
        [label, *(format(stage[key], style) for stage in stages)]
        for key, (label, style) in _LABELS.items()
    ]


def saving(demo: Demo) -> float:
    """The share of IT and cooling power saved."""
    return 1 - (demo.after.it_w + demo.after.cooling_w) / (demo.before.it_w + demo.before.cooling_w)


def write_report(demo: Demo, loss: Loss, path: Path) -> None:
    events = [(f"{time_s / HOUR_S:.1f} h", event) for time_s, event in demo.events]
    tables = [
        Table("What happened", (), events, text_columns=2),
        Table("Before and after", HEADER, rows(demo), NOTE.replace(":", ".")),
        Table(f"Then, with parity {loss.parity}", (), _loss_rows(loss)),
    ]
    settings = {"site": SITE, "speed": SPEED, "seed": demo.seed, **SETTINGS}
    method = charts.provenance(demo.site, settings)
    HtmlPage(
        f"{POLICY} against {BASELINE}, on a live cluster",
        f"{demo.replay.requests:,} checked reads on {len(demo.site.volumes)} disks. "
        "The bytes are real; watts and temperatures are modelled.",
        _tiles(demo),
        [_over_time(demo), _room(demo), PageSection("Figures", tables), method],
    ).save(path)


def _loss_rows(loss: Loss) -> list[list[str]]:
    return [
        ["Bytes coded", f"{loss.coded_share:.0%}"],
        ["Raw bytes for each stored byte", f"{loss.raw_per_stored_byte:.2f}"],
        [f"Files read with node {loss.lost_node} killed", str(loss.files_read)],
        ["Of those, rebuilt from parity", str(loss.files_rebuilt)],
    ]


def _tiles(demo: Demo) -> list[Tile]:
    runs = {
        name: yearly(demo.site.spec.tariff, (stage.it_w + stage.cooling_w) * YEAR_S, YEAR_S, 0)
        for name, stage in ((BASELINE, demo.before), (POLICY, demo.after))
    }
    return yearly_tiles(demo.site, runs, POLICY, BASELINE) + [
        Tile(label, after, f"{BASELINE}: {before}") for label, before, after in rows(demo)[:4]
    ]


def _over_time(demo: Demo) -> PageSection:
    hours = [sample.time_s / HOUR_S for sample in demo.samples]
    watts = {
        "IT": [sample.it_w for sample in demo.samples],
        "cooling": [sample.cooling_w for sample in demo.samples],
    }
    asleep = {"asleep": [sample.asleep for sample in demo.samples]}
    return PageSection(
        "Over time",
        [
            charts.stacked("Power", hours, watts, x_title="hours", y_title="W"),
            charts.lines("Disks asleep", hours, asleep, x_title="hours", y_title="disks"),
        ],
    )


def _room(demo: Demo) -> PageSection:
    before, after = demo.before.inlet_c, demo.after.inlet_c
    span = min(*before, *after), max(*before, *after)
    inlets = {f"Inlets under {BASELINE}": before, f"Inlets under {POLICY}": after}
    maps = [charts.room_map(title, demo.site, c, span=span) for title, c in inlets.items()]
    return PageSection("Room", maps)
