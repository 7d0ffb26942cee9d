"""`tiger put`, `get`, `ls` and `rm`."""

import asyncio
import shutil
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryFile
from typing import Annotated, Any, TypeVar

import typer

from tiger.cli.options import BypassFlag, ClusterOption, JsonFlag, VersionOption, time_option
from tiger.cli.output import print_result, printable, progress
from tiger.client import multipart
from tiger.client.asynchronous import AsyncClient
from tiger.client.link import checked
from tiger.client.multipart import UploadKey
from tiger.client.paths import local_path
from tiger.commands import listing
from tiger.errors import InputError, LockedError, NotFoundError
from tiger.progress import Progress
from tiger.units import format_bytes
from tiger.wire.blocks import BLOCK_BYTES
from tiger.wire.limits import HIDDEN, check_name
from tiger.wire.messages import Entry
from tiger.wire.versions import Version, address, split

T = TypeVar("T")

Name = Annotated[str, typer.Argument(metavar="NAME", help="A file, or with -r a folder of names.")]
Local = Annotated[Path, typer.Argument(metavar="LOCAL", help="A local path; - is a pipe.")]
Recursive = Annotated[bool, typer.Option("--recursive", "-r", help="A whole tree.")]
Uploads = Annotated[
    bool, typer.Option("--uploads", help="Unfinished S3 multipart uploads, in place of files.")
]
At = Annotated[
    float | None, time_option("--at", help="As it was then: '2027-01-31 18:00' (UTC), or 6h ago.")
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
    version: VersionOption = None,
    at: At = None,
    cluster: ClusterOption = None,
    json: JsonFlag = False,
) -> None:
    """Fetch a file or a tree. Each local file changes only once all its bytes are checked.

    Example: tiger get -r backup/photos restored
    """

    async def one(client: AsyncClient) -> str:
        if at is None:
            return address(name, version) if version else name
        await _check_versioned(client, name)
        async for found in client.as_of(name, at):
            if found.entry.name == name:
                return found.address
            break
        raise NotFoundError(f"no version of {name!r} from that time is kept")

    async def tree(client: AsyncClient) -> list[Entry]:
        found = await _in_folder(client, name, at) or [await client.stat(await one(client))]
        # An empty file whose name ends in / only marks a folder, as S3 tools write them.
        entries = [entry for entry in found if entry.size_bytes or not _own(entry).endswith("/")]
        paths = {_own(e): local_path(local, _own(e).removeprefix(_folder(name))) for e in entries}
        folders = {path.parent for path in paths.values()}
        above = folders.union(*(folder.parents for folder in folders))
        if both := [file for file, path in paths.items() if path in above]:
            raise InputError(f"{both[0]!r} names both a file and a folder; fetch them one by one")
        for folder in folders:
            folder.mkdir(parents=True, exist_ok=True)
        sizes = [entry.size_bytes for entry in entries]
        return await _each(
            "Fetching", entries, sizes, lambda e: client.download(e.name, paths[_own(e)])
        )

    async def run() -> list[Entry]:
        async with AsyncClient(cluster) as client:
            if recursive:
                return await tree(client)
            path = local_path(local, name.rpartition("/")[2]) if local.is_dir() else local
            return await _each(
                "Fetching",
                [await one(client)],
                [1],
                lambda file: client.download(file, path.resolve()),
            )

    async def to_pipe() -> None:
        async with AsyncClient(cluster) as client:
            with sys.stdout.buffer if str(local) == "-" else local.open("wb") as pipe:
                async for block in client.stream(await one(client)):
                    await asyncio.to_thread(pipe.write, block)  # the loop must renew the pin

    if str(local) == "-" and (recursive or json):
        raise InputError("- gives standard output to one file's bytes, so it takes no -r or --json")
    if version and (recursive or at is not None):
        raise InputError("--version is of one file, so it takes no -r or --at")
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
    versions: Annotated[
        bool, typer.Option("--versions", help="Every version and delete marker, with its lock.")
    ] = False,
    at: At = None,
    cluster: ClusterOption = None,
    json: JsonFlag = False,
) -> None:
    """List files. It wakes no disk.

    Example: tiger ls -l backup/
    """

    async def run() -> None:
        async with AsyncClient(cluster) as client:
            if versions:
                return await listing.show_versions(client.versions(prefix), json)
            entries = _uploads(client, prefix) if uploads else client.ls(prefix)
            if at is not None:
                await _check_versioned(client, prefix)
                entries = (found.entry async for found in client.as_of(prefix, at))
            return await listing.show_files(entries, long, json)

    if uploads + versions + (at is not None) > 1:
        raise InputError("give only one of --uploads, --versions and --at")
    asyncio.run(run())


def rm(
    names: Annotated[list[str], typer.Argument(metavar="NAME")],
    recursive: Recursive = False,
    uploads: Uploads = False,
    version: VersionOption = None,
    versions: Annotated[
        bool, typer.Option("--versions", help="Destroy every version and delete marker.")
    ] = False,
    bypass_governance: BypassFlag = False,
    cluster: ClusterOption = None,
    json: JsonFlag = False,
) -> None:
    """Delete files, or with -r a folder's files and unfinished uploads. It wakes no disk.

    Under versioning a file only gets a delete marker. Removing that by its id brings it back.

    Example: tiger rm -r backup/photos
    """

    async def find(client: AsyncClient, name: str) -> tuple[list[Entry], list[UploadKey]]:
        if not name.strip("/") and recursive:
            raise InputError("rm -r needs a folder's name; it does not empty the cluster")
        keys = []
        if recursive or uploads:
            prefix = _folder(name) if recursive else name + HIDDEN
            keys = [key async for key, _ in multipart.unfinished(client, prefix)]
        files = await _in_folder(client, name) if recursive and not (uploads or versions) else []
        if versions:
            files = await _every_version(client, name, recursive)
        if uploads and not keys:
            raise NotFoundError(f"{name!r} has no unfinished upload")
        one = address(name, version) if version else name
        return files if files or keys else [await client.stat(one)], keys

    async def run() -> tuple[list[Entry], int]:
        async with AsyncClient(cluster) as client:
            found = [await find(client, name) for name in names]
            entries = [file for files, _ in found for file in files]
            outcomes = await client.delete_each(entries, bypass_governance=bypass_governance)
            if (kept := sum(isinstance(one, LockedError) for one in outcomes)) and len(entries) > 1:
                print(f"tiger: kept {kept:,} locked versions of {len(entries):,}", file=sys.stderr)
            checked(outcomes)
            for key in (keys := [key for _, some in found for key in some]):
                await multipart.remove(client, key)
            return entries, len(keys)

    if version and (recursive or uploads or versions or len(names) > 1):
        raise InputError("--version takes one NAME, and no -r, --uploads or --versions")
    if uploads and versions:
        raise InputError("give --uploads or --versions, not both")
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


def _own(entry: Entry) -> str:
    return split(entry.name)[0]


def _addressed(version: Version) -> Entry:
    return version.entry._replace(name=version.address)


async def _check_versioned(client: AsyncClient, name: str) -> None:
    """Or what is left of a folder might be taken for all that it held."""
    if (await client.bucket(bucket := name.partition("/")[0])).versioning == "off":
        raise InputError(f"--at needs a bucket with versioning, and {bucket!r} has none")


async def _every_version(client: AsyncClient, name: str, recursive: bool) -> list[Entry]:
    """Oldest first, so that none becomes current on the way."""
    prefix = _folder(name) if recursive else name
    found = [one async for one in client.versions(prefix) if recursive or one.entry.name == name]
    if recursive and not found:
        return await _every_version(client, name, recursive=False)
    return [_addressed(one) for one in reversed(found)]


async def _in_folder(client: AsyncClient, name: str, at_s: float | None = None) -> list[Entry]:
    if at_s is not None:
        await _check_versioned(client, name)
        return [_addressed(one) async for one in client.as_of(_folder(name), at_s)]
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
