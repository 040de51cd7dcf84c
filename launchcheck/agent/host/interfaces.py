"""This host's network interfaces. They are asked of the kernel: /sys may show another network namespace's."""

import contextlib
import ctypes
import fcntl
import socket
import struct
from typing import Dict, List, Optional, Tuple

from launchcheck.agent.host.files import read_text
from launchcheck.model.node import Interface

_GET_ADDRESSES, _GET_FLAGS, _GET_MASK, _GET_MTU, _ETHTOOL = 0x8912, 0x8913, 0x891B, 0x8921, 0x8946
_UP, _RUNNING = 0x1, 0x40
_REQUEST_BYTES = 40  # struct ifreq
_MOST_ADDRESSES = 1024


def read_interfaces() -> Optional[Tuple[Interface, ...]]:
    try:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
            found = [_interface(handle, name, networks) for name, networks in _networks(handle).items()]
    except OSError:
        return None
    return tuple(filter(None, found))


def _interface(handle: socket.socket, name: str, networks: List[str]) -> Optional[Interface]:
    flags = _ask(handle, _GET_FLAGS, name) or 0
    if not flags & _UP:
        return None
    # A link-local address is of no use to a peer, but its interface can still be chosen.
    addresses = tuple(each.partition("/")[0] for each in networks if not each.startswith("fe80"))
    mtu, megabits = _ask(handle, _GET_MTU, name), _megabits(handle, name)
    return Interface(name, addresses, mtu, megabits, bool(flags & _RUNNING), tuple(networks))


def _networks(handle: socket.socket) -> Dict[str, List[str]]:
    """In the order of getifaddrs: IPv4 first, and then by the interfaces' numbers."""
    table = ctypes.create_string_buffer(_REQUEST_BYTES * _MOST_ADDRESSES)
    answer = fcntl.ioctl(handle, _GET_ADDRESSES, struct.pack("iP", len(table), ctypes.addressof(table)))
    rows = table.raw[: struct.unpack("iP", answer)[0]]
    found: Dict[str, List[str]] = {}
    for (request,) in struct.iter_unpack(f"{_REQUEST_BYTES}s", rows):
        name, address = struct.unpack("16s4x4s16x", request)
        network = f"{socket.inet_ntoa(address)}/{_prefix_length(handle, request)}"
        found.setdefault(name.partition(b"\0")[0].decode(errors="replace"), []).append(network)
    for row in sorted(map(str.split, read_text("/proc/net/if_inet6").splitlines()), key=lambda row: int(row[1], 16)):
        address = socket.inet_ntop(socket.AF_INET6, bytes.fromhex(row[0]))
        found.setdefault(row[5], []).append(f"{address}/{int(row[2], 16)}")
    return found


def _prefix_length(handle: socket.socket, request: bytes) -> int:
    with contextlib.suppress(OSError):
        return bin(struct.unpack("20xI16x", fcntl.ioctl(handle, _GET_MASK, request))[0]).count("1")
    return 0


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
