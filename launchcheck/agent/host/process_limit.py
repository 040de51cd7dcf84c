"""Whether this user is close to `ulimit -u`, which counts every thread of theirs, launchcheck's included."""

import contextlib
import os
import resource
from typing import Optional

from launchcheck.agent.host.files import read_text

_SPARE_THREADS = 32  # a launcher may start and lose this many between two looks


def process_limit_in_reach() -> Optional[int]:
    limit = resource.getrlimit(resource.RLIMIT_NPROC)[0]
    if limit == resource.RLIM_INFINITY or os.getuid() == 0:
        return None
    everybodys = read_text("/proc/loadavg").partition("/")[2].partition(" ")[0]
    if everybodys.isdigit() and int(everybodys) + _SPARE_THREADS < limit:
        return None
    return limit if _own_threads() + _SPARE_THREADS >= limit else None


def _own_threads() -> int:
    threads = 0
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            tasks = os.stat(f"/proc/{name}/task")
            if tasks.st_uid == os.getuid():
                threads += tasks.st_nlink - 2
    return threads
