"""This host's names and ports. Only `resolve` may send a packet."""

import contextlib
import errno
import glob
import os
import re
import socket
import threading
import time
from typing import Iterator, List, Optional, Tuple

from launchcheck.agent.host.files import read_text
from launchcheck.model.node import BusyPort
from launchcheck.model.plan import Port


def own_names() -> Tuple[str, ...]:
    host = socket.gethostname()
    names = {"localhost", "127.0.0.1", "::1", host, host.partition(".")[0]}
    names.update(re.findall(r"([\d.]+)\n\s+/32 host LOCAL", read_text("/proc/net/fib_trie")))
    for row in (line.partition("#")[0].split() for line in read_text("/etc/hosts").splitlines()):
        if row and (row[0] in names or row[0].startswith("127.")):
            names.update(row)
    return tuple(sorted(name.lower() for name in names))


def busy_port(port: Port, patience_s: float) -> Optional[BusyPort]:
    """The holder may be on its way out, as after a `kill`, and gone by the time that the job has started."""
    number, until = port.number, time.monotonic() + patience_s
    while _taken(number, port) and time.monotonic() < until:
        time.sleep(0.05)
    if not _taken(number, port):
        return None
    free = next((other for other in range(number + 1, min(number + 100, 65536)) if not _taken(other, port)), None)
    return BusyPort(number, _holder(number), free)


def _taken(number: int, like: Port) -> bool:
    """Binds as the job does but never listens, so a job or another check that binds meanwhile still can.

    IPv4 decides, since torch's store falls back to it where the port is taken on IPv6 alone.
    """
    try:
        with socket.socket(socket.AF_INET) as attempt:
            attempt.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            attempt.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, like.is_shared)
            attempt.bind((like.address or "0.0.0.0", number))
    except OSError as error:
        return error.errno == errno.EADDRINUSE
    return False


@contextlib.contextmanager
def reserved_port() -> Iterator[int]:
    """A free port that the kernel gives to no connection meanwhile. A server with SO_REUSEADDR can still listen on it."""
    with socket.socket() as reservation:
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("", 0))
        yield reservation.getsockname()[1]


def _holder(number: int) -> Optional[str]:
    rows = [line.split() for name in ("tcp", "tcp6") for line in read_text("/proc/net/" + name).splitlines()[1:]]
    listening = {f"socket:[{row[9]}]" for row in rows if row[1].endswith(f":{number:04X}") and row[3] == "0A"}
    for link in glob.iglob("/proc/[0-9]*/fd/*") if listening else ():
        with contextlib.suppress(OSError):
            if os.readlink(link) in listening:
                pid = link.split("/")[2]
                return f"{read_text(f'/proc/{pid}/comm')} (pid {pid})"
    return None


def resolve(name: str) -> Optional[str]:
    """By the system's resolver, as the job would. Empty for an unknown name, and None when no answer came in time."""
    found: List[str] = []

    def ask() -> None:
        try:
            addresses = [str(row[4][0]) for row in socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)]
        except (OSError, UnicodeError):
            addresses = [""]
        found.append(min(addresses, key=lambda address: ":" in address))

    asking = threading.Thread(target=ask, daemon=True)
    asking.start()
    asking.join(3)
    return found[0] if found else None
