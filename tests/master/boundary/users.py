"""What the tests of the boundary share."""

from tiger import DeniedError, TigerError
from tiger.wire.methods import METHODS
from tiger.wire.transport import HttpTransport

SECRET = "secret"
CONTENT = SECRET.encode() * 1000
PLACES = [("alice", ""), ("shared", "alice/")]


async def call(key, url, method, **message):
    """The reply, or the error."""
    transport = HttpTransport(key)
    try:
        if method in ("download", "rebuild"):
            async with transport.download(url, method, message) as stream:
                return await stream.read(len(CONTENT))
        body = _nothing() if METHODS[method].takes_body else None
        return await transport.call(url, method, message, body=body)
    except TigerError as error:
        return error
    finally:
        await transport.close()


async def _nothing():
    yield b""


def refusal(attempt):
    """The error of an attempt that must be refused."""
    try:
        outcome = attempt()
    except (DeniedError, PermissionError) as error:
        outcome = [error]
    assert outcome and all(isinstance(one, DeniedError | PermissionError) for one in outcome)
    assert SECRET not in repr(outcome)
    return outcome
