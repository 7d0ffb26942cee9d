"""After a cold read, starts the volumes of the files that come next in its folder."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator

from master.catalogue.store import Catalogue
from master.catalogue.view import PAST_EVERY_NAME, View
from master.membership.authority import Authority
from master.membership.members import Members
from monitor.control import reads
from tiger import disk

_FOLDERS_MAX = 16
"""In one tick, so that a flood of cold reads does not keep the master from its work."""


async def wake_folders(
    catalogue: Catalogue, authority: Authority, members: Members, names: list[str]
) -> None:
    """It only saves time, so a node that does not answer is left alone."""
    last = {name.rpartition("/")[0]: name for name in names if "/" in name}
    places = defaultdict(set)
    with catalogue.reading() as view:
        for name in list(last.values())[:_FOLDERS_MAX]:
            for place in _worth_waking(view, members, name):
                places[members.url(place)].add(place)
    calls = [
        authority.transport.call(url, "prefetch", {"places": sorted(some)})
        for url, some in places.items()
    ]
    await asyncio.gather(*calls, return_exceptions=True)


def _worth_waking(view: View, members: Members, name: str) -> Iterator[int]:
    folder, site, ahead_s = name.rpartition("/")[0] + "/", members.site, 0.0
    end = folder.encode() + PAST_EVERY_NAME
    files = view.files_between(name.encode(), end, reads.FILES_AHEAD + 1)
    ids = [blob for file in files if "/" not in file.name[len(folder) :] for blob in file.blobs]
    blobs = view.blobs(ids := ids[: reads.FILES_AHEAD + 1])
    for blob in filter(None, map(blobs.get, ids)):
        if not (places := [place for place in blob.stored_places if place in members.standing]):
            continue
        left = members.reports[places[0]].starts_left
        asleep = all(members.standing[place] == reads.ASLEEP for place in places)
        if asleep and ahead_s and reads.worth_waking(ahead_s, site.spec.power.idle_timeout_s, left):
            yield places[0]
        spec = site.volumes.spec(members.volume_at[places[0]])
        ahead_s += disk.service_s(spec, blob.model_bytes, False)
