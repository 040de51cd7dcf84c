"""What a run leaves on the machine."""

import contextlib
import ctypes
import os
import time
from pathlib import Path


def descendants(root=None):
    """Pid → command line, for the live processes below `root`."""
    children = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            state, parent = (folder / "stat").read_text(errors="replace").rpartition(")")[2].split()[:2]
            if state != "Z":
                children.setdefault(int(parent), []).append(
                    (int(folder.name), (folder / "cmdline").read_text(errors="replace"))
                )
    found = list(children.get(root or os.getpid(), ()))
    for pid, _ in found:
        found += children.get(pid, ())
    return {pid: line.replace("\0", " ") for pid, line in found}


def listening_sockets():
    rows = [line.split() for name in ("tcp", "tcp6") for line in Path("/proc/net", name).read_text().splitlines()[1:]]
    return {row[1] for row in rows if row[3] == "0A"}


class Traces:
    def __init__(self, home):
        ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)  # PR_SET_CHILD_SUBREAPER: what a run orphans stays below us
        self._home = home
        self._before = self._look()

    def _look(self):
        files = {str(path) for folder in ("/tmp", "/dev/shm", self._home) for path in Path(folder).iterdir()}
        return files | {f"{pid} {line}" for pid, line in descendants().items()} | listening_sockets()

    def left(self):
        return self._look() - self._before


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return result
