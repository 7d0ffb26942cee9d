"""Hears the datanodes, reads their labels, and writes the new catalogue."""

import asyncio
import logging
import random
from contextlib import ExitStack, suppress
from itertools import count, product
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, delete

from master.catalogue import engine
from master.catalogue.copying import copy_catalogue
from master.catalogue.edit import Edit, insert_rows
from master.catalogue.records import SCHEMA, TERMS
from master.catalogue.store import TERM_BITS, includes, term_after
from master.catalogue.view import View
from master.fleet import Fleet
from master.recovery.merge import Evidence
from tiger.errors import ConflictError, InputError, TigerError, UnavailableError
from tiger.site.model import Site
from tiger.wire.auth import Gate
from tiger.wire.messages import Heartbeat, Position, describe
from tiger.wire.service import Service
from tiger.wire.transport import Transport

log = logging.getLogger(__name__)

_UNSEEN_TERMS = 256
"""Terms left out, in case only an absent node saw them."""
_CHUNK_BYTES = 2**20


class Recovery:
    """It stands in for the master, and answers no heartbeat, so no node changes anything."""

    def __init__(
        self, site: Site, cluster_id: str, gate: Gate, transport: Transport, folder: Path
    ) -> None:
        self._cluster_id, self._gate, self._transport = cluster_id, gate, transport
        self._fleet, self._folder = Fleet(site), folder
        self._newest_term = 0
        self.service = Service(gate)
        self.service.bind({"heartbeat": self.heartbeat})

    async def heartbeat(self, beat: Heartbeat) -> None:
        self._fleet.hear(beat)
        self._gate.revoked.update(beat.revoked)
        self._newest_term = max([self._newest_term, *(node.seen.term for node in beat.nodes)])
        raise UnavailableError("the catalogue is being recovered")

    async def wait_for_volumes(self, wait_s: float, force: bool) -> None:
        fleet = self._fleet
        with suppress(TimeoutError):
            async with asyncio.timeout(wait_s):
                while not fleet.online.all():
                    await asyncio.sleep(0.1)
        absent = [describe(place) for place in fleet.places if place not in fleet.standing]
        if absent and not (force and fleet.standing):
            raise TigerError(
                f"{len(absent)} volumes have not reported, such as {absent[0]}: start their "
                "datanodes, or give --force to go on without them"
            )

    async def run(
        self, address: str, backup: Path | None, now_s: float, rng: random.Random
    ) -> dict[str, Any]:
        with ExitStack() as held, engine.explained(address):
            names = (self._folder / f"before-recovery-{now_s:.0f}-{n}.db" for n in count(1))
            kept = next(path for path in names if not path.exists())
            present = self._hold(address, kept, held)
            snapshot = self._folder / "snapshot.db"
            held.callback(snapshot.unlink, missing_ok=True)
            earlier = sorted(self._folder.glob("before-recovery-*.db"))
            base: Path | None
            if backup:
                base, evidence = backup, self._read(backup)
            else:
                fetched = await self._fetch_snapshot(snapshot)
                base, evidence = self._read_best(present + earlier + fetched)
            await asyncio.gather(*(self._scan(at, evidence) for at in sorted(evidence.scanned)))
            # Only now, so that a recovery which fails before this leaves everything as it was.
            for path, suffix in product(present, ("-wal", "-shm", "")):
                with suppress(FileNotFoundError):
                    Path(f"{path}{suffix}").rename(f"{kept}{suffix}")
            with engine.connect(address).begin() as connection:
                summary = self._write(connection, address, evidence, now_s, rng)
        base = kept if base in present else base
        source = "a datanode's snapshot" if base == snapshot else base and str(base)
        return summary | {"based_on": source, "old_catalogue": str(kept) if kept.exists() else None}

    def _hold(self, address: str, kept: Path, held: ExitStack) -> list[Path]:
        """Keep masters off the catalogue. Gives its file, or saves PostgreSQL's as `kept`."""
        if not engine.is_postgres(address):
            engine.lock_file(address, held)
            return [Path(address)] * Path(address).exists()
        connection = held.enter_context(engine.connect(address).connect())
        if not engine.take_lead(connection, address, held, watched=False):
            raise ConflictError("a master is running; stop every master first")
        found = engine.stored_format(connection)
        connection.rollback()
        if found:
            copy_catalogue(address, str(kept))
        return []

    async def _fetch_snapshot(self, path: Path) -> list[Path]:
        offers = []
        for url in self._fleet.online_urls():
            if info := await self._transport.call(url, "snapshot_info", {}):
                offers.append((info[0], int(info[1]), url))
        for _, size_bytes, url in sorted(offers, reverse=True):
            with suppress(TigerError), path.open("wb") as file:
                async with self._transport.download(url, "load_snapshot", {}) as stream:
                    for start in range(0, size_bytes, _CHUNK_BYTES):
                        file.write(await stream.readexactly(min(_CHUNK_BYTES, size_bytes - start)))
                return [path]
        return []

    def _furthest(self, paths: list[Path]) -> Path | None:
        """A sound catalogue that no other includes, and of those the one with the newest file.

        One that was begun empty by mistake holds no file.
        """
        reached, histories = [], []
        for path in paths:
            try:
                with engine.snapshot(str(path)) as connection:
                    self._check(connection, path)
                    view = View(connection)
                    history = view.terms(), view.settings().get("recovered_term", 0)
                    reached.append((view.newest_version(), view.position(), path))
                    histories.append(history)
            except TigerError as error:
                log.warning("passing over %s: %s", path, error)

        def is_overtaken(position: Position) -> bool:
            pairs = zip(reached, histories, strict=True)
            return any(other[1] > position and includes(*past, position) for other, past in pairs)

        return max(one for one in reached if not is_overtaken(one[1]))[2] if reached else None

    def _check(self, connection: Connection, path: Path) -> None:
        if connection.exec_driver_sql("PRAGMA quick_check(1)").scalar() != "ok":
            raise InputError(f"{path} is damaged")
        engine.upgrade(connection, str(path), create=False)
        if View(connection).settings().get("cluster_id") != self._cluster_id:
            raise ConflictError(f"{path} belongs to another cluster")

    def _read_best(self, paths: list[Path]) -> tuple[Path | None, Evidence]:
        while best := self._furthest(paths):
            try:
                return best, self._read(best)
            except TigerError as error:
                log.warning("passing over %s: %s", best, error)
                paths.remove(best)
        return None, self._no_evidence()

    def _no_evidence(self) -> Evidence:
        return Evidence(set(self._fleet.standing), bool(self._fleet.online.all()))

    def _read(self, path: Path) -> Evidence:
        if not path.is_file():
            raise InputError(f"{path}: no such backup")
        evidence = self._no_evidence()
        with engine.snapshot(str(path)) as connection:
            self._check(connection, path)
            try:
                evidence.add_catalogue(View(connection))
            except (TypeError, ValueError):
                raise InputError(f"{path} has a damaged row") from None
            self._newest_term = max(self._newest_term, View(connection).position().term)
        return evidence

    async def _scan(self, place: int, evidence: Evidence) -> None:
        url, after = self._fleet.url(place), 0
        while rows := await self._transport.call(
            url, "labels", {"place": place, "after_blob": after}
        ):
            evidence.add_copies(rows)
            after = rows[-1][1]

    def _write(
        self,
        connection: Connection,
        address: str,
        evidence: Evidence,
        now_s: float,
        rng: random.Random,
    ) -> dict[str, Any]:
        engine.upgrade(connection, address, create=True)
        for table in SCHEMA.sorted_tables:
            connection.execute(delete(table))
        newest = max([self._newest_term, *evidence.known])
        term = term_after(newest + (_UNSEEN_TERMS << TERM_BITS), rng)
        insert_rows(connection, TERMS, [(term, 0, now_s, False)])
        edit = Edit(View(connection), {}, count(term).__next__)
        for file, blobs in evidence.files():
            edit.add_file(file)
            edit.blobs |= {blob.id: blob for blob in blobs}
        for errand in evidence.errands:
            edit.drop(*errand[2:])
        edit.flush()
        self._write_settings(connection, evidence, edit.usage, term)
        return {
            "files": edit.usage[""][0],
            "newer_files": len(edit.files.keys() - evidence.old_names),
            "deleted_files": len(evidence.old_names - edit.files.keys()),
            "leftover_blobs": sum(
                bool(k.blob.replicas) for b, k in evidence.known.items() if b not in edit.blobs
            ),
            "unscanned_volumes": len(self._fleet.places) - len(evidence.scanned),
        }

    def _write_settings(
        self, connection: Connection, evidence: Evidence, usage: dict[str, list[Any]], term: int
    ) -> None:
        old, scanned = evidence.settings, evidence.scanned
        edit = Edit(View(connection), {"usage": usage}, count().__next__)
        edit.settings |= {
            key: value for key, value in old.items() if key not in ("halted", "usage")
        }
        for prefix, (_, _, limit_bytes) in old.get("usage", {}).items():
            edit.set_quota(prefix, limit_bytes)
        edit.settings |= {
            "cluster_id": self._cluster_id,
            "recovered_term": term,
            "unscanned": sorted(set(self._fleet.places) - scanned),
            "revoked": sorted(self._gate.revoked.union(old.get("revoked", ()))),
            "nodes": sorted({*self._fleet.members, *old.get("nodes", ())}),
        }
        edit.flush()
