"""A user whose buckets have versions, locks and a rule, and who checks that they are honoured."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field

from tests.faults.user import User
from tiger import InputError, NotFoundError
from tiger.errors import LockedError
from tiger.units import DAY_S
from tiger.wire.buckets import DefaultRetention, Rule
from tiger.wire.versions import NULL, Retention, address, asking, split, version_id

NAMES = PLAIN, EXPIRING, UNDONE, TOGGLED = "kept/plain", "kept/expiring", "kept/undone", "toggled/a"
"""Only `UNDONE` ever loses its newest version."""
FOREVER = Retention("compliance", 1e6)
JUMP_S = 2e6


@dataclass
class Promises:
    """By address, what clients were told."""

    made: dict = field(default_factory=dict)
    """The bytes, or None for a marker."""
    locked: set = field(default_factory=set)
    doomed: set = field(default_factory=set)
    destroyed: set = field(default_factory=set)
    bucket: object = None

    def must_exist(self, at):
        return at in self.locked or not (at in self.doomed or split(at)[0] == EXPIRING)


class Keeper(User):
    def __init__(self, world, promises, *user):
        super().__init__(*user)
        self.world, self.promises = world, promises
        self.history.undone.add(UNDONE)

    @property
    def weights(self):
        mine = {self.destroy: 4, self.lock: 1.5, self.put_locked: 1, self.read_version: 2}
        return super().weights | mine | {self.toggle: 1, self.jump: 1}

    async def make_buckets(self):
        brief = DefaultRetention(mode="governance", days=2 / DAY_S)
        rule = Rule(prefix="expiring", old_days=1 / DAY_S, expire_markers=True)
        settings = {"rules": [rule], "retention": self.rng.choice([None, brief])}
        self.promises.bucket = await self.client.configure(
            "kept", versioning="enabled", locking=True, **settings
        )

    async def put(self, name, size_bytes=None, **options):
        entry, content = await super().put(name, size_bytes, **options)
        self._promise(entry, content)
        return entry, content

    async def put_locked(self, _):
        name = self.rng.choice([PLAIN, EXPIRING, UNDONE])
        with suppress(InputError):  # while the clock is ahead
            entry, _ = await self.put(name, metadata=asking(retention=FOREVER))
            if version_id(entry) != NULL:  # or else an earlier try made it, and it has gone
                self.promises.locked.add(address(name, version_id(entry)))

    async def delete(self, name):
        with self.history.changing(name, None):
            (marker,) = await self._timed(self.client.delete_each([name]))
            if isinstance(marker, Exception):
                raise marker
        if marker:
            self._promise(marker, None)

    async def destroy(self, _):
        made = self.promises.made
        newest = {split(at)[0]: at for at in sorted(made, reverse=True)} | {UNDONE: None}
        if some := [at for at in made if at != newest[split(at)[0]]]:
            self.promises.doomed.add(at := self.rng.choice(some))
            (outcome,) = await self._timed(self.client.delete_each([at], bypass_governance=True))
            if isinstance(outcome, LockedError):
                self.note("destructions refused for a lock")
            elif isinstance(outcome, Exception):
                raise outcome
            elif not self.may_miss_files():
                self.promises.destroyed.add(at)

    async def lock(self, _):
        if some := [at for at in self.promises.made if split(at)[0] != TOGGLED]:
            at = self.rng.choice(some)
            with suppress(InputError):
                if self.rng.random() < 0.5:
                    await self._timed(self.client.set_hold(at, True))
                else:
                    await self.client.set_retention(at, FOREVER, bypass_governance=True)
                self.promises.locked.add(at)

    async def toggle(self, _):
        await self.client.configure("toggled", versioning=self.rng.choice(["enabled", "suspended"]))

    async def jump(self, _):
        """For a while the master's clock is past the end of every retention."""
        calendar, wall_s = self.world.master.calendar, self.world.clock.wall_s
        end_s = wall_s() + 3
        calendar.wall_s = lambda: wall_s() + JUMP_S * (wall_s() < end_s)
        await self.destroy(_)

    async def read_version(self, _):
        if self.promises.made:
            await self._check(self.rng.choice(list(self.promises.made)))

    async def stop_rules(self):
        """So that nothing changes during the final check."""
        assert await self.client.bucket("kept") == self.promises.bucket, "settings were lost"
        await self.client.configure("kept", rules=[])
        await self.world.settle()

    async def check_versions(self):
        """Gives the size of each old version, by the name that it is stored under."""
        await asyncio.gather(*map(self._check, self.promises.made))
        found = [one async for one in self.client.versions() if one.entry.name in NAMES]
        assert len({one.address for one in found}) == len(found), "an id is in use twice"
        current = {one.entry.name for one in found if one.is_latest and not one.is_marker}
        assert current == {entry.name async for entry in self.client.ls()}.intersection(NAMES)
        for name in NAMES:
            files = [one for one in found if one.entry.name == name and not one.is_marker]
            self.history.check_versions(name, await self.client.get_many(f.address for f in files))
        old = [one.entry for one in found if not (one.is_latest or one.is_marker)]
        return {address(one.name, one.metadata["::rank"]): one.size_bytes for one in old}

    async def _check(self, at):
        promises, excused = self.promises, self.may_miss_files()
        was_destroyed = at in promises.destroyed
        try:
            await self._timed(self.client.stat(at))
            content = None if promises.made[at] is None else await self.client.get(at)
        except NotFoundError:
            if promises.must_exist(at) and not (excused or self.may_miss_files()):
                raise AssertionError(f"the version {at!r} was lost") from None
        else:
            assert not was_destroyed, f"the version {at!r} came back"
            assert content == promises.made[at], f"the version {at!r} gave wrong bytes"

    def _promise(self, entry, content):
        if entry.name in NAMES and version_id(entry) != NULL:
            self.promises.made[address(entry.name, version_id(entry))] = content
