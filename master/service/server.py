"""The master: its parts joined up, its methods, and its background loops."""

import asyncio
import random
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from master.background import Background
from master.catalogue.records import Blob
from master.catalogue.store import Catalogue
from master.durability.audit import Audit
from master.durability.courier import Courier
from master.durability.drain import Drain
from master.durability.fsck import Fsck
from master.durability.leftovers import Leftovers
from master.durability.mover import Mover, Recorder
from master.durability.repair import Repair
from master.durability.snapshots import Snapshots
from master.durability.stripes.coder import Coder
from master.durability.stripes.rounds import Rounds
from master.durability.witnesses import Witnesses
from master.membership.authority import Authority
from master.membership.capacity import Capacity
from master.membership.climate import RoomClimate
from master.membership.hardware import HardwareChanges
from master.membership.members import Members
from master.membership.roster import Roster
from master.namespace.allocation import Allocator
from master.namespace.buckets import Buckets
from master.namespace.calendar import SAVE_PERIOD_S, Calendar
from master.namespace.keys import Access
from master.namespace.leases import Leases, Pins
from master.namespace.lifecycle import Lifecycle
from master.namespace.reads import Reading
from master.namespace.uploads import Uploads
from master.namespace.writes import Writes
from master.service.heartbeats import Heartbeats
from master.service.ledger import Ledger
from master.service.operations import Operations
from master.service.risk import Risk
from master.service.savings import Savings
from master.service.status import Status
from master.steering.driver import Steering, chosen_policy
from master.steering.migration import MigrationRun
from master.steering.placing import Placing
from master.steering.rates import FileRates
from master.steering.routing import Routing
from master.worker import Worker
from monitor.control.controller import Controller
from monitor.sensors.poller import InletPoller
from tiger.clock import Clock, SteadyClock
from tiger.errors import TigerError
from tiger.policies import load_policy
from tiger.site.model import Site
from tiger.site.reindex import Reindex
from tiger.wire.auth import Gate
from tiger.wire.messages import Wanted
from tiger.wire.service import Service
from tiger.wire.tickets import Tickets
from tiger.wire.transport import Transport

_LEAD_S = 1.0
_FIRST_SNAPSHOT_S = 60.0
_STOP_S = 3.0


class Master:
    """`site` comes from `open_site`. No part knows this class; each is given what it needs."""

    def __init__(
        self,
        site: Site,
        catalogue: Catalogue,
        *,
        gate: Gate,
        clock: Clock,
        transport: Transport,
        make_worker: Callable[[], Worker],
        make_poller: Callable[[Site], InletPoller],
        folder: Path,
        rng: random.Random,
        record: Recorder,
    ) -> None:
        self.catalogue, self._clock = catalogue, clock
        # A large snapshot takes minutes, which a plan must not wait.
        self._workers = planner, copier = make_worker(), make_worker()
        self._steady = steady = SteadyClock(clock)
        self.background = background = Background()
        now_s, store = steady.model_s(), site.spec.store
        controller = Controller(site, load_policy, chosen_policy(catalogue, site), now_s=now_s)

        self.roster, self.members = roster, members = Roster(catalogue, site), Members(site)
        members.review(clock.wall_s())
        self.capacity = capacity = Capacity(members, now_s)
        self.authority = authority = Authority(catalogue, members, transport)
        self.climate = RoomClimate(members, capacity, make_poller, steady, background)
        self.hardware = HardwareChanges(roster, members, authority, clock)
        self.leases, self.pins = Leases(capacity, store.upload_lease_s), Pins(store.upload_lease_s)
        core = catalogue, authority, members

        self.witnesses = witnesses = Witnesses(*core, background)
        self.courier = Courier(*core, self.pins.current)
        self.mover = mover = Mover(*core, capacity, steady, record)
        self.repair = repair = Repair(catalogue, members, capacity, mover, controller, steady)
        self.audit = audit = Audit(*core, Leftovers(*core, mover, self.leases.blobs, clock), repair)
        self.snapshots = Snapshots(*core, witnesses, self._open_stamps, copier, folder)
        self.coder = coder = Coder(*core, capacity, mover, tickets := Tickets(gate))
        self.rounds = Rounds(
            *core, capacity, coder, repair, self.courier, controller, clock, steady
        )
        drain = Drain(catalogue, roster, members, capacity, audit, repair, self.courier)

        rates = FileRates(site.spec.migration.half_life_s, now_s)
        coder.on_coded = lambda blobs: rates.coded(blobs, steady.model_s())
        self.routing = Routing(members, controller, rng)
        self.placing = placing = Placing(members, capacity, controller, rates, steady, record)
        migration = partial(MigrationRun, catalogue, mover, repair, steady)
        self.steering = steering = Steering(
            *core, capacity, controller, rates, planner, steady, background, migration
        )

        allocator = Allocator(catalogue, members, capacity, placing, self.leases, self.courier)
        self.reading = Reading(*core, self.routing)
        self.calendar = calendar = Calendar(catalogue, clock)
        self.uploads = Uploads(
            *core, allocator, self.leases, witnesses, tickets, calendar, self._committed
        )
        self.writes = Writes(catalogue, authority, witnesses, calendar, placing.gone)
        naming = catalogue, authority, witnesses, self.leases, calendar
        self.buckets, self.lifecycle = Buckets(*naming), Lifecycle(*naming, placing.gone)
        self.access = access = Access(catalogue, authority, gate)

        self.heartbeats = Heartbeats(
            catalogue, authority, roster, members, capacity, access, self.leases, repair, steering
        )
        self.operations = Operations(
            catalogue,
            authority,
            background,
            steering,
            self.rounds,
            drain,
            Fsck(*core, audit),
            self.snapshots,
        )
        self.savings = savings = Savings(*core, self.climate, steady)
        self.risk = Risk(catalogue, members, audit, steady)
        repair.on_doubt = self.risk.doubt
        shown = (*core, capacity, self.climate, steering, mover, repair, self.risk, savings)
        self.describe = Status(*shown, coder, self._warnings, steady)
        self.service = self._service(gate)
        roster.followers.append(self._carry_over)

    async def run(self) -> None:
        """Serve until cancelled, or until the catalogue can no longer be written."""
        self.background.spawn(self._work())
        self.background.every(self.roster.site.spec.sensors.period_s, self.climate.poll)
        try:
            while True:
                await self.catalogue.keep_lead()
                await asyncio.sleep(_LEAD_S)
        finally:
            with suppress(TigerError, TimeoutError):
                await self.steering.save()
                await self.calendar.save()
                await self.savings.save()
                async with asyncio.timeout(_STOP_S):  # no later master can commit these
                    await self.uploads.abandon(list(self.leases.held))
            await self.background.stop()
            for worker in self._workers:
                await worker.close()

    async def status(self, fresh: bool = False) -> dict[str, Any]:
        if fresh:
            await self.authority.tell_all("beat")
            self.climate.update()
        return self.describe()

    def watch(self) -> tuple[Site, dict[str, Any], Ledger]:
        """The status, with the site whose arrays it matches, and the energy up to now."""
        self.savings.update()
        return self.members.site, self.describe(), self.savings.ledger

    async def tick(self) -> None:
        """The work of one heartbeat period."""
        self.members.review(self._clock.wall_s())
        self.capacity.update_load(self._steady.model_s())
        self.climate.update()
        self.heartbeats.age_tickets()
        await self.steering.observe(self.routing.take_routed(), self.placing.take_writes())

    async def run_errands(self) -> None:
        """No copy is dropped before witnesses know why, or an older version could return."""
        nodes = self.courier.due_nodes()
        await self.witnesses.tell()
        for node in nodes:
            self.background.spawn(self.courier.visit(node))

    def _committed(self, files: list[Wanted], blobs: list[Blob], existed: set[str]) -> None:
        self.repair.consider_new(blobs)
        self.placing.arrived(files, [blob for blob in blobs if not blob.offset_bytes], existed)

    def _open_stamps(self) -> list[int]:
        return [*self.leases.stamps(), *self.coder.stamps]

    def _carry_over(self, site: Site) -> None:
        reindex = Reindex(self.members.site, site)
        for part in (self.members, self.capacity, self.steering.controller, self.climate):
            part.carry_over(reindex)
        self.background.spawn(self.authority.tell_all("beat"))
        if reindex.old.volumes.place.tobytes() != site.volumes.place.tobytes():
            self.background.spawn(self.snapshots.spread())  # so that no id is given out again

    def _warnings(self) -> list[str]:
        return [*self.audit.warnings, *filter(None, [self.snapshots.fault, self.rounds.warning])]

    def _service(self, gate: Gate) -> Service:
        uploads, writes, access, hardware = self.uploads, self.writes, self.access, self.hardware
        service, operations = Service(gate), self.operations
        service.bind(
            {
                "stat": self.reading.stat,
                "lookup": self.reading.lookup,
                "page": self.reading.page,
                "versions": self.reading.versions,
                "bucket": self.buckets.settings,
                "windows": self.reading.windows,
                "pin": self.pins.pin,
                "begin": writes.begin,
                "ticket": uploads.ticket,
                "renew": self.leases.renew,
                "commit": uploads.commit,
                "delete": writes.delete,
                "status": self.status,
                "topology": self.roster.topology,
                "node_record": self.roster.node_record,
                "outcome": operations.outcome,
                "migrate": operations.migrate,
                "drain": operations.drain,
                "retire": operations.retire,
                "fsck": operations.fsck,
                "wake": operations.wake,
                "backup": operations.backup,
                "saved_backup": self.snapshots.saved_backup,
                "keys": access.keys,
                "note_rotation": access.note_rotation,
                "quotas": access.quotas,
                "revoked": access.revoked,
            }
        )
        editing: dict[str, Any] = {
            "allocate": uploads.allocate,
            "abandon": uploads.abandon,
            "annotate": writes.annotate,
            "amend": writes.amend,
            "configure": self.buckets.configure,
            "compose": writes.compose,
            "policy": self.steering.policy,
            "add_node": hardware.add_node,
            "rename_node": hardware.rename_node,
            "share_disks": hardware.share_disks,
            "hold": hardware.hold,
            "add_volume": hardware.add_volume,
            "replace_volume": hardware.replace_volume,
            "add_key": access.add_key,
            "revoke_key": access.revoke_key,
            "set_quota": access.set_quota,
            "savings": self.savings.report,
            "heartbeat": self.heartbeats.hear,
        }
        service.bind({name: self.background.to_the_end(one) for name, one in editing.items()})
        return service

    async def _work(self) -> None:
        store = self.roster.site.spec.store
        await self.authority.warm_up()
        first_snapshot_s = min(_FIRST_SNAPSHOT_S, store.snapshot_period_s)
        loops: list[tuple[float, Callable[[], Any], float]] = [
            (store.heartbeat_s, self.tick, 0.0),
            (store.heartbeat_s, self._end_silent_uploads, 0.0),
            (store.heartbeat_s, self.run_errands, 0.0),
            (store.heartbeat_s, self.steering.replan_if_due, 0.0),
            (store.heartbeat_s, self.audit.check_arrivals, 0.0),
            (store.heartbeat_s, self.audit.survey_if_changed, 0.0),
            (store.heartbeat_s / 2, self.repair.work, 0.0),
            (store.heartbeat_s, self.rounds.run_if_due, store.heartbeat_s),
            (store.heartbeat_s / 2, self.risk.review, 0.0),
            (5 * store.heartbeat_s, self.savings.keep, store.heartbeat_s),
            (store.audit_period_s, self.audit.go_on, store.audit_period_s),
            (store.audit_period_s, self.lifecycle.run, min(store.audit_period_s, SAVE_PERIOD_S)),
            (SAVE_PERIOD_S, self.calendar.save, SAVE_PERIOD_S),
            (store.snapshot_period_s, self.snapshots.spread, first_snapshot_s),
        ]
        for period_s, step, first_s in loops:
            self.background.every(period_s, partial(self._unless_halted, step), first_s)

    async def _end_silent_uploads(self) -> None:
        await self.uploads.abandon(self.leases.expiries.expired())

    async def _unless_halted(self, step: Callable[[], Any]) -> None:
        if not self.authority.halted:
            await step()
