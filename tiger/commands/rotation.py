"""`tiger keys rotate`. Each step is safe only once every server has taken the one before."""

import asyncio
import secrets
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from tiger.cli.options import ClusterOption, JsonFlag
from tiger.cli.output import print_result
from tiger.client.asynchronous import AsyncClient
from tiger.errors import ConflictError, DeniedError, UnavailableError
from tiger.wire.connection import Connection, named_folder
from tiger.wire.identity import RELOAD_PERIOD_S, Identity
from tiger.wire.transport import HttpTransport

Step = Literal["begin", "switch", "finish"]

_SETTLING_S = 2 * RELOAD_PERIOD_S
_TRIES = 2
_SPREAD = f"Copy {Identity.FILE} to every server that has its own folder, gateways too."
_ADVICE = {
    "begin": f"A new secret is accepted. {_SPREAD} Then run `tiger keys rotate switch`.",
    "switch": f"The new secret is in use. {_SPREAD} Then run `tiger keys rotate finish`.",
    "finish": (
        f"The old secret is void. {_SPREAD} Users' keys still work. If the old secret has leaked, "
        "so have theirs: add new keys, and revoke these."
    ),
}


def rotate(
    step: Annotated[Step, typer.Argument(metavar="STEP", help="begin, switch, and then finish.")],
    cluster: ClusterOption = None,
    json: JsonFlag = False,
) -> None:
    """Change the cluster's own secret while it serves. Users' keys go on working.

    Example: tiger keys rotate begin --cluster /var/lib/tiger
    """
    identity = Identity.load(folder := named_folder(cluster))
    due = "switch" if identity.coming_secret else "finish" if identity.previous_secret else "begin"
    if step != due:
        raise ConflictError(f"the next step is `tiger keys rotate {due}`")
    asyncio.run(_take(step, identity, folder)).save(folder)
    print_result({"step": step}, json, _ADVICE[step])


async def _take(step: Step, identity: Identity, folder: Path) -> Identity:
    connection = Connection.find(folder)
    servers = HttpTransport(identity.server_credential(), connection.ca_file)
    async with AsyncClient(connection, transport=servers) as client:
        await _require_agreement(identity, connection, client, servers)
        await client.call("note_rotation", step=step)
        if step == "begin":
            return replace(identity, coming_secret=secrets.token_hex(32))
        if step == "switch":
            old, new = identity.secret, identity.coming_secret
            return replace(identity, secret=new, previous_secret=old, coming_secret="")
        gate = identity.gate()
        live = [key["access_key"] for key in await client.call("keys") if key["role"] != "revoked"]
        kept = dict(gate.credential(key) for key in live if not gate.is_current(key))
        return replace(identity, previous_secret="", kept_keys=kept)


async def _require_agreement(
    identity: Identity, connection: Connection, client: AsyncClient, servers: HttpTransport
) -> None:
    """Gateways have no known address, but the master hears from each, and counts the outdated."""

    async def ask(url: str) -> tuple[list[str], int] | None:
        try:
            state: tuple[list[str], int] = await servers.call(url, "rotation", {})
        except DeniedError:
            return [], 0
        except UnavailableError:  # it reads the file when it starts
            return None
        return state

    marks = identity.gate().marks
    if len(marks) == 1:
        return
    await asyncio.sleep(_SETTLING_S)
    nodes = (await client.status())["nodes"]
    urls = sorted({*connection.master_urls, *(node["url"] for node in nodes if node["url"])})
    for _ in range(_TRIES):
        before = await asyncio.gather(*map(ask, urls))
        await asyncio.sleep(_SETTLING_S)
        after = await asyncio.gather(*map(ask, urls))
        behind = [url for url, got in zip(urls, after, strict=True) if got and got[0] != marks]
        if not behind and before == after:
            return
    raise ConflictError(
        f"{', '.join(behind) or 'a gateway'} has an older {Identity.FILE}; copy this one there"
    )
