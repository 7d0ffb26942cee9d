"""Lays out the dashboard."""

from collections.abc import Callable
from datetime import UTC, datetime

import numpy as np

from master.service.dashboard.history import KEPT_S_BY_STEP_S, Buckets, History
from master.service.dashboard.snapshot import STATES, Snapshot
from monitor.charts import (
    Block,
    Figure,
    HtmlPage,
    PageSection,
    Table,
    Tile,
    bars,
    grid,
    lines,
    number,
    room_map,
    stacked,
    starts_against_budget,
)
from tiger.arrays import Floats
from tiger.units import DAY_S, HOUR_S, KWH_J, YEAR_S, format_bytes

SPANS = {"hour": (10.0, HOUR_S), "day": (300.0, DAY_S), "month": (HOUR_S, 30 * DAY_S)}
SPANS["year"] = DAY_S, YEAR_S
_ALERTS_MAX = 5
_HEAT_REACH_MIN_C = 2.0
_RESTING = ("asleep", "off")


def page(now: Snapshot, history: History, span: str) -> HtmlPage:
    """With no `span`, show the last day, or the last hour of a cluster that is younger."""
    if not span:
        earlier = history.buckets(HOUR_S, now.time_s - DAY_S, now.time_s - 2 * HOUR_S)
        span = "day" if earlier.start_s.size else "hour"
    step_s, length_s = SPANS[span]
    recent = history.buckets(step_s, now.time_s - length_s, now.time_s)
    days = history.buckets(DAY_S, now.time_s - KEPT_S_BY_STEP_S[DAY_S], now.time_s)
    measured = int(now.nodes("measured").sum())
    return HtmlPage(
        "Cluster dashboard",
        f"{_clock(now.time_s)} UTC · policy {now.status['policy']} · power is modelled · "
        f"{measured} of {len(now.site.nodes)} inlets are measured, and the rest modelled",
        _tiles(now),
        [
            PageSection("Now", [_inlets(now), _disks(now)]),
            PageSection(f"Last {span}", _over_time(now, recent)),
            PageSection("Day by day", [*_against_yesterday(now, history), *_daily(days)]),
            PageSection("Availability", _availability(now, recent)),
            PageSection("Wear", _wear(now, days)),
            PageSection("Log", _log(history)),
        ],
        _alerts(now),
        links={f"Last {name}": f"?span={name}" for name in SPANS},
    )


def _clock(time_s: float) -> str:
    return f"{datetime.fromtimestamp(time_s, UTC):%Y-%m-%d %H:%M:%S}"


def _dates(buckets: Buckets, unit: str = "s") -> np.ndarray:
    return buckets.start_s.astype("datetime64[s]").astype(f"datetime64[{unit}]")


def _alerts(now: Snapshot) -> list[str]:
    hot = np.array(now.site.hosts)[now.nodes("available") == 0]
    alerts = [*now.status["alerts"], *(f"{host} is too hot to take work" for host in hot)]
    if len(alerts) > _ALERTS_MAX:
        more = len(alerts) - _ALERTS_MAX + 1
        alerts[_ALERTS_MAX - 1 :] = [f"There are {more:,} more: run tiger status"]
    return alerts


def _tiles(now: Snapshot) -> list[Tile]:
    read, spec = now.readings(0), now.site.spec
    disks, nodes = now.site.volumes.members.sum(), len(now.site.nodes)
    resting = sum(read[state] for state in _RESTING)
    available = round(read["available_share"] * nodes)
    return [
        Tile("IT power", number(read["it_w"] / 1e3, "kW"), "disks, shelves and servers"),
        Tile("Cooling", number(read["cooling_w"] / 1e3, "kW"), f"supply {read['supply_c']:.1f} °C"),
        Tile(
            "Hottest inlet",
            number(read["hottest_c"], "°C"),
            f"redline {spec.room.redline_c:g} °C",
            "bad" if round(read["hottest_c"], 1) > spec.room.redline_c else "plain",
        ),
        Tile("Disks asleep", number(100 * resting / disks, "%"), f"{resting:,.0f} of {disks:,}"),
        Tile(
            "Nodes available",
            f"{available:,}",
            f"of {nodes:,}",
            "bad" if available < nodes else "good",
        ),
        Tile("Stored", format_bytes(now.status["stored_bytes"]), f"{now.status['files']:,} files"),
    ]


def _inlets(now: Snapshot) -> Figure:
    inlet_c, redline_c = now.nodes("inlet_c"), now.site.spec.room.redline_c
    reach_c = np.fmax.reduce(abs(inlet_c - redline_c), initial=_HEAT_REACH_MIN_C)
    span = redline_c - reach_c, redline_c + reach_c
    note = "Red is above the redline. A blank node has no reading."
    return room_map("Inlet temperatures", now.site, inlet_c, span=span, note=note)


def _disks(now: Snapshot) -> Figure:
    volumes, hosts, states = now.site.volumes, now.site.hosts, now.states()
    labels = [
        f"{hosts[node]}, volume {index}: {STATES[state]}"
        for node, index, state in zip(volumes.node, volumes.index, states, strict=True)
    ]
    return grid(
        "Disk states",
        states,
        STATES,
        columns=volumes.node,
        rows=volumes.index,
        labels=labels,
        x_title="node",
        y_title="volume",
    )


def _over_time(now: Snapshot, recent: Buckets) -> list[Block]:
    x = _dates(recent)
    power_kw = {"IT": recent.mean("it_w") / 1e3, "cooling": recent.mean("cooling_w") / 1e3}
    disks = {state: recent.mean(state) for state in STATES if np.nansum(recent.total(state))}
    air_c = {
        "supply": recent.mean("supply_c"),
        "hottest inlet": recent.high("hottest_c"),
        "coolest inlet": recent.low("coolest_c"),
    }
    redline = "redline", now.site.spec.room.redline_c
    work = {"placed": recent.total("placements"), "moved": recent.total("moves")}
    return [
        stacked("Power and cooling", x, power_kw, y_title="kW"),
        stacked("Disks in each state", x, disks, y_title="disks"),
        lines("Air", x, air_c, y_title="°C", limit=redline),
        bars("Placements and moves", x, work, y_title="files", stack=True),
    ]


def _against_yesterday(now: Snapshot, history: History) -> list[Block]:
    step_s, midnight_s = SPANS["day"][0], now.time_s // DAY_S * DAY_S
    today = history.buckets(step_s, midnight_s, now.time_s)
    so_far = history.buckets(step_s, midnight_s - DAY_S, now.time_s - DAY_S)
    yesterday = history.buckets(step_s, midnight_s - DAY_S, midnight_s - step_s)
    columns = [_day_summary(day) for day in (today, so_far, yesterday)]
    rows = [[label, *(column[label] for column in columns)] for label in columns[0]]
    header = ["", "Today", "Yesterday, by now", "Yesterday"]
    hours = np.arange(0, DAY_S, step_s) / HOUR_S
    power_kw = {"today": _power_kw(today, hours), "yesterday": _power_kw(yesterday, hours)}
    return [
        Table("Today against yesterday", header, rows, "Days run from midnight UTC.", wide=False),
        lines("IT and cooling power", hours, power_kw, x_title="hour", y_title="kW"),
    ]


def _power_kw(day: Buckets, hours: Floats) -> Floats:
    if not day.start_s.size:
        return np.full_like(hours, np.nan)
    power_kw = (day.mean("it_w") + day.mean("cooling_w")) / 1e3
    return np.interp(hours, day.start_s % DAY_S / HOUR_S, power_kw, left=np.nan, right=np.nan)


def _day_summary(day: Buckets) -> dict[str, str]:
    def cell(fold: Callable[[Floats], float], values: Floats, unit: str = "") -> str:
        known = values[~np.isnan(values)]
        return number(fold(known) if known.size else np.nan, unit)

    return {
        "Energy, IT and cooling": cell(np.sum, day.total("energy_j") / KWH_J, "kWh"),
        "Mean IT power": cell(np.mean, day.mean("it_w") / 1e3, "kW"),
        "Mean cooling power": cell(np.mean, day.mean("cooling_w") / 1e3, "kW"),
        "Highest inlet": cell(np.max, day.high("hottest_c"), "°C"),
        "Lowest inlet": cell(np.min, day.low("coolest_c"), "°C"),
        "Disks asleep": cell(np.mean, np.sum([day.mean(state) for state in _RESTING], axis=0)),
        "Availability": cell(np.mean, 100 * day.mean("available_share"), "%"),
        "Files placed": cell(np.sum, day.total("placements")),
        "Copies moved": cell(np.sum, day.total("moves")),
    }


def _daily(days: Buckets) -> list[Block]:
    x = _dates(days, "D")
    range_c = {"lowest": days.low("coolest_c"), "highest": days.high("hottest_c")}
    return [
        lines("Lowest and highest inlet", x, range_c, y_title="°C", markers=True),
        bars("Energy", x, {"IT and cooling": days.total("energy_j") / KWH_J}, y_title="kWh"),
    ]


def _availability(now: Snapshot, recent: Buckets) -> list[Block]:
    percent = 100 * now.nodes("reliability")
    note = "The share of each node's recent readings at or below the inlet limit."
    available = {"available": 100 * recent.mean("available_share")}
    return [
        room_map("Reliability", now.site, percent, unit="%", span=(100, 0), note=note),
        stacked("Nodes online and cool enough for work", _dates(recent), available, y_title="%"),
    ]


def _wear(now: Snapshot, days: Buckets) -> list[Block]:
    volumes, hosts = now.site.volumes, now.site.hosts
    starts, states = now.volumes("starts_today"), now.states()
    full = [
        number(100 * share, "%") for share in now.volumes("used_bytes") / volumes.capacity_bytes
    ]
    rows = [
        [hosts[volumes.node[v]], STATES[states[v]], volumes.index[v], number(starts[v]), full[v]]
        for v in np.argsort(-starts, kind="stable")[:8]
        if starts[v] > 0
    ]
    header = ["Node", "State", "Volume", "Starts", "Full"]
    budget = "budget", now.site.spec.power.starts_per_day
    most = {"most starts of any volume": days.high("most_starts")}
    return [
        starts_against_budget("Starts today", now.site, {"volumes": starts}),
        bars("Starts a day", _dates(days, "D"), most, y_title="starts", limit=budget),
        Table("Most started today", header, rows, text_columns=2),
    ]


def _log(history: History) -> list[Block]:
    moves = [[_clock(event.time_s), *event[1:]] for event in history.events("moves")]
    placed = [[_clock(e.time_s), e.name, e.targets, e.reason] for e in history.events("placements")]
    header = ["Time, UTC", "Action", "File", "From", "To", "Reason"]
    return [
        Table("Latest moves", header, moves, text_columns=6),
        Table("Latest placements", ["Time, UTC", "File", "To", "Reason"], placed, text_columns=4),
    ]
