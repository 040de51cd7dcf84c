"""usage: tap.py NAME MEGABITS. Makes a tap interface that reports this speed, and holds it open in the background."""

import ctypes
import fcntl
import os
import signal
import socket
import struct
import sys

TUNSETIFF, IFF_TAP = 0x400454CA, 0x2
SIOCETHTOOL, ETHTOOL_GSET, ETHTOOL_SSET = 0x8946, 1, 2
SPEED_OFFSET = 12  # in struct ethtool_cmd


def set_speed(name, megabits):
    settings = ctypes.create_string_buffer(struct.pack("I", ETHTOOL_GSET), 44)
    request = struct.pack("16sP16x", name, ctypes.addressof(settings))
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCETHTOOL, request)
        struct.pack_into("I", settings, 0, ETHTOOL_SSET)
        struct.pack_into("H", settings, SPEED_OFFSET, megabits)
        fcntl.ioctl(handle, SIOCETHTOOL, request)


if __name__ == "__main__":
    name = sys.argv[1].encode()
    tap = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", name, IFF_TAP))
    set_speed(name, int(sys.argv[2]))
    if os.fork() == 0:
        signal.pause()  # a tap has a carrier only while it is open
