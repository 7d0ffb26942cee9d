from contextlib import asynccontextmanager

from tiger.wire.transport import HttpTransport


class Meddler(HttpTransport):
    """`before(url, method, message)` runs ahead of each request."""

    async def before(self, url, method, message):
        pass

    async def call(self, url, method, message, **options):
        await self.before(url, method, message)
        return await super().call(url, method, message, **options)

    @asynccontextmanager
    async def download(self, url, method, message, **options):
        await self.before(url, method, message)
        async with super().download(url, method, message, **options) as stream:
            yield stream
