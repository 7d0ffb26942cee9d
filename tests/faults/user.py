"""A client that makes every kind of change, and checks each read against the history."""

import asyncio
from contextlib import ExitStack, suppress

from tiger import ConflictError, CorruptError, NotFoundError, UnavailableError
from tiger.wire.blocks import BLOCK_BYTES
from tiger.wire.limits import HIDDEN


class User:
    """Users share names, so their changes race with each other as well as with moves."""

    def __init__(self, client, history, rng, note):
        self.client, self.history, self.rng, self.note = client, history, rng, note
        self.excused = (UnavailableError, ConflictError, NotFoundError)
        self.downloads_excused = self.excused
        self.may_meet_damage = False
        self.may_miss_files = lambda: False
        self.limit_s = None
        """The longest that a request may take, apart from the pauses that it makes itself."""

    @property
    def weights(self):
        weights = {self.put: 5, self.stream: 1, self.compose: 1.5, self.annotate: 1}
        weights |= {self.delete: 2, self.read: 4, self.create: 1, self.give_up: 1}
        return weights | {self.download: 0.5}

    async def work(self, names, rate_per_s, weights=None):
        weights = weights or self.weights
        while True:
            (action,) = self.rng.choices(list(weights), list(weights.values()))
            try:
                await action(self.rng.choice(names))
                self.note(f"{action.__name__} acknowledged")
            except self.excused:
                self.note("requests refused")
            except CorruptError:
                if not self.may_meet_damage:
                    raise
                self.note("requests that met damage")
            await asyncio.sleep(self.rng.expovariate(rate_per_s))

    async def put(self, name, size_bytes=None, **options):
        content = self.rng.randbytes(size_bytes or self.rng.choice([0, 20, 500, 20_000]))
        with self.history.changing(name, content):
            return await self._timed(self.client.put(name, content, **options)), content

    async def create(self, name):
        """A rival that began first gets there first, so this is refused with its copies whole."""
        await self.delete(name)
        rival = asyncio.create_task(self.put(name))
        try:
            await asyncio.sleep(0.01)
            await self.stream(name, if_version=0)
        finally:
            await asyncio.gather(rival, return_exceptions=True)

    async def give_up(self, name):
        with suppress(TimeoutError):
            async with asyncio.timeout(self.rng.uniform(0, 0.05)):
                await self.put(name)

    async def stream(self, name, **options):
        pieces = [self.rng.randbytes(64) * (BLOCK_BYTES // 100) for _ in range(2)]

        async def slowly():
            change.ordered = self.history.now()  # it has been given room
            for piece in pieces:
                await asyncio.sleep(self.rng.uniform(0, 2))
                yield piece

        with self.history.changing(name, b"".join(pieces)) as change:
            size_bytes = sum(map(len, pieces))
            await self._timed(self.client.put(name, slowly(), size_bytes=size_bytes, **options), 4)

    async def compose(self, name):
        prefix = f"{HIDDEN}{self.rng.randbytes(8).hex()}"
        parts = [await self.put(f"{prefix}/{number}") for number in range(2)]
        if self.rng.random() < 0.2:
            await self.delete(parts[0][0].name)
            await self.delete(parts[1][0].name)
        content = b"".join(one for _, one in parts)
        with ExitStack() as changes:
            changes.enter_context(self.history.changing(name, content))
            for entry, _ in parts:
                changes.enter_context(self.history.changing(entry.name, None))
            await self._timed(self.client.compose(name, [entry for entry, _ in parts], etag="e"))
        await self.read(name)

    async def annotate(self, name):
        metadata = {"n": str(self.rng.random())}
        await self._timed(self.client.annotate(await self.client.stat(name), metadata))

    async def delete(self, name):
        with self.history.changing(name, None):
            await self._timed(self.client.delete_many([name]))

    async def read(self, name):
        began, excused = self.history.now(), self.may_miss_files()
        try:
            content = await self._timed(self.client.get(name))
        except NotFoundError:
            if excused or self.may_miss_files():
                raise
            content = None
        self.history.check(name, content, began)
        return content

    async def download(self, name):
        """Of a file in parts, so slowly that it is often replaced or deleted meanwhile."""
        await self.compose(name)
        began, located, pieces = self.history.now(), await self.client.locate(name), []
        try:
            async for piece in self.client.stream(located):
                pieces.append(piece)
                if len(pieces) < len(located.parts):
                    with suppress(*self.excused):
                        await self.rng.choice([self.put, self.delete])(name)
                    await asyncio.sleep(5)
        except self.downloads_excused:
            raise
        except self.excused as error:
            raise AssertionError(f"a download of {name!r} broke: {error}") from None
        self.history.check(name, b"".join(pieces), began)

    async def _timed(self, request, pauses_s=0):
        now_s = asyncio.get_running_loop().time
        began_s, result = now_s(), await request
        assert not self.limit_s or now_s() - began_s < self.limit_s + pauses_s, "a request stalled"
        return result
