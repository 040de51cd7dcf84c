"""NVIDIA's cards on the PCI bus. Nothing here waits for their driver, which may hang."""

import glob
import os
from typing import Tuple

from launchcheck.agent.host.files import read_text
from launchcheck.model.node import PciGpu

_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"


def pci_gpus(
    devices: str = "/sys/bus/pci/devices", drivers_list: str = "/proc/driver/nvidia/gpus"
) -> Tuple[PciGpu, ...]:
    """In the order of their addresses, which is NVML's order too."""
    cards = []
    for path in sorted(glob.glob(devices + "/*")):
        is_a_gpu = read_text(path + "/class").startswith(_DISPLAY_CLASS) and read_text(path + "/vendor") == _NVIDIA
        if not is_a_gpu or os.path.exists(path + "/physfn"):  # a virtual function is a part of another card
            continue
        address = os.path.basename(path)
        driver = os.path.basename(os.readlink(path + "/driver")) if os.path.islink(path + "/driver") else None
        # A container sees the host's whole bus, but only its own GPUs in the driver's list.
        hidden = driver == "nvidia" and not os.path.isdir(os.path.join(drivers_list, address))
        cards.append(PciGpu(address, read_text(path + "/device"), driver, hidden))
    return tuple(cards)
