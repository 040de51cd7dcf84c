"""The host's fast network ports."""

import glob
import os
import re
from typing import Tuple

from launchcheck.agent.host.files import read_text
from launchcheck.model.node import FabricPort


def fabric_ports(classes: str = "/sys/class") -> Tuple[FabricPort, ...]:
    ports = []
    for port in sorted(glob.glob(classes + "/infiniband/*/ports/*")):
        device = os.path.dirname(os.path.dirname(port))
        is_efa = os.path.basename(os.path.realpath(device + "/device/driver")) == "efa"
        kind = "EFA" if is_efa else "RoCE" if read_text(port + "/link_layer") == "Ethernet" else "InfiniBand"
        rate = re.match(r"[\d.]+", read_text(port + "/rate"))
        name = f"{os.path.basename(device)}:{os.path.basename(port)}"
        ports.append(
            FabricPort(name, kind, "ACTIVE" in read_text(port + "/state"), float(rate.group()) if rate else None)
        )
    ports += [
        FabricPort(os.path.basename(device), "Slingshot", True) for device in sorted(glob.glob(classes + "/cxi/cxi*"))
    ]
    return tuple(ports)
