"""Faults to plant, each by putting a wrong part in place of a right one."""

from contextlib import suppress
from math import inf
from unittest.mock import AsyncMock, Mock

from datanode.store.index import VolumeIndex
from master.catalogue import records, view
from master.catalogue.edit import Edit
from master.catalogue.recent import Recent
from master.durability.courier import Courier
from master.durability.lanes import StripeReader
from master.durability.leftovers import Leftovers
from master.durability.mover import Mover
from master.durability.recovery.candidates import Candidate
from master.durability.recovery.gathering import Gathering
from master.durability.recovery.merge import Evidence
from master.durability.recovery.rebuild import Recovery
from master.durability.repair import Repair
from master.durability.stripes.coder import Coder
from master.durability.stripes.rounds import Rounds
from master.durability.witnesses import Witnesses
from master.membership.members import Members
from master.namespace import history, uploads, writes
from master.namespace.calendar import Calendar
from master.namespace.leases import Leases, Pins
from master.namespace.order import Order
from tests.datanode import memory
from tests.faults.steady import Catastrophe, Maintenance
from tests.faults.storm import Storm
from tiger import NotFoundError, TigerError
from tiger.wire.tickets import Tickets
from tiger.wire.watching import Wait

FAULTS = {}
"""By name: the scenario that should catch it, with its settings, and what plants it."""


def fault(scenario=Storm, disaster=None, parity=False, flash=False, first_seed=0):
    """For a rare fault, `first_seed` shortens the search."""

    def register(plant):
        chosen = type("Chosen", (scenario,), {"disaster": disaster})
        FAULTS[plant.__name__] = chosen, parity, flash, first_seed, plant

    return register


def around(patch, owner, name, wrong):
    """`wrong` gets the right function, and then its arguments."""
    right = getattr(owner, name)
    patch(owner, name, lambda *given, **named: wrong(right, *given, **named))


async def nothing(*_):
    pass


@fault()
def a_small_write_is_not_synced(patch):
    around(patch, memory.File, "sync", lambda sync, f: f._path.suffix == ".segment" or sync(f))


@fault()
def a_new_name_is_not_synced(patch):
    def sync_folder(right, filesystem, folder):
        if not any(name.endswith(".segment") for name in filesystem.disk.folders.get(folder, ())):
            right(filesystem, folder)

    around(patch, memory.Filesystem, "sync_folder", sync_folder)


@fault()
def a_failed_copy_is_committed(patch):
    async def copy(right, *arguments):
        return [None for _ in await right(*arguments)]

    around(patch, Mover, "_copy", copy)


@fault()
def a_drop_ignores_generations(patch):
    def drop(right, index, orders):
        return right(index, [(blob, 2**63 - 1) for blob, _ in orders])

    around(patch, VolumeIndex, "drop_up_to", drop)


@fault(first_seed=14)
def a_late_delete_ignores_its_stamp(patch):
    patch(writes, "deletes", lambda *_: True)


@fault(first_seed=64)
def the_audit_ignores_uploads(patch):
    patch(Leases, "blobs", lambda _: set())


@fault(first_seed=272)
def the_audit_ignores_moves(patch):
    def start(right, leftovers, *arguments):
        right(leftovers, *arguments)
        leftovers._mover = Mock(busy=set())

    around(patch, Leftovers, "__init__", start)


@fault()
def drops_are_not_delivered(patch):
    patch(Courier, "_deliver", nothing)


@fault()
def damage_is_not_repaired(patch):
    patch(Repair, "work", nothing)


@fault(first_seed=104)
def a_late_write_lands(patch):
    around(patch, Order, "is_overtaken", lambda right, *arguments: right(*arguments) and False)


@fault(Maintenance)
def compose_succeeds_on_a_source_that_is_gone(patch):
    async def compose(right, self, begun, name, *rest):
        try:
            return await right(self, begun, name, *rest)
        except NotFoundError:
            return name, 1, 0, "e", 0.0, {}

    around(patch, writes.Writes, "compose", compose)


@fault(disaster="_restore_node")
def recovery_believes_every_label(patch):
    patch(Candidate, "decided", lambda *_: [])
    patch(Gathering, "changes", AsyncMock(return_value={}))


@fault(Catastrophe)
def a_delete_has_no_witness(patch):
    patch(Witnesses, "tell", nothing)


@fault(Catastrophe)
def a_refusal_is_not_logged(patch):
    patch(uploads, "_log_refusal", lambda *_: None)


@fault(Catastrophe)
def recovery_scans_only_the_site_that_it_is_given(patch):
    patch(Gathering, "topology", property(lambda gathering: gathering._file.topology))


@fault(disaster="_flip_catalogue")
def rows_are_believed(patch):
    for module in (records, view):
        patch(module, "unsealed", lambda row: row[:-1])
    patch(records.File, "parts", lambda file, blobs: [blobs[b] for b in file.blobs if b in blobs])


@fault(Maintenance)
def a_lookup_keeps_a_row_that_has_changed(patch):
    patch(Recent, "forget", lambda *_: None)


@fault(Maintenance)
def a_download_pins_nothing(patch):
    patch(Pins, "current", lambda _: set())


@fault(Maintenance)
def a_frozen_node_is_waited_for(patch):
    patch(Wait, "give_up", lambda *_: None)


@fault()
def a_node_stores_without_a_ticket(patch):
    patch(Tickets, "check", lambda *_: None)


@fault(Maintenance)
def a_hold_is_ignored(patch):
    around(patch, Members, "review", lambda right, members, _: right(members, inf))


@fault(Maintenance)
def a_lock_is_ignored(patch):
    patch(history, "lock_on", lambda *_: None)


@fault(Maintenance)
def a_jump_of_the_clock_is_believed(patch):
    patch(Calendar, "now_s", lambda calendar, _: calendar.look())


@fault(Catastrophe)
def recovery_forgets_markers(patch):
    patch(Evidence, "_markers", lambda *_: [])


@fault(parity=True)
def a_stripe_is_committed_though_its_parity_failed(patch):
    async def write(right, *arguments):
        with suppress(TigerError):
            await right(*arguments)

    around(patch, Coder, "_write_parity", write)


@fault(parity=True)
def a_deleted_member_is_dropped_at_once(patch):
    def remove_file(right, edit, name, *rest, **options):
        blobs = edit.files[name].blobs
        right(edit, name, *rest, **options)
        for blob in map(edit.blobs.get, blobs):
            if blob and not blob.name:
                edit.remove_blob(blob.id)

    around(patch, Edit, "remove_file", remove_file)


@fault(Maintenance, parity=True)
def a_lane_is_repaired_into_the_domain_of_another(patch):
    patch(StripeReader, "closed_domains", lambda *_: set())
    patch(StripeReader, "lane_places", lambda *_: set())


@fault(Catastrophe, parity=True)
def recovery_reads_no_parity(patch):
    patch(Recovery, "_read_stripes", nothing)


@fault(parity=True)
def a_stripe_goes_before_its_members_have_copies(patch):
    patch(Members, "can_do_without_parity", lambda _, blob: not (blob.name and blob.is_coded))
    patch(Rounds, "_until_repaired", nothing)


@fault(flash=True)
def an_extra_copy_stands_in_for_another(patch):
    def settle(right, self, edit, order, *rest):
        if (made := right(self, edit, order, *rest)) and order.is_extra:
            blob = edit.blobs[order.copy.blob]
            edit.drop(blob.replicas[0].place, blob.id, blob.replicas[0].generation)
            edit.blobs[blob.id] = blob._replace(replicas=blob.replicas[1:])
        return made

    around(patch, Mover, "_settle", settle)


@fault(parity=True, flash=True)
def a_dead_member_keeps_its_extra_copy(patch):
    def remove_file(right, edit, *arguments, **options):
        edit.drop_extra = lambda blob: blob
        right(edit, *arguments, **options)

    around(patch, Edit, "remove_file", remove_file)
