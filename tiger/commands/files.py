"""`tiger put`, `get`, `ls` and `rm`."""

import asyncio
import shutil
import signal
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Sequence
from contextlib import nullcontext
from json import dumps
from pathlib import Path
from tempfile import TemporaryFile
from typing import Annotated, Any, TypeVar

import typer

from tiger.cli.options import ClusterOption, JsonFlag
from tiger.cli.output import print_result, printable, progress
from tiger.client import multipart
from tiger.client.asynchronous import AsyncClient
from tiger.client.multipart import UploadKey
from tiger.client.paths import local_path
from tiger.errors import InputError, NotFoundError
from tiger.progress import Progress
from tiger.units import format_bytes
from tiger.wire.blocks import BLOCK_BYTES
from tiger.wire.limits import HIDDEN, check_name
from tiger.wire.messages import Entry

T = TypeVar("T")

Name = Annotated[str, typer.Argument(metavar="NAME", help="A file, or with -r a folder of names.")]
Local = Annotated[Path, typer.Argument(metavar="LOCAL", help="A local path; - is a pipe.")]
Recursive = Annotated[bool, typer.Option("--recursive", "-r", help="A whole tree.")]
Uploads = Annotated[
    bool, typer.Option("--uploads", help="Unfinished S3 multipart uploads, in place of files.")
]

_SMALL_AT_ONCE, _LARGE_AT_ONCE = 256, 4


def put(
    local: Local,
    name: Name,
    recursive: Recursive = False,
    rate: Annotated[float | None, typer.Option(min=0, help="Expected reads a second.")] = None,
    cluster: ClusterOption = None,
    json: JsonFlag = False,
) -> None:
    """Store a file or a tree. A NAME that ends in / takes the file's own name.

    Example: tiger put -r photos backup/photos
    """

    async def run(files: Sequence[tuple[Path, str]]) -> list[Entry]:
        for _, target in files:
            check_name(target)
        async with AsyncClient(cluster) as client:
            sizes = [path.stat().st_size for path, _ in files]
            return await _each(
                "Storing", files, sizes, lambda f: client.put(f[1], f[0], rate_per_s=rate)
            )

    if local.is_dir():
        if not recursive:
            raise InputError(f"{local} is a folder; give -r to store it")
        files = [
            (path, _folder(name) + path.relative_to(local).as_posix()) for path in _walk(local)
        ]
        entries = _tidily(run(files))
    elif local.is_file() and str(local) != "-":
        entries = _tidily(run([(local, name + local.name if name.endswith("/") else name)]))
    else:  # a pipe has no size until it ends
        with (
            TemporaryFile() as spool,  # with no name, so that no signal leaves it behind
            sys.stdin.buffer if str(local) == "-" else local.open("rb") as pipe,
        ):
            shutil.copyfileobj(pipe, spool)
            spool.seek(0)
            entries = _tidily(run([(Path(f"/dev/fd/{spool.fileno()}"), name)]))
    _report("Stored", entries, json)


def get(
    name: Name,
    local: Local,
    recursive: Recursive = False,
    cluster: ClusterOption = None,
    json: JsonFlag = False,
) -> None:
    """Fetch a file or a tree. Each local file changes only once all its bytes are checked.

    Example: tiger get -r backup/photos restored
    """

    async def tree(client: AsyncClient) -> list[Entry]:
        found = await _in_folder(client, name) or [await client.stat(name)]
        # An empty file whose name ends in / only marks a folder, as S3 tools write them.
        entries = [entry for entry in found if entry.size_bytes or not entry.name.endswith("/")]
        paths = {e.name: local_path(local, e.name.removeprefix(_folder(name))) for e in entries}
        folders = {path.parent for path in paths.values()}
        above = folders.union(*(folder.parents for folder in folders))
        if both := [file for file, path in paths.items() if path in above]:
            raise InputError(f"{both[0]!r} names both a file and a folder; fetch them one by one")
        for folder in folders:
            folder.mkdir(parents=True, exist_ok=True)
        sizes = [entry.size_bytes for entry in entries]
        return await _each(
            "Fetching", entries, sizes, lambda e: client.download(e.name, paths[e.name])
        )

    async def run() -> list[Entry]:
        async with AsyncClient(cluster) as client:
            if recursive:
                return await tree(client)
            path = local_path(local, name.rpartition("/")[2]) if local.is_dir() else local
            return await _each(
                "Fetching", [name], [1], lambda _: client.download(name, path.resolve())
            )

    async def to_pipe() -> None:
        async with AsyncClient(cluster) as client:
            with sys.stdout.buffer if str(local) == "-" else local.open("wb") as pipe:
                async for block in client.stream(name):
                    await asyncio.to_thread(pipe.write, block)  # the loop must renew the pin

    if str(local) == "-" and (recursive or json):
        raise InputError("- gives standard output to one file's bytes, so it takes no -r or --json")
    is_device = local.exists() and not local.is_file() and not local.is_dir()
    if str(local) == "-" or (is_device and not recursive):
        asyncio.run(to_pipe())
    else:
        _report("Fetched", _tidily(run()), json)


def ls(
    prefix: Annotated[str, typer.Argument(metavar="PREFIX", help="Only names that start so.")] = "",
    long: Annotated[bool, typer.Option("--long", "-l", help="Add sizes and UTC times.")] = False,
    _: Annotated[bool, typer.Option("--recursive", "-r", help="It always is.")] = False,
    uploads: Uploads = False,
    cluster: ClusterOption = None,
    json: JsonFlag = False,
) -> None:
    """List files. It wakes no disk.

    Example: tiger ls -l backup/
    """

    async def run() -> None:
        async with AsyncClient(cluster) as client:
            entries = _uploads(client, prefix) if uploads else client.ls(prefix)
            await (_list_as_json(entries) if json else _list(entries, long))

    asyncio.run(run())


def rm(
    names: Annotated[list[str], typer.Argument(metavar="NAME")],
    recursive: Recursive = False,
    uploads: Uploads = False,
    cluster: ClusterOption = None,
    json: JsonFlag = False,
) -> None:
    """Delete files, or with -r a folder's files and unfinished uploads. It wakes no disk.

    Example: tiger rm -r backup/photos
    """

    async def find(client: AsyncClient, name: str) -> tuple[list[Entry], list[UploadKey]]:
        if not name.strip("/") and recursive:
            raise InputError("rm -r needs a folder's name; it does not empty the cluster")
        keys = []
        if recursive or uploads:
            prefix = _folder(name) if recursive else name + HIDDEN
            keys = [key async for key, _ in multipart.unfinished(client, prefix)]
        files = await _in_folder(client, name) if recursive and not uploads else []
        if uploads and not keys:
            raise NotFoundError(f"{name!r} has no unfinished upload")
        return files if files or keys else [await client.stat(name)], keys

    async def run() -> tuple[list[Entry], int]:
        async with AsyncClient(cluster) as client:
            found = [await find(client, name) for name in names]
            await client.delete_many(entries := [file for files, _ in found for file in files])
            for key in (keys := [key for _, some in found for key in some]):
                await multipart.remove(client, key)
            return entries, len(keys)

    with progress("Deleting"):
        deleted, aborted = asyncio.run(run())
    _report("Deleted", deleted, json, aborted)


def _tidily(work: Coroutine[Any, Any, T]) -> T:
    """Like Ctrl-C, a request to stop lets transfers give back their room and partial files."""

    async def main() -> T:
        loop, task = asyncio.get_running_loop(), asyncio.ensure_future(work)
        stopped: asyncio.Future[int] = loop.create_future()

        def stop(number: int) -> None:
            if not stopped.done():
                stopped.set_result(number)
                task.cancel()

        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) == signal.SIG_DFL:  # as it is not under nohup
                loop.add_signal_handler(number, stop, number)
        try:
            return await task
        except asyncio.CancelledError:
            if stopped.done():
                sys.exit(128 + stopped.result())
            raise

    return asyncio.run(main())


async def _uploads(client: AsyncClient, prefix: str) -> AsyncIterator[Entry]:
    """Each as the file that it would make, with the bytes so far and the time that it began."""
    async for key, record in multipart.unfinished(client, prefix):
        size_bytes = sum(part.size_bytes for part in await multipart.parts(client, key))
        metadata = {"upload_id": key.id}
        yield record._replace(name=key.name, size_bytes=size_bytes, etag="", metadata=metadata)


async def _list(entries: AsyncIterator[Entry], long: bool) -> None:
    async for entry in entries:
        when = time.strftime("%Y-%m-%d %H:%M", time.gmtime(entry.modified_s)) if long else ""
        print(f"{entry.size_bytes:>13}  {when}  " * long + printable(entry.name))


async def _list_as_json(entries: AsyncIterator[Entry]) -> None:
    """Entry by entry, since a listing may not fit in memory."""
    listed = False
    async for entry in entries:
        print("," if listed else '{"files": [', dumps(entry._asdict()), sep="\n  ", end="")
        listed = True
    print("\n]}" if listed else '{"files": []}')


def _folder(name: str) -> str:
    return name.removesuffix("/") + "/" if name not in ("", "/") else ""


def _walk(folder: Path) -> Iterator[Path]:
    """Every file, or an error: a backup must not pass over what it cannot read."""
    for path in sorted(folder.iterdir()):
        if path.is_dir() and not path.is_symlink():
            yield from _walk(path)
        elif path.is_file():
            yield path
        else:
            print(f"tiger: skipped {printable(str(path))}: not a regular file", file=sys.stderr)


async def _in_folder(client: AsyncClient, name: str) -> list[Entry]:
    entries = [entry async for entry in client.ls(_folder(name))]
    if not entries and not _folder(name):
        raise NotFoundError("the cluster holds no files")
    return entries


async def _each(
    doing: str, items: Sequence[T], sizes: Sequence[int], act: Callable[[T], Awaitable[Entry]]
) -> list[Entry]:
    """Many small files at once, which share messages, and a few large ones."""
    queue, entries, total_bytes = iter(zip(items, sizes, strict=True)), [], sum(sizes) + len(sizes)
    large, done_bytes = asyncio.Semaphore(_LARGE_AT_ONCE), 0

    async def work(advance: Progress) -> None:
        nonlocal done_bytes
        for item, size_bytes in queue:
            async with large if size_bytes > BLOCK_BYTES else nullcontext():
                entries.append(await act(item))
            done_bytes += size_bytes + 1
            advance(done_bytes / total_bytes)

    with progress(doing) as advance:
        workers = [asyncio.ensure_future(work(advance)) for _ in items[:_SMALL_AT_ONCE]]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                if not worker.cancelling():  # a second time would cut its tidying short
                    worker.cancel()
            await asyncio.gather(*workers, return_exceptions=True)
    return entries


def _report(verb: str, entries: Sequence[Entry], json: bool, uploads: int = 0) -> None:
    size_bytes = sum(entry.size_bytes for entry in entries)
    line = f"{verb} {len(entries):,} file{'s' * (len(entries) != 1)}, {format_bytes(size_bytes)}"
    result = {"files": len(entries), "size_bytes": size_bytes}
    if uploads:
        line += f", and {uploads:,} unfinished upload{'s' * (uploads != 1)}"
        result["uploads"] = uploads
    print_result(result, json, line)
