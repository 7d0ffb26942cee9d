"""TIGER as an fsspec filesystem, so that `pandas.read_csv("tiger://logs/day.csv")` works."""

import errno
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import compress
from pathlib import Path
from typing import IO, Any

from fsspec import AbstractFileSystem
from fsspec.spec import AbstractBufferedFile

from tiger.client.blocking import Client
from tiger.client.link import batches
from tiger.client.renewal import Hold
from tiger.errors import ConflictError, DeniedError, FullError, NotFoundError, TigerError
from tiger.wire.messages import Entry
from tiger.wire.versions import address

_ERRNO = {NotFoundError: errno.ENOENT, DeniedError: errno.EACCES, FullError: errno.ENOSPC}


@contextmanager
def _as_os_errors(path: str, conflict: int = errno.ESTALE) -> Iterator[None]:
    """fsspec and its callers expect the built-in kinds, such as `FileNotFoundError`."""
    try:
        yield
    except TigerError as error:
        code = (_ERRNO | {ConflictError: conflict}).get(type(error), errno.EIO)
        raise OSError(code, str(error), path) from error


class TigerFileSystem(AbstractFileSystem):  # type: ignore[misc]
    """`tiger://NAME` is the file NAME. A folder exists while a file lies under it.

    `open` and `cat_file` take a `version_id`.

    `cluster` is the folder with `cluster.json`; the default is `TIGER_CLUSTER`.
    """

    protocol = "tiger"
    cachable = False

    def __init__(self, cluster: str | Path | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.client = Client(cluster)
        weakref.finalize(self, self.client.close)

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        stripped = super()._strip_protocol(path)
        return stripped.lstrip("/") if isinstance(stripped, str) else stripped

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        path = self._strip_protocol(path)
        with _as_os_errors(path):
            try:
                return _file(self.client.stat(path)) if path else _folder(path)
            except NotFoundError:
                if self.client.page(f"{path}/", limit=1).entries:
                    return _folder(path)
                raise

    def ls(self, path: str, detail: bool = True, **_: Any) -> list[Any]:
        path = self._strip_protocol(path)
        found, prefix = [], path and f"{path}/"
        after: str | None = prefix
        with _as_os_errors(path):
            while after is not None:
                entries, folders, after = self.client.page(prefix, after=after, delimiter="/")
                found += [*map(_file, entries), *(_folder(name[:-1]) for name in folders)]
        if not found and (itself := self.info(path))["type"] == "file":
            found = [itself]
        return found if detail else [item["name"] for item in found]

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(self.info(path).get("mtime", 0), UTC)

    def cat_file(
        self,
        path: str,
        start: int | None = None,
        end: int | None = None,
        version_id: str | None = None,
        **_: Any,
    ) -> bytes:
        with _as_os_errors(path):
            located = self.client.locate(_at(self._strip_protocol(path), version_id))
            wanted = range(located.entry.size_bytes)[start:end]
            return self.client.get(located, wanted.start, len(wanted))

    def pipe_file(self, path: str, value: bytes | Path, mode: str = "overwrite", **_: Any) -> None:
        content = value if isinstance(value, Path) else bytes(value)
        with _as_os_errors(path, conflict=errno.EEXIST):
            if_version = 0 if mode == "create" else None
            self.client.put(self._strip_protocol(path), content, if_version=if_version)

    def put_file(self, lpath: str, rpath: str, mode: str = "overwrite", **_: Any) -> None:
        if not Path(lpath).is_dir():
            self.pipe_file(rpath, Path(lpath), mode)

    def cp_file(self, path1: str, path2: str, **_: Any) -> None:
        if self.info(path1)["type"] == "file":
            with _as_os_errors(path1):
                self.client.copy(self._strip_protocol(path1), self._strip_protocol(path2))

    def rm_file(self, path: str) -> None:
        with _as_os_errors(path):
            self.client.delete(self._strip_protocol(path))

    def rm(self, path: Any, recursive: bool = False, maxdepth: int | None = None) -> None:
        names = self.expand_path(path, recursive=recursive, maxdepth=maxdepth)
        if not recursive and len(names) == 1:
            return self.rm_file(names[0])
        with _as_os_errors(str(path)):
            names = list(filter(None, names + [f"{name}/" for name in names if recursive]))
            for batch in batches(names):  # a folder's name must not get a delete marker
                _, exist = self.client.call("begin", names=batch)
                self.client.delete_many(compress(batch, exist))
        return None

    def _open(self, path: str, mode: str = "rb", **options: Any) -> "TigerFile":
        return TigerFile(self, path, mode, **options)


class TigerFile(AbstractBufferedFile):  # type: ignore[misc]
    """Reads one version throughout. Writes go to a temporary file, which is stored on closing."""

    _pin: Hold | None = None

    def __init__(
        self,
        fs: TigerFileSystem,
        path: str,
        mode: str,
        version_id: str | None = None,
        **options: Any,
    ) -> None:
        self._spool: IO[bytes]
        if mode == "rb":
            with _as_os_errors(path):
                self._located = fs.client.locate(_at(path, version_id))
            self._pin = fs.client.pin(self._located)
            self.details = _file(self._located.entry._replace(name=path))
        elif mode not in ("wb", "xb"):
            raise NotImplementedError("a file is written whole, with the mode w or x")
        super().__init__(fs, path, mode, **options)

    def __exit__(self, kind: type | None, *_: object) -> None:
        """A block that fails must not replace a whole file with part of one."""
        if kind and self.writable():
            self.discard()
            self.closed = True
        self.close()

    def close(self) -> None:
        if self._pin:
            self._pin.release()
        super().close()

    def commit(self) -> None:
        with self._spool:
            self._spool.flush()
            mode = "create" if self.mode == "xb" else "overwrite"
            self.fs.pipe_file(self.path, Path(self._spool.name), mode)

    def discard(self) -> None:
        if self.offset is not None:
            self._spool.close()

    def _fetch_range(self, start: int, end: int) -> bytes:
        with _as_os_errors(self.path):
            data: bytes = self.fs.client.get(self._located, start, max(end - start, 0))
        return data

    def _initiate_upload(self) -> None:
        self._spool = tempfile.NamedTemporaryFile(prefix="tiger-")  # noqa: SIM115

    def _upload_chunk(self, final: bool = False) -> None:
        self._spool.write(self.buffer.getvalue())
        if final and self.autocommit:
            self.commit()


def _at(name: str, version_id: str | None) -> str:
    return address(name, version_id) if version_id else name


def _file(entry: Entry) -> dict[str, Any]:
    name, version, size_bytes, etag, modified_s, metadata = entry
    facts = {"version": version, "etag": etag, "mtime": modified_s, "metadata": metadata}
    return {"name": name, "size": size_bytes, "type": "file", **facts}


def _folder(name: str) -> dict[str, Any]:
    return {"name": name, "size": 0, "type": "directory"}
