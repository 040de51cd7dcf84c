"""This host's network interfaces. They are asked of the kernel: /sys may show another network namespace's."""

import contextlib
import ctypes
import fcntl
import socket
import struct
from typing import Dict, List, Optional, Tuple

from launchcheck.agent.host.files import read_text
from launchcheck.model.node import Interface

_GET_ADDRESSES, _GET_FLAGS, _GET_MTU, _ETHTOOL = 0x8912, 0x8913, 0x8921, 0x8946
_UP = 0x1
_REQUEST_BYTES = 40  # struct ifreq
_MOST_ADDRESSES = 1024


def read_interfaces() -> Optional[Tuple[Interface, ...]]:
    try:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
            return tuple(
                Interface(name, tuple(addresses), _ask(handle, _GET_MTU, name), _megabits(handle, name))
                for name, addresses in _addresses(handle).items()
                if (_ask(handle, _GET_FLAGS, name) or 0) & _UP
            )
    except OSError:
        return None


def _addresses(handle: socket.socket) -> Dict[str, List[str]]:
    table = ctypes.create_string_buffer(_REQUEST_BYTES * _MOST_ADDRESSES)
    answer = fcntl.ioctl(handle, _GET_ADDRESSES, struct.pack("iP", len(table), ctypes.addressof(table)))
    rows = table.raw[: struct.unpack("iP", answer)[0]]
    found: Dict[str, List[str]] = {}
    for name, address in struct.iter_unpack("16s4x4s16x", rows):
        found.setdefault(name.partition(b"\0")[0].decode(errors="replace"), []).append(socket.inet_ntoa(address))
    for row in map(str.split, read_text("/proc/net/if_inet6").splitlines()):
        address = socket.inet_ntop(socket.AF_INET6, bytes.fromhex(row[0]))
        # A link-local address is of no use to a peer, but its interface can still be chosen.
        found.setdefault(row[5], []).extend([] if address.startswith("fe80") else [address])
    return found


def _ask(handle: socket.socket, request: int, name: str) -> Optional[int]:
    with contextlib.suppress(OSError):
        return int(struct.unpack("16xi20x", fcntl.ioctl(handle, request, struct.pack("16s24x", name.encode())))[0])
    return None


def _megabits(handle: socket.socket, name: str) -> Optional[int]:
    settings = ctypes.create_string_buffer(struct.pack("I", 1), 44)  # struct ethtool_cmd, with ETHTOOL_GSET
    try:
        fcntl.ioctl(handle, _ETHTOOL, struct.pack("16sP16x", name.encode(), ctypes.addressof(settings)))
    except OSError:
        return None
    low, high = struct.unpack_from("12xH14xH", settings.raw)
    return int(high << 16 | low) or None if 0xFFFF not in (low, high) else None
