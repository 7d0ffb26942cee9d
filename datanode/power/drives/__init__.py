"""Power control of real disks. It runs no program until `power.control` is set in the site."""

from datanode.power.drives.enclosure import EnclosureSwitch
from datanode.power.drives.node import NodeDrives
from datanode.power.drives.volume import VolumeDrives
from monitor.sensors.smartctl import Observation

__all__ = ["EnclosureSwitch", "NodeDrives", "Observation", "VolumeDrives"]
