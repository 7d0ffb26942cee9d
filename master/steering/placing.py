"""Asks the policy where new files go, and tells the monitor of those that arrive."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import nan

import numpy as np

from master.catalogue.records import Blob
from master.durability.mover import Recorder
from master.membership.capacity import Capacity
from master.membership.members import Members
from master.steering.rates import FileRates
from monitor.control.controller import Controller
from tiger import disk
from tiger.arrays import Bools, Ints
from tiger.clock import SteadyClock
from tiger.placement.problem import folder_numbers
from tiger.wire.messages import Wanted, file_key


class Placing:
    def __init__(
        self,
        members: Members,
        capacity: Capacity,
        controller: Controller,
        rates: FileRates,
        clock: SteadyClock,
        record: Recorder,
    ) -> None:
        self._members, self._capacity, self._controller = members, capacity, controller
        self._rates, self._clock, self._record = rates, clock, record
        self._writes = 0

    def place(self, files: Sequence[Wanted], writable: Bools, copies: int) -> Ints:
        site, now_s = self._members.site, self._clock.model_s()
        hints = np.array(_hints_per_s(files))
        known = self._rates.rate_per_s([file_key(file.name) for file in files], now_s)
        size_bytes = np.array([file.model_bytes for file in files], np.int64)
        batch = self._rates.monitor.new_files(
            size_bytes, now_s, np.where(np.isnan(hints), known, hints)
        )
        folder = folder_numbers(file.name for file in files)
        batch = replace(batch, folder=folder, age_s=np.zeros(len(files)))
        conditions = replace(self._capacity.conditions(now_s), writable=writable)
        volumes = self._controller.place(batch, conditions, copies)
        self._capacity.load.placed(
            site, batch, volumes, np.isnan(known), self._controller.steer_reads
        )
        return volumes

    def arrived(self, files: list[Wanted], firsts: list[Blob], existed: set[str]) -> None:
        """With the first blob of each."""
        controller, now_s = self._controller, self._clock.model_s()
        if new := [file for file in files if file.name not in existed]:
            self._rates.created([file_key(file.name) for file in new], _hints_per_s(new), now_s)
        both = zip(files, firsts, strict=True)
        if old := [(file, blob.replicas[0].place) for file, blob in both if file.name in existed]:
            volumes, volume_at = self._members.site.volumes, self._members.volume_at
            specs = {place: volumes.spec(volume_at[place]) for place in {at for _, at in old}}
            busy_s = [disk.service_s(specs[place], file.model_bytes, True) for file, place in old]
            self._rates.overwritten([file_key(file.name) for file, _ in old], busy_s, now_s)
        self._writes += len(files)
        reason = "; ".join([controller.policy, *controller.reasons[:1]])
        for file, blob in zip(files, firsts, strict=True):
            self._record("placed", file.name, blob.places, reason, None)

    def gone(self, names: Iterable[str]) -> None:
        self._rates.forget(map(file_key, names))

    def take_writes(self) -> int:
        writes, self._writes = self._writes, 0
        return writes


def _hints_per_s(files: Sequence[Wanted]) -> list[float]:
    return [nan if file.rate_per_s is None else file.rate_per_s for file in files]
