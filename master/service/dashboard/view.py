"""Lays out the dashboard, and draws its history."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from master.service.dashboard import present
from master.service.dashboard.history import KEPT_S_BY_STEP_S, Buckets, History
from master.service.dashboard.snapshot import RESTING, STATES, Snapshot
from master.service.savings import saved
from monitor.charts import (
    Block,
    Figure,
    HtmlPage,
    PageSection,
    Table,
    bars,
    lines,
    number,
    room_map,
    stacked,
    starts_against_budget,
)
from tiger.arrays import Floats
from tiger.commands.states import in_utc, safety, saving, simulated
from tiger.units import DAY_S, HOUR_S, KWH_J, YEAR_S, format_money

SPANS = {"hour": (10.0, HOUR_S), "day": (300.0, DAY_S), "month": (HOUR_S, 30 * DAY_S)}
SPANS["year"] = DAY_S, YEAR_S
COPY_ACTIONS = "moved", "repaired", "drained"
_SAVING_STEPS_S = {"hour": 300.0, "day": HOUR_S, "month": DAY_S, "year": DAY_S}

_Reader = Callable[[float, float, float], Buckets]


def page(now: Snapshot, history: History, span: str) -> HtmlPage:
    """With no `span`, show the last day, or the last hour of a cluster that is younger."""
    read = partial(history.buckets, period_s=now.period_s)
    if not span:
        earlier = read(HOUR_S, now.time_s - DAY_S, now.time_s - 2 * HOUR_S)
        span = "day" if earlier.start_s.size else "hour"
    step_s, length_s = SPANS[span]
    recent = read(step_s, now.time_s - length_s, now.time_s)
    days = read(DAY_S, now.time_s - KEPT_S_BY_STEP_S[DAY_S], now.time_s)
    x = _dates(recent.start_s, step_s)
    savings = saved(now.ledger, now.site.spec.tariff, now.time_s - length_s, now.time_s)
    measured, state = int(now.nodes("measured").sum()), safety(now.status)
    return HtmlPage(
        "Cluster dashboard",
        f"{in_utc(now.time_s)} UTC · policy {now.status['policy']} · power is modelled · "
        f"{measured} of {len(now.site.nodes)} inlets are measured, and the rest modelled",
        present.tiles(now, savings, span),
        [
            PageSection(
                "Safety",
                [present.files_at_risk(now), present.space(now)],
                f"{state[0].upper()}{state[1:]}.",
            ),
            _saving(now, span, savings, _power(x, recent)),
            PageSection("Now", present.room(now)),
            PageSection(f"Last {span}", _over_time(now, x, recent)),
            PageSection("Day by day", [*_against_yesterday(now, read), *_daily(now, days)]),
            PageSection("Availability", _availability(now, x, recent)),
            PageSection("Wear", _wear(now, days)),
            PageSection("Log", _log(history)),
        ],
        now.status["alerts"],
        links={f"Last {name}": f"?span={name}" for name in SPANS},
        chosen_link=f"Last {span}",
        notes=present.notes(now) + now.status["broken_limits"],
    )


def _dates(time_s: Floats, step_s: float) -> np.ndarray:
    return time_s.astype("datetime64[s]").astype(f"datetime64[{'s' if step_s < DAY_S else 'D'}]")


def _power(x: np.ndarray, recent: Buckets) -> Figure:
    power_kw = {"IT": recent.mean("it_w") / 1e3, "cooling": recent.mean("cooling_w") / 1e3}
    return stacked("Power and cooling", x, power_kw, y_title="kW")


def _risk(x: np.ndarray, recent: Buckets) -> Figure:
    files = {"unreadable": "unreadable_files", "short of redundancy": "short_files"}
    most = {name: recent.high(key) for name, key in files.items()}
    return _counting(stacked("Files at risk", x, most, y_title="files"), most)


def _counting(figure: Figure, series: dict[str, Floats]) -> Figure:
    """Plotly would tick fractions of a small count, and negatives of none."""
    if (most := np.nansum([*series.values()], axis=0).max(initial=0)) < 5:
        figure.layout["yaxis"] |= {"dtick": 1, "range": [0, most + 1]}
    return figure


def _saving(now: Snapshot, span: str, savings: dict[str, Any], power: Figure) -> PageSection:
    step_s = _SAVING_STEPS_S[span]
    starts_s = np.arange(savings["from_s"] // step_s * step_s, savings["to_s"], step_s)
    note = f"Last {span}: {saving(savings)}, against {savings['baseline']}. Modelled."
    if savings["measured_kwh"]:
        note += f" Meters read {number(savings['measured_kwh'], 'kWh')}, and the model's error "
        note += f"was {savings['model_error']:+z.1%}."
    energy = _energy("Energy used and saved", now, starts_s, step_s)
    blocks: list[Block] = [energy, power, present.meters(now)]
    return PageSection("Saving", blocks, " ".join([note, *simulated(now.status["savings"])]))


def _energy(title: str, now: Snapshot, starts_s: Floats, step_s: float) -> Figure:
    def kwh(*accounts: str) -> Floats:
        ends, starts = (
            sum(now.ledger.at(one, at_s) for one in accounts)
            for at_s in (starts_s + step_s, starts_s)
        )
        return np.asarray((ends - starts) / KWH_J)

    series = {"used": kwh("it_j", "cooling_j"), "saved": kwh("it_saved_j", "cooling_saved_j")}
    note = "IT and cooling. The two make up what the disks would have used if left spinning."
    return bars(title, _dates(starts_s, step_s), series, y_title="kWh", stack=True, note=note)


def _over_time(now: Snapshot, x: np.ndarray, recent: Buckets) -> list[Block]:
    disks = {state: recent.mean(state) for state in STATES if np.nansum(recent.total(state))}
    air_c = {
        "supply": recent.mean("supply_c"),
        "hottest inlet": recent.high("hottest_c"),
        "coolest inlet": recent.low("coolest_c"),
    }
    redline = "redline", now.site.spec.room.redline_c
    placed = {"placed": recent.total("placed")}
    copies = {action: recent.total(action) for action in COPY_ACTIONS}
    return [
        _risk(x, recent),
        stacked("Disks in each state", x, disks, y_title="disks"),
        _counting(bars("Files placed", x, placed, y_title="files"), placed),
        _counting(bars("Copies made", x, copies, y_title="copies", stack=True), copies),
        lines("Air", x, air_c, y_title="°C", limit=redline),
    ]


def _against_yesterday(now: Snapshot, read: _Reader) -> list[Block]:
    step_s, midnight_s = SPANS["day"][0], now.time_s // DAY_S * DAY_S
    spans_s = [
        (midnight_s, now.time_s),
        (midnight_s - DAY_S, now.time_s - DAY_S),
        (midnight_s - DAY_S, midnight_s - 1e-3),
    ]
    today, _, yesterday = days = [read(step_s, *span_s) for span_s in spans_s]
    energies = [saved(now.ledger, now.site.spec.tariff, *span_s) for span_s in spans_s]
    columns = list(map(_day_summary, days, energies))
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


def _day_summary(day: Buckets, energy: dict[str, Any]) -> dict[str, str]:
    def cell(fold: Callable[[Floats], float], values: Floats, unit: str = "") -> str:
        known = values[~np.isnan(values)]
        return number(fold(known) if known.size else np.nan, unit)

    known = 1 if energy["used_kwh"] else np.nan
    return {
        "Energy, IT and cooling": number(energy["used_kwh"] * known, "kWh"),
        "Energy saved": number(energy["saved_kwh"] * known, "kWh"),
        "Money saved": format_money(energy["saved_cost"] * known, energy["currency"]),
        "Mean IT power": cell(np.mean, day.mean("it_w") / 1e3, "kW"),
        "Mean cooling power": cell(np.mean, day.mean("cooling_w") / 1e3, "kW"),
        "Highest inlet": cell(np.max, day.high("hottest_c"), "°C"),
        "Lowest inlet": cell(np.min, day.low("coolest_c"), "°C"),
        "Disks asleep": cell(np.mean, np.sum([day.mean(state) for state in RESTING], axis=0)),
        "Availability": cell(np.mean, 100 * day.mean("available_share"), "%"),
        "Files placed": cell(np.sum, day.total("placed")),
        **{f"Copies {action}": cell(np.sum, day.total(action)) for action in COPY_ACTIONS},
    }


def _daily(now: Snapshot, days: Buckets) -> list[Block]:
    x = _dates(days.start_s, DAY_S)
    range_c = {"lowest": days.low("coolest_c"), "highest": days.high("hottest_c")}
    return [
        lines("Lowest and highest inlet", x, range_c, y_title="°C", markers=True),
        _energy("Energy", now, days.start_s, DAY_S),
    ]


def _availability(now: Snapshot, x: np.ndarray, recent: Buckets) -> list[Block]:
    percent = 100 * now.nodes("reliability")
    note = "The share of each node's recent readings at or below the inlet limit."
    available = {"available": 100 * recent.mean("available_share")}
    return [
        room_map("Reliability", now.site, percent, unit="%", span=(100, 0), note=note),
        stacked("Nodes online and cool enough for work", x, available, y_title="%"),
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
        bars("Starts a day", _dates(days.start_s, DAY_S), most, y_title="starts", limit=budget),
        Table("Most started today", header, rows, text_columns=2),
    ]


def _log(history: History) -> list[Block]:
    moves = [[in_utc(event.time_s), *event[1:]] for event in history.events("moves")]
    placed = [[in_utc(e.time_s), e.name, e.targets, e.reason] for e in history.events("placements")]
    header = ["Time, UTC", "Action", "File", "From", "To", "Reason"]
    return [
        Table("Latest moves", header, moves, text_columns=6),
        Table("Latest placements", ["Time, UTC", "File", "To", "Reason"], placed, text_columns=4),
    ]
