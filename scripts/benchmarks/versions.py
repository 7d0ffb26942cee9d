"""Listing pages with and without 1,000 old versions of each of 1,000 files; and versioned writes.

Two clusters run side by side, and take turns. The million old versions are written straight into
one catalogue, as rows with no parts, since a listing reads no part.
"""

import random
import statistics
import tempfile
import time
from contextlib import closing
from itertools import count
from pathlib import Path

from _measure import table, timed

from master.catalogue import engine
from master.catalogue.edit import Edit
from master.catalogue.records import File
from master.catalogue.view import View
from tiger import LocalCluster
from tiger.wire.versions import RANK, address, rank_of

NAMES = [f"b/{number:04}" for number in range(1000)]
OLD_VERSIONS = 1000


def cluster_in(folder: Path) -> LocalCluster:
    return LocalCluster("small", folder, backend="real", processes=1, roles=("master", "datanode"))


def add_old_versions(catalogue: Path) -> None:
    with engine.connect(str(catalogue)).begin() as connection:
        for name in NAMES:
            edit = Edit(view := View(connection), view.settings(), count().__next__)
            for stamp in range(1, OLD_VERSIONS + 1):
                entry = address(name, rank := rank_of(stamp)), stamp, 0, "0" * 32, time.time()
                edit.put_file(File(*entry, {RANK: rank}, stamp, [], stamp))
            edit.flush()


def rows(folder: Path):
    for side in ("none", "many"):
        with cluster_in(folder / side) as cluster, cluster.client() as client:
            client.configure("b", versioning="enabled")
            client.put_many(dict.fromkeys(NAMES, b"x"))
    add_old_versions(folder / "many/master/catalogue.db")
    with (
        cluster_in(folder / "none") as first,
        cluster_in(folder / "many") as second,
        closing(first.client()) as none,
        closing(second.client()) as many,
    ):
        assert len({version.entry.name for version in many.version_page().versions}) == 1
        pages = {
            "1,000 files": lambda client: client.page("b/").entries,
            "1,000 files, with a delimiter": lambda client: (
                client.page("b/", delimiter="/").entries
            ),
            "1,000 versions": lambda client: (
                client.version_page(after=(random.choice(NAMES) * (client is many), "")).versions
            ),
        }
        for title, page in pages.items():
            turns_s = [[timed(page, client)[0] for client in (none, many)] for _ in range(101)]
            none_s, many_s = map(statistics.median, zip(*turns_s, strict=True))
            yield (
                title,
                f"{1000 * none_s:.1f} ms",
                f"{1000 * many_s:.1f} ms",
                f"{many_s / none_s:.2f}",
            )
        for _ in range(2):  # the second round overwrites
            plain_s, versioned_s = (
                timed(none.put_many, {f"{bucket}/new{n}": b"x" for n in range(5000)})[0]
                for bucket in ("plain", "b")
            )
        print(f"\nOverwrites a second: {5000 / plain_s:.0f}, or {5000 / versioned_s:.0f} versioned")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        table(["A page of", "No old versions", "A million", "Ratio"], rows(Path(scratch)))
