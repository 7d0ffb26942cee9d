"""A filesystem in memory that forgets what was not synced, and fails or fills on request.

    disk = Disk(seed)
    filesystem = disk.mount()   # give this to a server
    disk.crash()                # a power cut: that mount is dead, and unsynced changes may be lost
    disk.kill()                 # only the process dies: the mount is dead, and nothing is lost

Folders are durable at once. File contents need `sync`, and names need `sync_folder`.
"""

import errno
import os
import random
from collections import defaultdict
from pathlib import Path

from datanode.format.filesystem import Space


def fault(code, path=None):
    return OSError(code, os.strerror(code), path and str(path))


class Inode:
    def __init__(self, data=b""):
        self.data, self.synced, self.holes = bytearray(data), data, {}


class Disk:
    def __init__(self, seed=0, capacity_bytes=2**40):
        self.capacity_bytes = capacity_bytes
        """For each folder, as if each were a mount point."""
        self.folders = {}
        self.on_root = set()
        """Folders that are no mount points after all, and share the root's capacity."""
        self.hook = lambda call, path: None
        """Runs before every call. It may raise, crash the disk or keep a log."""
        self._synced_folders = defaultdict(dict)
        self._random = random.Random(seed)
        self.epoch = 0

    def mount(self):
        return Filesystem(self)

    def kill(self):
        self.epoch += 1

    def crash(self, keep_share=0.5):
        """Each unsynced name survives by chance, and each unsynced end of a file torn or not."""
        self.kill()
        for folder, names in self.folders.items():
            synced = self._synced_folders[folder]
            for name in sorted(names | synced):
                if self._random.random() >= keep_share:
                    names.pop(name, None)
                    if name in synced:
                        names[name] = synced[name]
            for inode in names.values():
                self._forget(inode, keep_share)
            self.sync_folder(folder)

    def sync_folder(self, folder):
        self._synced_folders[folder] = dict(self.folders[folder])

    def move_folder(self, old, new):
        """Unplug a disk and put it elsewhere. An empty mount point stays behind."""
        self.folders[new], self.folders[old] = self.folders[old], {}
        self.sync_folder(old)
        self.sync_folder(new)

    def copy(self, volumes_only=False):
        """The files as they are now, for `restore`."""
        return {
            folder: {name: bytes(inode.data) for name, inode in names.items()}
            for folder, names in self.folders.items()
            if "volumes" in folder.parts or not volumes_only
        }

    def restore(self, copied):
        for folder, files in copied.items():
            self.folders[folder] = {name: Inode(data) for name, data in files.items()}
            self.sync_folder(folder)

    def flip(self, path, offset):
        inode = self.folders[path.parent][path.name]
        inode.data[offset] ^= 1
        inode.synced = bytes(inode.data)

    def used_bytes(self, folder):
        sharing = self.on_root & self.folders.keys() if folder in self.on_root else [folder]
        inodes = [inode for one in sharing for inode in self.folders[one].values()]
        return sum(len(inode.data) - sum(inode.holes.values()) for inode in inodes)

    def _forget(self, inode, keep_share):
        data, start = inode.data, len(inode.synced)
        if self._random.random() >= keep_share or not data.startswith(inode.synced):
            data[:] = inode.synced
        elif len(data) > start and self._random.random() < 0.7:
            cut, resumes = sorted(self._random.randint(start, len(data)) for _ in range(2))
            data[cut:resumes] = bytes(resumes - cut)
            del data[self._random.choice([cut, resumes, len(data)]) :]
        inode.synced = bytes(data)


class Filesystem:
    def __init__(self, disk):
        self.disk, self._epoch = disk, disk.epoch

    def enter(self, call, path):
        if self._epoch == self.disk.epoch:
            self.disk.hook(call, path)
        if self._epoch != self.disk.epoch:
            raise fault(errno.ENODEV, path)

    def _folder(self, call, path, folder=None):
        self.enter(call, path)
        if (folder or path) not in self.disk.folders:
            raise fault(errno.ENOENT, path)
        return self.disk.folders[folder or path]

    def open(self, path, mode="read", bulk=False):
        names = self._folder("open", path, path.parent)
        if mode == "create":
            names.setdefault(path.name, Inode()).data.clear()
        if path.name not in names:
            raise fault(errno.ENOENT, path)
        return File(self, path, names[path.name])

    def names(self, folder):
        depth = len(folder.parts)
        below = (one.parts for one in self.disk.folders if one.parts[:depth] == folder.parts)
        if inner := {parts[depth] for parts in below if len(parts) > depth}:
            self.enter("names", folder)
            return sorted(inner)
        return list(self._folder("names", folder))

    def size_bytes(self, path):
        names = self._folder("size", path, path.parent)
        if path.name not in names:
            raise fault(errno.ENOENT, path)
        return len(names[path.name].data)

    def device(self, path):
        self.enter("device", path)
        if not any(one.is_relative_to(path) for one in self.disk.folders):
            raise fault(errno.ENOENT, path)
        return 0 if path in self.disk.on_root or path == Path("/") else hash(path)

    def stamp(self, folder):
        return dict(self._folder("stamp", folder))

    def make_folder(self, folder: Path):
        self.enter("make_folder", folder)
        self.disk.folders.setdefault(folder, {})

    def sync_folder(self, folder):
        self._folder("sync_folder", folder)
        self.disk.sync_folder(folder)

    def link(self, path, target):
        self.disk.folders[path] = self._folder("link", target)
        self.disk.sync_folder(path)

    def sync_all(self, path):
        self.enter("sync_all", path)

    def rename(self, old, new):
        names = self._folder("rename", new, old.parent)
        if old.name not in names:
            raise fault(errno.ENOENT, old)
        names[new.name] = names.pop(old.name)

    def remove(self, path):
        self.enter("remove", path)
        self.disk.folders.get(path.parent, {}).pop(path.name, None)

    def space(self, folder):
        self._folder("space", folder)
        total_bytes = self.disk.capacity_bytes
        return Space(total_bytes, max(total_bytes - self.disk.used_bytes(folder), 0))


class File:
    def __init__(self, filesystem, path, inode):
        self._filesystem, self._path, self._inode = filesystem, path, inode

    def _data(self, call):
        self._filesystem.enter(call, self._path)
        return self._inode.data

    def size_bytes(self):
        return len(self._data("size"))

    def read(self, offset, size_bytes):
        return bytes(self._data("read")[offset : offset + size_bytes])

    stage = read

    def read_cached(self, offset, size_bytes):
        try:
            data = self.read(offset, size_bytes)
        except OSError:
            return None
        return data if len(data) == size_bytes else None

    def write(self, offset, pieces):
        data, more, disk = self._data("write"), b"".join(pieces), self._filesystem.disk
        room_bytes = max(disk.capacity_bytes - disk.used_bytes(self._path.parent), 0)
        data.extend(bytes(max(offset - len(data), 0)))
        data[offset : offset + len(more)] = more[:room_bytes]
        if len(more) > room_bytes:
            raise fault(errno.ENOSPC)

    def truncate(self, size_bytes):
        del self._data("truncate")[size_bytes:]

    def release(self, offset, size_bytes):
        data = self._data("release")
        self._inode.holes[offset] = size_bytes = len(data[offset : offset + size_bytes])
        data[offset : offset + size_bytes] = bytes(size_bytes)

    def sync(self):
        self._inode.synced = bytes(self._data("sync"))

    def close(self):
        pass
