"""Which parity suits a machine's disks, and which they already hold."""

from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path

from datanode.format.local import LocalFilesystem
from datanode.format.rows import OWN_FILE, segment_number
from datanode.machine.settings import describe_disk
from datanode.store.folder import VolumeFolder
from datanode.store.salvage import FoundCopy, open_folders, stripe_of
from tiger.blockdevices import backing
from tiger.site.spec import Lanes
from tiger.wire.stripes import PARITY, Stripe

_DATA_LANES = range(2, 9)
_DOUBLE_FROM_LANES = 6
"""With this many disks in a stripe, a second loss during a rebuild is worth a lane."""
_FILLED_SHARE_MIN = 0.9
_GAIN_MIN = 1.2
_NEWEST_SEGMENTS = 2


def disk_sizes(paths: Sequence[Path]) -> list[int]:
    """The bytes of each separate disk under these folders."""
    disks: list[list[Path]] = []
    for path in paths:
        found = backing(path)
        shared = [disk for disk in disks if any(found.shares_disk(backing(one)) for one in disk)]
        disks = [disk for disk in disks if disk not in shared]
        disks.append([path, *(one for disk in shared for one in disk)])
    return [sum(describe_disk(one, paths)[1]["capacity_bytes"] for one in disk) for disk in disks]


def choose_parity(sizes: Sequence[int], copies: int) -> Lanes | None:
    """The widest that fills the disks, holds more than copies do, and survives as many losses."""
    for width in range(len(sizes), copies, -1):
        parity = max(copies - 1, 1 + (width >= _DOUBLE_FROM_LANES))
        lanes, lane_bytes = Lanes(width - parity, parity), _lane_bytes(sizes, width)
        fills = width * lane_bytes >= _FILLED_SHARE_MIN * sum(sizes)
        gains = lanes.data * lane_bytes >= _GAIN_MIN * _lane_bytes(sizes, copies)
        if lanes.data in _DATA_LANES and fills and gains:
            return lanes
    return None


def _lane_bytes(sizes: Sequence[int], width: int) -> float:
    """How far stripes can grow. A disk holds one lane of each, so a huge one is not filled."""
    falling = sorted(sizes, reverse=True)
    return min(sum(falling[large:]) / (width - large) for large in range(width))


def explain_choice(lanes: Lanes | None, disks: int, copies: int) -> str:
    if lanes is None:
        return (
            f"files keep their copies, since parity needs {max(copies, 2) + 1} or more separate "
            f"disks of like size; there {'is 1' if disks == 1 else f'are {disks}'}"
        )
    return (
        f"chose parity {lanes} for {disks} separate disks: once coded, a file "
        f"survives the loss of any {lanes.parity} and takes {lanes.total / lanes.data:.3g} times "
        f"its size, not {copies}. To change that, give --set service.parity=K+M or none"
    )


def stored_parity(paths: Sequence[Path]) -> Lanes | None:
    """That of the newest stripe on these volumes."""
    found = [next(_stripes(folder), None) for folder in open_folders(LocalFilesystem(), paths)]
    newest = max(filter(None, found), key=lambda stripe: stripe.id, default=None)
    return Lanes(len(newest.lanes), len(newest.parity)) if newest else None


def _stripes(folder: VolumeFolder) -> Iterator[Stripe]:
    """Newest first, but for the tiny ones in segments, of which only the last few are read."""
    names = [name for name in folder.names() if segment_number(name) is not None]
    names.sort(key=lambda name: (len(name), name), reverse=True)
    segments = [name for name in names if segment_number(name) != OWN_FILE]
    own_files = [name for name in names if segment_number(name) == OWN_FILE]
    for name in own_files + segments[:_NEWEST_SEGMENTS]:
        with suppress(OSError), closing(folder.open(name)) as file:
            for row, label in reversed(folder.replay(name, file.read).live):
                if label == PARITY and (stripe := stripe_of(FoundCopy(folder, row, label))):
                    yield stripe
