"""Fake disks under the real smartctl, hdparm and sg_start. A fake disk is a plain file."""

import os
import shutil
import socket
import struct
import subprocess
import sys
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from datanode.power.drives import read_block
from tests.hardware.firmware import Firmware
from tests.support import program

REFUSED = Path(__file__).with_name("refused")

_ONLY_ON_FAKES = """for last; do :; done
case $last in --version | *.disk) ;; *) exit 127 ;; esac
[ -f "$last" ] || [ ! -e "$last" ] || exit 127
exec {real} "$@"
"""


class Touch(NamedTuple):
    time_s: float
    disk: str
    power: str
    """The state in which the command found the disk."""
    command: str


class FakeDisk:
    def __init__(self, shelf, path, type, quirks, spin_up_s):
        self.shelf, self.name, self.path = shelf, path.stem, str(path)
        self.firmware = Firmware(self.name, type, quirks, spin_up_s, self.log)

    def __getitem__(self, key):
        return getattr(self.firmware, key)

    def set(self, **state):
        with self.shelf.lock:
            for key, value in state.items():
                setattr(self.firmware, key, value)

    def unplug(self):
        Path(self.path).unlink()

    def log(self, command):
        self.shelf.log.append(Touch(time.time(), self.name, self["power"], command))

    def read_from_outside(self):
        """As another program would, with no start command. True if the read succeeds."""
        return not subprocess.run([sys.executable, read_block.__file__, self.path]).returncode

    def touches(self):
        return [touch for touch in self.shelf.touches() if touch.disk == self.name]

    def commands(self):
        return [touch.command for touch in self.touches()]


class Shelf:
    """Programs that start while it is open send their commands here, through preload.c."""

    def __init__(self, folder, library, monkeypatch):
        self.folder, self.disks, self.log, self.lock = folder, [], [], threading.Lock()
        self._callers = set()
        (folder / "bin").mkdir(parents=True)
        elsewhere = [at for at in os.get_exec_path() if at != str(REFUSED)] + ["/usr/sbin"]
        for tool in ("smartctl", "hdparm", "sg_start"):
            real = shutil.which(tool, path=os.pathsep.join(elsewhere))
            self.install(tool, _ONLY_ON_FAKES.format(real=program(real or f"/usr/sbin/{tool}")))
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._listener.bind(f"\0{(name := uuid.uuid4().hex)}")
        self._listener.listen(128)
        threading.Thread(target=self._accept, daemon=True).start()
        monkeypatch.setenv("FAKE_DISKS", name)
        monkeypatch.setenv("LD_PRELOAD", str(library))
        monkeypatch.setenv("PATH", f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}")

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def install(self, tool, script):
        path = self.folder / "bin" / tool
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)

    def add(self, *quirks, type="sat", spin_up_s=0.0, path=None):
        if path is None:
            path = self.folder / f"d{len(self.disks)}.disk"
            path.write_bytes(bytes(16384))
        self.disks.append(FakeDisk(self, path, type, quirks, spin_up_s))
        return self.disks[-1]

    def touches(self):
        return list(self.log)

    def forget(self):
        self.log.clear()

    def most_starting_at_once(self):
        spin_up_s = {disk.name: disk["spin_up_s"] for disk in self.disks}
        starts = [(t.time_s, spin_up_s[t.disk]) for t in self.touches() if t.command == "spin up"]
        return max(sum(at <= now < at + length for at, length in starts) for now, _ in starts)

    def _accept(self):
        with suppress(OSError):
            while True:
                channel, _ = self._listener.accept()
                threading.Thread(target=self._answer, args=[channel], daemon=True).start()

    def _answer(self, channel):
        with channel, suppress(OSError, struct.error):  # the caller may be killed
            pid, command, path = struct.unpack("i16s1024s", channel.recv(2048))
            (disk,) = (one for one in self.disks if one.path == path.rstrip(b"\0").decode())
            with self.lock:
                self._note_caller(disk, pid, command)
                if "dead" in disk["quirks"]:
                    return
                sense, data = disk.firmware.answer(command)
            if command[0] == 0x28 and not sense:
                time.sleep(max(disk["ready_s"] - time.time(), 0))
            channel.send(struct.pack("B31s", len(sense), sense) + data)

    def _note_caller(self, disk, pid, command):
        words = Path(f"/proc/{pid}/cmdline").read_text().rstrip("\0").split("\0")
        line = "read" if command[0] == 0x28 else " ".join([Path(words[0]).name, *words[1:]])
        if (pid, line) not in self._callers:
            self._callers.add((pid, line))
            disk.log(line)


def build_library(folder):
    source, library = Path(__file__).with_name("preload.c"), folder / "preload.so"
    subprocess.run([program("gcc"), "-shared", "-fPIC", "-o", library, source], check=True)
    return library


def entry(disks, host="node0", volume=0, **more):
    """A `[[power.volumes]]` entry."""
    devices = [disk.path for disk in disks]
    return {"host": host, "volume": volume, "devices": devices, "type": disks[0]["type"], **more}
