"""Host memory, and the cgroup that limits it (v1 or v2)."""

import os
import re
import resource
from typing import List, Optional

from launchcheck.agent.host.files import read_number, read_text
from launchcheck.model.node import HostMemory


def read_memory(proc: str = "/proc") -> HostMemory:
    sizes = {name: int(kib) * 1024 for name, kib in re.findall(r"(\w+):\s+(\d+) kB", read_text(proc + "/meminfo"))}
    limits = [
        read_number(os.path.join(folder, name))
        for folder in _cgroup_folders(proc)
        for name in ("memory.max", "memory.limit_in_bytes")
    ]
    limit = min((value for value in limits if value is not None and value < 2**60), default=None)
    memlock = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    return HostMemory(
        sizes.get("MemTotal"),
        sizes.get("MemAvailable"),
        sizes.get("SwapTotal"),
        limit,
        shm_bytes=_free_shm_bytes(),
        memlock_bytes=None if memlock == resource.RLIM_INFINITY else memlock,
    )


def _free_shm_bytes() -> Optional[int]:
    try:
        space = os.statvfs("/dev/shm")
    except OSError:
        return 0
    return space.f_bavail * space.f_frsize if space.f_blocks else None  # a tmpfs with no limit has no blocks


def oom_kills() -> int:
    """How many processes the kernel has killed for memory, in our cgroup where it keeps a count."""
    own = [os.path.join(folder, name) for folder in _cgroup_folders("/proc") for name in _COUNTERS]
    found = (re.search(r"^oom_kill (\d+)", read_text(path), re.MULTILINE) for path in [*own, "/proc/vmstat"])
    return next((int(match.group(1)) for match in found if match), 0)


_COUNTERS = ("memory.events", "memory.oom_control")


def _cgroup_folders(proc: str) -> List[str]:
    """Our memory cgroup's folder and those above it: Slurm sets the limit on the job, not on the task."""
    folders = []
    for line in read_text(proc + "/self/mountinfo").splitlines():
        mount, _, filesystem = (part.split() for part in line.partition(" - "))
        if filesystem[:1] == ["cgroup2"]:
            path = _own_cgroup(proc, "")
        elif filesystem[:1] == ["cgroup"] and "memory" in filesystem[-1].split(","):
            path = _own_cgroup(proc, "memory")
        else:
            continue
        root, top = mount[3], mount[4]
        parts = os.path.relpath(path or root, root).split("/")
        parts = [] if parts[0] in (".", "..") else parts
        folders += [os.path.join(top, *parts[:depth]) for depth in range(len(parts), -1, -1)]
    return folders


def _own_cgroup(proc: str, controller: str) -> Optional[str]:
    rows = (line.split(":", 2) for line in read_text(proc + "/self/cgroup").splitlines())
    return next((path for _, controllers, path in rows if controller in controllers.split(",")), None)
