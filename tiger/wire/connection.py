"""`cluster.json`: how to reach a cluster. Servers read it for the masters and the certificate."""

import os
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Self

from tiger.errors import InputError
from tiger.wire.auth import Credential
from tiger.wire.documents import read_document, write_document

_KEYS = {
    "master_url": str,
    "access_key": str,
    "secret_key": str,
    "standby_urls": list[str],
    "s3_url": str | None,
    "ca_file": str | None,
    "processes": list[dict[str, Any]],
}


def named_folder(given: str | Path | None) -> Path:
    if not (folder := given or os.environ.get("TIGER_CLUSTER")):
        raise InputError("no cluster is named: give --cluster DIR, or set TIGER_CLUSTER")
    return Path(folder)


@dataclass(frozen=True)
class Connection:
    FILE: ClassVar[str] = "cluster.json"
    KEPT_FILE: ClassVar[str] = "connection.json"
    """Stands in for it while a local cluster is not ready."""

    master_url: str
    access_key: str = ""
    secret_key: str = field(default="", repr=False)
    standby_urls: list[str] = field(default_factory=list)
    s3_url: str | None = None
    ca_file: str | None = None
    """The authority that signed the servers' certificates; relative to the folder."""
    processes: list[dict[str, Any]] = field(default_factory=list)

    @classmethod
    def find(cls, folder: str | Path | None = None) -> Self:
        """Read the given folder's file, or that of `TIGER_CLUSTER`."""
        found = cls.load(folder := named_folder(folder))
        return replace(found, ca_file=found.ca_file and str(Path(folder, found.ca_file)))

    @classmethod
    def load(cls, folder: Path) -> Self:
        for name in (cls.FILE, cls.KEPT_FILE):
            with suppress(FileNotFoundError):
                keys = read_document(folder / name, _KEYS, required={"master_url"})
                break
        else:
            raise InputError(f"{folder / cls.FILE} does not exist; `tiger cluster` makes it")
        return cls(
            master_url=keys["master_url"],
            access_key=keys.get("access_key", ""),
            secret_key=keys.get("secret_key", ""),
            standby_urls=keys.get("standby_urls", []),
            s3_url=keys.get("s3_url"),
            ca_file=keys.get("ca_file"),
            processes=keys.get("processes", []),
        )

    def save(self, folder: Path, name: str = FILE) -> None:
        keys = {
            "master_url": self.master_url,
            "access_key": self.access_key,
            "secret_key": self.secret_key,
            "standby_urls": self.standby_urls,
            "s3_url": self.s3_url,
            "ca_file": self.ca_file,
            "processes": self.processes,
        }
        write_document(folder / name, keys)

    @property
    def master_urls(self) -> list[str]:
        return [self.master_url, *self.standby_urls]

    @property
    def credential(self) -> Credential:
        return Credential(self.access_key, self.secret_key)
