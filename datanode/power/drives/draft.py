"""`[[power.volumes]]` entries for what a datanode would find by itself."""

import re
from pathlib import Path

from datanode.power.drives.locate import DiskLocator
from tiger.blockdevices import BlockDevices
from tiger.errors import InputError
from tiger.tables.toml import toml_value


def draft(cluster_dir: Path, host: str, root: Path) -> str:
    node_dir, folders = _volumes(cluster_dir, root)
    locator = DiskLocator(node_dir / "state", root)
    for volume, folder in folders.items():  # first, so that each is known to the others
        locator.locate(volume, folder, None)
    entries = []
    for volume, folder in folders.items():
        disks = locator.locate(volume, folder, None)
        kinds = set(disks.types.values())
        if why_awake := disks.why_awake or (len(kinds) > 1 and "an entry has only one type"):
            entries.append(f"# Volume {volume} is left out: {toml_value(why_awake)[1:-1]}.\n")
        else:
            entries.append(
                f"[[power.volumes]]\nhost = {toml_value(host)}\nvolume = {volume}\n"
                f'devices = {toml_value(list(disks.types))}\ntype = "{kinds.pop()}"\n'
            )
    return "\n" + "\n".join(entries)


def _volumes(cluster_dir: Path, root: Path) -> tuple[Path, dict[int, Path]]:
    """A node's folder and its volumes: those in `cluster_dir`, or else any that are mounted."""
    inside = root / cluster_dir.absolute().relative_to("/")
    listed = [*inside.glob("nodes/*/volumes/*"), *inside.glob("volumes/*")]
    folders = ["/" / folder.relative_to(root) for folder in listed if folder.name.isdecimal()]
    if not folders:
        places = (mount.place for mount in BlockDevices(root).mounts)
        folders = [Path(at) for at in places if re.search(r"/nodes/\d+/volumes/\d+$", at)]
    nodes = sorted({folder.parent.parent for folder in folders})
    if not nodes:
        raise InputError(f"there is no {cluster_dir}/nodes/N/volumes/I: give the datanode's --dir")
    if len(nodes) > 1:
        raise InputError(f"there are several nodes: give one as --dir, such as {nodes[0]}")
    return nodes[0], dict(sorted((int(folder.name), folder) for folder in folders))
