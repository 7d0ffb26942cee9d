"""The long-run average of `tiger.disk`: each volume is an M/G/1 queue with an idle timer."""

from dataclasses import dataclass

import numpy as np

from tiger.arrays import Bools, Floats, Ints
from tiger.disk import VolumeSpec
from tiger.placement.load import ALL, falling, running
from tiger.site.model import Site
from tiger.units import DAY_S

# A queue at full load never drains. This keeps its figures finite, and very bad.
_BUSY_MAX = 0.999


@dataclass(frozen=True, eq=False)
class Steady:
    """One entry a volume."""

    reads_per_s: Floats
    utilization: Floats
    watts: Floats
    queued: Floats
    """Reads waiting or in service. By Little's law, the read rate times the mean response."""
    waiting: Floats
    """The part of those that wait for other reads."""
    cold_per_s: Floats
    starts_per_day: Floats
    """What the idle timer would spend. A volume that would overspend its budget never sleeps."""

    def queued_at(self, peak: float) -> float:
        """The sum of `queued`, if the same reads came in bursts at `peak` times their rate."""
        free, free_at_peak = (1 - np.minimum(x * self.utilization, _BUSY_MAX) for x in (1, peak))
        return float(self.queued.sum() + self.waiting @ (peak * free / free_at_peak - 1))


def moments(size_bytes: Ints, rate_per_s: Floats) -> Floats:
    """Rate, rate x size and rate x size squared. Their sums describe a queue on any hardware."""
    result = np.empty((3, len(rate_per_s)))
    result[0] = rate_per_s
    np.multiply(result[0], size_bytes, out=result[1])
    np.multiply(result[1], size_bytes, out=result[2])
    return result


def traffic_on(volume: Ints, file_moments: Floats, count: int) -> Floats:
    """The summed moments of each volume, given the volume that serves each file."""
    volume = volume.astype(np.intp, copy=False)
    return np.array([np.bincount(volume, row, count) for row in file_moments], float)


def traffic_between(file_moments: Floats, ends: Ints) -> Floats:
    """The summed moments of each stretch of a list of files, given where the stretches end."""
    traffic, filled = np.zeros((3, len(ends) - 1)), np.diff(ends) > 0
    traffic[:, filled] = np.add.reduceat(file_moments[:, : ends[-1]], ends[:-1][filled], axis=1)
    return traffic


def busy(specs: Floats, traffic: Floats) -> Floats:
    """Utilisation. `specs` is rows of `site.volumes.specs`, or one row for all."""
    spec = VolumeSpec(*specs.T)
    return np.asarray(traffic[0] * spec.access_s + traffic[1] / spec.transfer_bytes_s)


def second_moment(specs: Floats, traffic: Floats) -> Floats:
    """The sum of rate x service time squared."""
    spec = VolumeSpec(*specs.T)
    access_s, byte_s = spec.access_s, 1 / spec.transfer_bytes_s
    return np.asarray(
        access_s**2 * traffic[0] + 2 * access_s * byte_s * traffic[1] + byte_s**2 * traffic[2]
    )


def steady(specs: Floats, timeout_s: float, traffic: Floats, held: Bools | bool = False) -> Steady:
    spec, rate, utilization = VolumeSpec(*specs.T), traffic[0], busy(specs, traffic)
    free = 1 - np.minimum(utilization, _BUSY_MAX)
    # The chance that a pause outlasts the timer.
    sleeps = np.exp(-rate * timeout_s)
    starts_per_day = DAY_S * free * rate * sleeps / (1 + rate * sleeps * spec.spin_up_s)
    sleeps = np.where(held | (starts_per_day > spec.starts_per_day), 0, sleeps)
    sleeps *= spec.starts_per_day > 0
    wakes_per_s, arrivals_in_wake = rate * sleeps, rate * spec.spin_up_s
    stretch = 1 + wakes_per_s * spec.spin_up_s
    resting_w = spec.idle_w - sleeps * (spec.idle_w - spec.sleep_w)
    resting_w = (resting_w + wakes_per_s * (spec.spin_up_j + spec.spin_down_j)) / stretch
    queue_s = second_moment(specs, traffic) / (2 * free)
    wait_s = queue_s + sleeps * spec.spin_up_s * (2 + arrivals_in_wake) / (2 * stretch)
    return Steady(
        reads_per_s=rate,
        utilization=utilization,
        watts=(1 - free) * spec.active_w + free * resting_w,
        queued=utilization + rate * wait_s,
        waiting=rate * queue_s,
        cold_per_s=free * wakes_per_s * (1 + arrivals_in_wake) / stretch * (spec.spin_up_s > 0),
        starts_per_day=starts_per_day,
    )


def sleep_saving_w(site: Site, specs: Floats, traffic: Floats) -> Floats:
    """What the idle timer saves over spinning, less the price of the cold reads.

    A volume that spends its starts has still slept for a part of the day.
    """
    timeout_s, spec = site.spec.power.idle_timeout_s, VolumeSpec(*specs.T)
    tireless = np.transpose(np.broadcast_arrays(*spec._replace(starts_per_day=np.inf)))
    timed, spinning = (steady(tireless, timeout_s, traffic, held) for held in (False, True))
    part = np.minimum(spec.starts_per_day / np.maximum(timed.starts_per_day, 1e-9), 1)
    priced_w = timed.watts + timed.cold_per_s * site.spec.placement.cold_read_j
    return np.asarray(part * np.maximum(spinning.watts - priced_w, 0))


def volumes_per_load(queued_max: Floats | float, load: Floats | float) -> Floats:
    """Evenly loaded M/D/1 queues hold load x (1 + u / 2(1 - u)) reads. Solve that for 1 / u."""
    return np.asarray(1 + load / (2 * np.maximum(queued_max - load, 1e-12)))


def even_cut(specs: Floats, file_moments: Floats) -> Ints:
    """Where to cut a list of files so that these volumes are about equally busy."""
    load = busy(specs.mean(axis=0), file_moments)
    speed = 1 / np.maximum(busy(specs, file_moments.sum(axis=1)), 1e-100)
    ends = (load.cumsum() - load / 2).searchsorted(running(speed / speed.sum()) * load.sum())
    ends[-1] = len(load)
    return np.asarray(ends)


def even_sortpart(site: Site, size_bytes: Ints, rate_per_s: Floats) -> Steady:
    """The yardstick for slowdown: files in order of size, cut into equal loads on all disks.

    Beside spinning disks, flash takes no part: an equal load would be far more than it holds.
    """
    order, specs, spins = falling(size_bytes), site.volumes.specs, site.volumes.spins
    each = moments(size_bytes.take(order), rate_per_s.take(order))
    loaded = spins if 0 < spins.sum() < len(spins) else ALL
    traffic = np.zeros((3, len(specs)))
    traffic[:, loaded] = traffic_between(each, even_cut(specs[loaded], each))
    return steady(specs, site.spec.power.idle_timeout_s, traffic)
