"""Asks NCCL's own RAS service, from NCCL 2.24, what it knows of the job. Source: NCCL's src/ras/client_support.cc."""

import contextlib
import os
import re
import socket
import struct
import time
from typing import Optional, Sequence, Set, Tuple

from launchcheck.agent.host.files import read_text

_LISTENING, _LONGEST_S, _MOST_BYTES = "0A", 12.0, 2**18


def _sockets_of(pid: int) -> Set[str]:
    links = set()
    with contextlib.suppress(OSError):
        for name in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                links.add(os.readlink(f"/proc/{pid}/fd/{name}"))
    return links


def _address_held_by(pid: int) -> Optional[Tuple[str, int]]:
    """Only a port that this very rank listens on is called: on a shared host, another job may have the usual one."""
    given = re.search(r"(?:^|\0)NCCL_RAS_ADDR=[^\0]*:(\d+)", read_text(f"/proc/{pid}/environ"))
    port, own = int(given.group(1)) if given else 28028, _sockets_of(pid)
    for family, table in ((socket.AF_INET, "tcp"), (socket.AF_INET6, "tcp6")):
        for row in map(str.split, read_text(f"/proc/self/net/{table}").splitlines()[1:]):
            if row[3] == _LISTENING and row[1].endswith(f":{port:04X}") and f"socket:[{row[9]}]" in own:
                words = [int(word, 16) for word in re.findall(".{8}", row[1].partition(":")[0])]
                return socket.inet_ntop(family, struct.pack(f"={len(words)}I", *words)), port
    return None


def ask_ras(pids: Sequence[int]) -> str:
    """Empty where no rank on this host serves it."""
    address, answer, deadline = (
        next(filter(None, map(_address_held_by, pids)), None),
        b"",
        time.monotonic() + _LONGEST_S,
    )
    if address is None:
        return ""
    with contextlib.suppress(OSError), socket.create_connection(address, _LONGEST_S) as line:
        line.sendall(b"STATUS\n")
        for chunk in iter(lambda: line.recv(2**16), b""):
            answer += chunk
            if len(answer) > _MOST_BYTES or time.monotonic() > deadline:
                break
    return answer.decode(errors="replace")
