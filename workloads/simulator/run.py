"""One policy on one trace: the warm-up, the free layout, and the scored run."""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from functools import partial
from math import inf, nextafter
from pathlib import Path
from threading import Event
from weakref import WeakKeyDictionary

import numpy as np
from threadpoolctl import threadpool_limits
from xxhash import xxh3_128_digest

from tiger.arrays import Floats
from tiger.errors import FullError, InputError
from tiger.placement.problem import Policy
from tiger.placement.striped import STRIPED, striped_site
from tiger.policies import named
from tiger.progress import Progress, unwatched
from tiger.site.model import Site
from tiger.tables.site import load_site
from tiger.units import DAY_S, YEAR_S
from workloads.simulator.blobs import in_blobs
from workloads.simulator.driver import Driver
from workloads.simulator.options import Options
from workloads.simulator.result import Result
from workloads.simulator.scoring import payback_s, score
from workloads.simulator.state import scrub_step_s
from workloads.simulator.steps import Steps, interval_s
from workloads.traces.reader import read_trace
from workloads.traces.trace import WRITE, Trace

_SPAN_MAX_YEARS = 20
_STEPS_MAX = 10**8
_UNLIMITED_STARTS = 10**15
EVEN, _EVEN_OPTIONS = "random", {"start_from": None, "replan": False}
_even_runs: WeakKeyDictionary[Trace, tuple[object, Result]] = WeakKeyDictionary()
"""For each trace, its last even spread's case and result, which policies can share."""


def simulate(
    site: Site | str | Path,
    trace: Trace | str | Path,
    policy: str | Policy | None = None,
    options: Options | None = None,
    progress: Progress = unwatched,
) -> Result:
    """Replay a trace under a policy: a name or a function, and by default the site's own."""
    site = site if isinstance(site, Site) else load_site(site)
    trace = trace if isinstance(trace, Trace) else read_trace(trace)
    # Sums come out differently on several threads, and the other cores have runs of their own.
    with threadpool_limits(1):
        return _measured(
            site, trace, policy or site.spec.placement.policy, options or Options(), progress
        )


def _measured(
    site: Site, trace: Trace, policy: str | Policy, options: Options, progress: Progress
) -> Result:
    if not len(site.volumes):
        raise InputError("the site has no disks to place files on")
    if trace.span_s > _SPAN_MAX_YEARS * YEAR_S:
        raise InputError(f"the trace spans over {_SPAN_MAX_YEARS} years; is its time in seconds?")
    given, case = trace, (_identity(site), options.model_copy(update=_EVEN_OPTIONS))
    site = _with_sleep(site, options)
    if options.start_from and STRIPED in (policy, options.start_from):
        raise InputError(f"{STRIPED} is another kind of store, so no layout converts to or from it")
    if site.spec.lanes or policy == STRIPED:
        trace = in_blobs(site, trace)
    control_s, scrubs_s = interval_s(site, options.interval_s), scrub_step_s(site)
    for name, step_s in (("interval", control_s), ("store.scrub_period_s", scrubs_s)):
        if max(trace.span_s, 1) / step_s > _STEPS_MAX:
            raise InputError(f"{name} is too short for this trace: over {_STEPS_MAX:,} steps")
    if options.start_from and not options.replan:
        raise InputError("a conversion moves files, so it cannot have a fixed layout")
    run = partial(_converted, site, trace, policy, options, progress)
    if not options.yardstick or policy == STRIPED:
        return run()
    known = _even_runs.get(given)
    even = known[1] if known and known[0] == case else None
    if policy == EVEN and not (options.start_from or site.spec.placement.read_awake):
        result = even = deepcopy(even) or run()
    elif even:
        result = run()
    else:
        with _beside(partial(_even_run, site, trace, case[1])) as beside:
            result, even = run(), beside.result()
    if even is None:
        return result
    _even_runs[given], even_s = (case, deepcopy(even)), even.mean_response_s
    slowdown = result.mean_response_s / even_s if even_s else 1.0
    broken = site.spec.service.broken_by({"slowdown": slowdown}).values()
    return replace(result, slowdown=slowdown, broken_limits=(*result.broken_limits, *broken))


def _identity(site: Site) -> object:
    """Equal for sites that give the same results."""
    matrix = site.given_rise_c_per_w
    digest = None if matrix is None else xxh3_128_digest(np.ascontiguousarray(matrix).data)
    return site.spec, site.topology, site.given_hosts, digest


def _converted(
    site: Site, trace: Trace, policy: str | Policy, options: Options, progress: Progress
) -> Result:
    if not options.start_from:
        return _run(site, trace, policy, options, progress)
    result = _run(site, trace, policy, options, lambda share: progress(share / 2))
    kept = _run(site, trace, options.start_from, options, lambda share: progress((1 + share) / 2))
    return replace(result, payback_s=payback_s(result.series, kept.series))


@contextmanager
def _beside(work: Callable[[Progress], Result | None]) -> Iterator[Future[Result | None]]:
    """Run on another core. Should the caller fail, the work ends at its next step."""
    over = Event()

    def check(_: float) -> None:
        if over.is_set():
            raise CancelledError

    with ThreadPoolExecutor(1) as pool:
        try:
            yield pool.submit(work, check)
        finally:
            over.set()


def _even_run(site: Site, trace: Trace, options: Options, tell: Progress) -> Result | None:
    placement = site.spec.placement.model_copy(update={"read_awake": False})
    site = replace(site, spec=site.spec.model_copy(update={"placement": placement}))
    try:
        return _run(site, trace, EVEN, options, tell)
    except FullError:
        return None


def _run(
    site: Site, trace: Trace, policy: str | Policy, options: Options, progress: Progress
) -> Result:
    start_s = 0.0 if trace.start_s < DAY_S else trace.start_s
    scored_s, end_s = start_s + options.warmup_s, max(trace.end_s, start_s + 1)
    if scored_s >= end_s:
        raise InputError(f"the warm-up leaves nothing to score: the trace ends at {end_s:,.0f} s")
    hints, pieces = _hints(trace), 1
    if policy == STRIPED:
        site, (pieces, _) = striped_site(site)
    # Neither ever moves a file, nor heeds when a write comes.
    heedless = policy in (EVEN, STRIPED) and options.start_from in (None, policy)
    policy, load = named(policy)
    driver = Driver(site, trace, options, load, start_s, hints, pieces)
    steps = Steps(site, trace, options.interval_s, heedless)
    existing = np.flatnonzero(trace.existing)
    driver.lay_out(options.start_from or policy, existing, not np.isnan(hints[existing]).any())
    asleep = np.zeros(len(site.volumes), bool)

    def play(until_s: float, scored: bool) -> None:
        driver.power_on(until_s if scored else start_s + 1, asleep)
        for requests, step_end_s in steps.until(driver, until_s):
            driver.step(requests, step_end_s)
            progress((step_end_s - start_s) / (end_s - start_s))

    if options.warmup_s:
        play(scored_s, scored=False)
        try:
            driver.lay_out(driver.controller.policy, driver.stored())
        except FullError as error:
            driver.refused(error)
        asleep = driver.planned_utilization == 0
    driver.fixed = heedless or not options.replan
    driver.watching = not driver.fixed or trace.op_counts[WRITE] > 0 or bool(site.spec.lanes)
    if policy != driver.controller.policy:
        driver.controller.switch(policy)
    play(nextafter(end_s, inf), scored=True)
    return score(site, driver.state, policy, driver.replans, driver.faults)


def _hints(trace: Trace) -> Floats:
    """A rate or NaN for every file."""
    hint_per_s = np.zeros(0) if trace.hint_per_s is None else trace.hint_per_s
    unhinted = trace.file_count - len(hint_per_s)
    if unhinted < 0 or (hint_per_s < 0).any() or np.isinf(hint_per_s).any():
        raise InputError(f"hint_per_s must be at most {trace.file_count:,} rates of 0 or more")
    return np.append(hint_per_s, np.full(unhinted, np.nan))


def _with_sleep(site: Site, options: Options) -> Site:
    """The paper's cases are other hardware and power rules, which the policy sees too."""
    if options.sleep == "timer":
        return site
    spec, power, changes = site.spec, {"starts_per_day": 0}, {}
    if options.sleep != "never":
        power = {"starts_per_day": _UNLIMITED_STARTS, "idle_timeout_s": 0, "enclosure_on_s": 0}
        changes = {"spin_up_s": 0.0, "spin_down_s": 0.0}
    if options.sleep == "instant-free":
        changes |= {"spin_up_j": 0.0, "spin_down_j": 0.0}
    spec = spec.model_copy(update={"power": spec.power.model_copy(update=power)})
    altered = {
        kind: replace(kind, disk=kind.disk.model_copy(update=changes))
        for kind in site.volumes.kinds
    }
    nodes = (
        node.with_volumes(replace(v, hardware=altered[v.hardware]) for v in node.live_volumes)
        for node in site.topology.live_nodes
    )
    return replace(site, spec=spec, given_topology=site.topology.with_nodes(nodes))
