"""Weighs the evidence, and writes the new catalogue. Until its last step it changes nothing."""

import asyncio
import logging
import os
import random
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sqlalchemy import Connection, delete

from master.catalogue import engine
from master.catalogue.buckets import BUCKETS
from master.catalogue.copying import copy_catalogue
from master.catalogue.edit import Edit
from master.catalogue.records import SCHEMA, StripeRow, decode_change
from master.catalogue.store import TERM_BITS, add_term, term_after
from master.catalogue.topology import store_topology
from master.catalogue.view import View
from master.durability.recovery.candidates import Candidate, best_first, readable
from master.durability.recovery.extras import with_extras
from master.durability.recovery.gathering import Gathering
from master.durability.recovery.histories import Whole, add_files, recovered_buckets
from master.durability.recovery.merge import Evidence
from master.durability.recovery.stripes import with_codings
from tiger.durable import sync_folder
from tiger.errors import ConflictError, CorruptError, TigerError
from tiger.site.model import Site
from tiger.wire.auth import Gate
from tiger.wire.reading import MissingError
from tiger.wire.stripes import read_header
from tiger.wire.transport import Transport
from tiger.wire.versions import OLD, RANK

log = logging.getLogger(__name__)

_UNSEEN_TERMS = 256
"""Terms left out, in case only an absent node saw them."""
_CARRIED = "keys", "policy", "plan", "rates", "described", "changes_from", "savings"
"""The settings that pass from the old catalogue as they are."""


class Recovery:
    """Use it as a context manager, and serve its `service` in the master's place meanwhile."""

    def __init__(
        self,
        file: Site,
        cluster_id: str,
        gate: Gate,
        transport: Transport,
        folder: Path,
        address: str,
        backup: Path | None,
    ) -> None:
        self._cluster_id, self._folder, self._address = cluster_id, folder, address
        self._backups = backups = [Candidate(backup, cluster_id)] if backup else []
        with ExitStack() as held, engine.explained(address):
            self._scratch = Path(held.enter_context(TemporaryDirectory("", "snapshot-", folder)))
            self._present = self._hold(held)
            self._nodes = Gathering(file, cluster_id, gate, transport, self._scratch / "snapshot")
            paths = [*filter(None, [self._present]), *sorted(folder.glob("before-recovery-*.db"))]
            self._nodes.candidates = readable(paths, cluster_id) + backups
            self._held = held.pop_all()
        self.service = self._nodes.service

    def __enter__(self) -> "Recovery":
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    async def run(
        self, wait_s: float, force: bool, now_s: float, rng: random.Random
    ) -> dict[str, Any]:
        nodes = self._nodes
        await nodes.wait_for_volumes(wait_s, force)
        self._topology, self._absent = nodes.topology, nodes.absent
        base, evidence = self._read_best(nodes.online)
        await asyncio.gather(*(self._scan(at, evidence) for at in sorted(evidence.scanned)))
        await self._read_stripes(evidence)
        write = partial(self._write, evidence, await nodes.changes(), now_s, rng)
        names = (self._folder / f"before-recovery-{now_s:.0f}-{n}.db" for n in count(1))
        kept = next(path for path in names if not path.exists())
        postgres = engine.is_postgres(self._address)
        target = self._address if postgres else str(self._scratch / "new.db")
        with engine.explained(target), engine.connect(target).begin() as connection:
            engine.upgrade(connection, target, create=True)
            summary = write(connection)
            if self._present:
                os.link(self._present, kept)
        if not postgres:
            self._install(Path(target), kept)
        return summary | {
            "based_on": self._name(base, kept),
            "old_catalogue": str(kept) if self._present else None,
        }

    def _hold(self, held: ExitStack) -> Path | None:
        """Keep masters off the catalogue. Gives its file, or a copy of PostgreSQL's."""
        address = self._address
        if not engine.is_postgres(address):
            engine.lock_file(address, held)
            return Path(address) if Path(address).exists() else None
        connection = held.enter_context(engine.connect(address).connect())
        if not engine.take_lead(connection, address, held, watched=False):
            raise ConflictError("a master is running; stop every master first")
        found = engine.stored_format(connection)
        connection.rollback()
        if not found:
            return None
        copy_catalogue(address, str(path := self._scratch / "present.db"), checked=False)
        return path

    def _read_best(self, scanned: set[int]) -> tuple[Candidate | None, Evidence]:
        seen = [report.seen for report in self._nodes.reports.values()]
        for candidate in best_first(self._nodes.candidates):
            current = candidate.path == self._present and candidate.is_current(seen)
            evidence = Evidence(scanned, candidate.decided(current), trusts_listed=current)
            try:
                with candidate.checked() as view:
                    evidence.add_catalogue(view)
            except TigerError as error:
                log.warning("passing over %s: %s", candidate.path, error)
            else:
                return candidate, evidence
        return None, Evidence(scanned)

    async def _scan(self, place: int, evidence: Evidence) -> None:
        after = 0
        while copies := await self._nodes.labels(place, after):
            evidence.add_copies(copies)
            after = copies[-1].blob

    async def _read_stripes(self, evidence: Evidence) -> None:
        """Each parity lane has the header, so a damaged one is passed over for the next."""
        while evidence.unread_parity:
            with suppress(CorruptError, MissingError):
                header = await self._nodes.header(evidence.unread_parity.popitem()[1])
                evidence.add_stripe(StripeRow(read_header(header), header))

    def _write(
        self,
        evidence: Evidence,
        changes: dict[int, bytes],
        now_s: float,
        rng: random.Random,
        connection: Connection,
    ) -> dict[str, Any]:
        for table in SCHEMA.sorted_tables:
            connection.execute(delete(table))
        term = self._new_term(evidence, changes, rng)
        add_term(connection, term, now_s, is_open=False)
        edit = Edit(View(connection), {}, count(term).__next__)
        edit.changes = {number: decode_change(changes[number]) for number in sorted(changes)}
        found = list(evidence.files(edit.changes))
        self._write_buckets(edit, found)
        edit.stripes = evidence.usable_stripes()
        edit.blobs |= with_extras(
            edit.blobs.values(), edit.stripes, evidence.extras, self._topology
        )
        undecided = evidence.known.keys() - evidence.dead if self._absent else set()
        edit.blobs |= with_codings(edit.stripes, edit.blobs, evidence.all_replicas(), undecided)
        evidence.leftovers -= edit.blobs.keys()
        for blob in edit.blobs.values():
            label = blob.label(edit.files)
            if label and evidence.oldest_labels.get(blob.id, 0) < label.version:
                edit.relabel(blob)
        for errand in evidence.errands:
            edit.drop(*errand[2:])
        store_topology(edit, self._topology, None)
        edit.flush()
        self._write_settings(Edit(View(connection), {"usage": edit.usage}, int), evidence, term)
        return {
            "files": edit.usage[""][0],
            "newer_files": len(_own(edit.files) - _own(evidence.old_files)),
            "deleted_files": len(_own(evidence.old_files) - _own(edit.files)),
            "leftover_blobs": len(evidence.leftovers),
            "unscanned_volumes": len(self._absent),
        }

    def _write_buckets(self, edit: Edit, found: list[Whole]) -> None:
        """With their files. The time since the clock was last seen will count as a jump."""
        old = next((one.settings for one in best_first(self._nodes.candidates)), {})
        buckets = recovered_buckets(old, edit.changes.values(), (file for file, _ in found))
        add_files(edit, found, buckets)
        if buckets:
            # With no calendar, any later version may have been dated by a clock that was ahead.
            times_s = [file.modified_s for file, _ in found if RANK in file.metadata]
            seen_s = min(times_s, default=None)
            edit.settings[BUCKETS] = buckets
            if calendar := old.get("calendar") or (seen_s and (seen_s, ())):
                edit.settings["calendar"] = calendar

    def _new_term(self, evidence: Evidence, changes: dict[int, bytes], rng: random.Random) -> int:
        nodes = self._nodes
        terms = [one.position.term for one in nodes.candidates]
        terms += [report.seen.term for report in nodes.reports.values()]
        newest = max([0, *terms, *evidence.known, *evidence.replicas, *changes])
        return term_after(newest + (_UNSEEN_TERMS << TERM_BITS), rng)

    def _write_settings(self, edit: Edit, evidence: Evidence, term: int) -> None:
        nodes = self._nodes
        old = next((one.settings for one in self._backups + best_first(nodes.candidates)), {})
        edit.settings |= {key: old[key] for key in _CARRIED if key in old}
        edit.settings["usage"] = edit.usage
        for prefix, (_, _, limit_bytes) in old.get("usage", {}).items():
            edit.set_quota(prefix, limit_bytes)
        revoked = (one.settings.get("revoked", ()) for one in nodes.candidates)
        edit.settings |= {
            "cluster_id": self._cluster_id,
            "recovered_term": term,
            "unscanned": self._absent,
            "decided_before": evidence.decided,
            "revoked": sorted(nodes.gate.revoked.union(*revoked)),
            "nodes": sorted({*nodes.reports, *old.get("nodes", ())}),
        }
        edit.flush()

    def _install(self, new: Path, kept: Path) -> None:
        """The old file's log must not be taken for the new one's."""
        present = Path(self._address)
        for suffix in ("-wal", "-shm"):
            with suppress(FileNotFoundError):
                Path(f"{present}{suffix}").rename(f"{kept}{suffix}")
        new.replace(present)
        sync_folder(present.parent)

    def _name(self, base: Candidate | None, kept: Path) -> str | None:
        if base is None or base.path == self._present:
            return str(kept) if base else None
        return "a datanode's snapshot" if base.path.parent == self._scratch else str(base.path)


def _own(names: Iterable[str]) -> set[str]:
    return {name for name in names if not name.startswith(OLD)}
