"""Applies buckets' rules. It only edits the catalogue, so it wakes no disk."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, islice
from math import ceil

from master.catalogue import versions
from master.catalogue.buckets import BUCKETS, bucket_record
from master.catalogue.edit import Edit
from master.catalogue.records import DamageError, Deleted, File
from master.catalogue.store import Catalogue
from master.catalogue.view import PAST_EVERY_NAME, View
from master.durability.witnesses import Witnesses
from master.membership.authority import Authority
from master.namespace.calendar import Calendar
from master.namespace.history import History
from master.namespace.leases import Leases
from master.namespace.locks import lock_on
from tiger.client.multipart import UploadKey
from tiger.units import DAY_S
from tiger.wire.buckets import Rule
from tiger.wire.limits import BATCH_MAX, HIDDEN
from tiger.wire.scopes import UPLOADS, outermost
from tiger.wire.versions import MARKER, OLD, TAGS, read_tags, split, stamp_of

log = logging.getLogger(__name__)

_PAUSE_S = 0.002
"""Between pages, since lookups come first."""

Named = Iterator[tuple[str, list[File]]]
Histories = Callable[[View, str, bytes], Named]
"""Gives names under a prefix from a start, each with its versions, newest first."""


class Lifecycle:
    def __init__(
        self,
        catalogue: Catalogue,
        authority: Authority,
        witnesses: Witnesses,
        leases: Leases,
        calendar: Calendar,
        gone: Callable[[Iterable[str]], None],
    ) -> None:
        self._catalogue, self._authority, self._witnesses = catalogue, authority, witnesses
        self._leases, self._calendar, self._gone = leases, calendar, gone
        self.expiring: Callable[[str], None] = lambda _: None
        """Is told of each name or address before it is deleted."""

    async def run(self) -> None:
        for bucket in list(self._catalogue.settings.get(BUCKETS, ())):
            try:
                await self._expire_files(bucket)
                await self._expire_uploads(bucket, UPLOADS)
                await self._expire_uploads(bucket, HIDDEN)
            except DamageError as error:
                log.warning("the rules of %r must wait: %s", bucket, error)

    async def _expire_files(self, bucket: str) -> None:
        """Only what some rule could expire is read, since a bucket may be the whole archive."""
        rules = self._rules(bucket)
        current = (r.prefix for r in rules if r.expire_days or r.expire_at_s is not None)
        old = (r.prefix for r in rules if r.old_days or r.expire_markers)
        for prefixes, histories in ((current, _every_history), (old, _histories_with_old)):
            for prefix in outermost(prefixes):
                await self._sweep(bucket, f"{bucket}/{prefix}", histories)

    async def _sweep(self, bucket: str, prefix: str, histories: Histories) -> None:
        start = prefix.encode()
        while start < PAST_EVERY_NAME and (rules := self._rules(bucket)):
            await self._authority.ready()
            names, seen = [], 0
            with self._catalogue.reading() as view:
                found, start = histories(view, prefix, start), PAST_EVERY_NAME
                for name, history in found:
                    if seen >= BATCH_MAX:
                        start = name.encode()
                        break
                    seen += len(history)
                    names += [name] if any(self._due(bucket, rules, history)) else []
            while names:
                names = await self._expire(bucket, names)
            await asyncio.sleep(_PAUSE_S)

    async def _expire(self, bucket: str, names: list[str]) -> list[str]:
        """Judge these again where nothing can race. Gives those to look at once more."""
        async with self._catalogue.editing() as edit:
            history, again = History(edit, self._catalogue, self._calendar), []
            rules, written = self._rules(bucket), {name for name, _ in self._leases.by_write}
            for name in (name for name in names if name not in written):
                due = list(islice(self._due(bucket, rules, history.of(name)), BATCH_MAX))
                for file in due:
                    self.expiring(file.name)
                    if file.name != name:
                        history.destroy(file)
                    elif history.bucket(name).since:
                        history.mark(name, edit.next_id(), conditional=True)
                    else:
                        _remove(edit, file)
                    if file.name == name:
                        break  # the rest are judged by the marker's time
                again += [name] if due else []
        self._gone(name for name in again if name not in edit.files)
        await self._witnesses.tell()
        return again

    def _due(self, bucket: str, rules: Sequence[Rule], history: Iterable[File]) -> Iterator[File]:
        """As in S3, a version has been old since the next was written."""
        newer, newest, count = None, None, 0
        for count, file in enumerate(history):
            if newer is None:
                newest = file
                if MARKER not in file.metadata and any(
                    self._has_expired(bucket, rule, file) for rule in rules if _covers(rule, file)
                ):
                    yield file
            elif any(
                count > rule.old_kept and self._is_aged(newer, rule.old_days)
                for rule in rules
                if _covers(rule, file)
            ) and not lock_on(file, self._calendar):
                yield file
            newer = file
        if newest and MARKER in newest.metadata and not count:
            covering = (rule for rule in rules if _covers(rule, newest))
            if any(r.expire_markers or self._has_expired(bucket, r, newest) for r in covering):
                yield newest

    async def _expire_uploads(self, bucket: str, kind: str) -> None:
        """First the records; then the parts that have none, as those uploads' parts now do."""
        start = f"{kind}{bucket}/".encode()
        end = start + PAST_EVERY_NAME
        while any(rule.upload_days for rule in self._rules(bucket)):
            with self._catalogue.reading() as view:
                files = view.files_between(start, end, BATCH_MAX)
            if not files:
                return
            start = files[-1].name.encode() + b"\0"
            if due := [file for file in files if self._is_abandoned(bucket, kind, file)]:
                async with self._catalogue.editing() as edit:
                    for file in due:
                        self.expiring(file.name)
                        _end_upload(edit, kind, file)
                await self._witnesses.tell()
            await asyncio.sleep(_PAUSE_S)

    def _is_abandoned(self, bucket: str, kind: str, file: File) -> bool:
        name = file.name.removeprefix(kind).partition("/")[2]
        rules = (rule for rule in self._rules(bucket) if name.startswith(rule.prefix))
        return HIDDEN in name and any(self._is_aged(file, rule.upload_days) for rule in rules)

    def _has_expired(self, bucket: str, rule: Rule, file: File) -> bool:
        if rule.expire_at_s is None:
            return self._is_aged(file, rule.expire_days)
        since = min(_stamp(file), bucket_record(self._catalogue.settings, bucket).stamp)
        return self._calendar.now_s(since) >= rule.expire_at_s

    def _is_aged(self, file: File, days: float | None) -> bool:
        return days is not None and self._calendar.now_s(_stamp(file)) >= _end_s(file, days)

    def _rules(self, bucket: str) -> list[Rule]:
        rules = bucket_record(self._catalogue.settings, bucket).settings.rules
        return [rule for rule in rules if rule.enabled]


def _every_history(view: View, prefix: str, start: bytes) -> Named:
    return _by_name(versions.every_version(view, prefix, start))


def _histories_with_old(view: View, prefix: str, start: bytes) -> Named:
    old = versions.scan(view, OLD.encode() + start, (OLD + prefix).encode() + PAST_EVERY_NAME)
    return ((name, [*view.files([name]).values(), *older]) for name, older in _by_name(old))


def _by_name(files: Iterable[File]) -> Named:
    return ((name, list(group)) for name, group in groupby(files, lambda one: split(one.name)[0]))


def _end_s(file: File, days: float) -> float:
    exact_s = file.modified_s + days * DAY_S
    return exact_s if days % 1 else ceil(exact_s / DAY_S) * DAY_S


def _stamp(file: File) -> int:
    return stamp_of(versions.rank(file))


def _covers(rule: Rule, file: File) -> bool:
    return (
        split(file.name)[0].partition("/")[2].startswith(rule.prefix)
        and (rule.larger_than_bytes is None or file.size_bytes > rule.larger_than_bytes)
        and (rule.smaller_than_bytes is None or file.size_bytes < rule.smaller_than_bytes)
        and (not rule.tags or rule.tags.items() <= read_tags(file.metadata.get(TAGS, "")).items())
    )


def _remove(edit: Edit, file: File) -> None:
    """Under the file's own stamp, so that it overtakes no write."""
    edit.load_files([file.name])
    if edit.files.get(file.name) == file:
        edit.remove_file(file.name)
        edit.log(Deleted(file.name, file.begun, file.version, file.conditional))


def _end_upload(edit: Edit, kind: str, file: File) -> None:
    upload = UploadKey(*file.name.removeprefix(kind).split(HIDDEN)[:2])
    record = edit.view.files([upload.record_name]).get(upload.record_name)
    if kind != UPLOADS:
        doomed = [] if record else [file]
    else:
        start = upload.part_name().encode()
        parts = versions.scan(edit.view, start, start + PAST_EVERY_NAME)
        doomed = [file, *parts] if record == file else []
    for one in doomed:
        _remove(edit, one)
