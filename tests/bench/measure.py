"""Times commands side by side, and weighs their processes."""

import contextlib
import re
import statistics
import subprocess
import time
from pathlib import Path

from tests.support.traces import descendants


def seconds(job, argv, status=0):
    began = time.perf_counter()
    done = subprocess.run(argv, cwd=job.folder, env=job.env, capture_output=True, text=True)
    assert done.returncode == status, (argv, done.stdout[-2000:], done.stderr[-2000:])
    assert "engine-fallback" not in done.stdout, done.stdout
    return time.perf_counter() - began


def side_by_side(job, runs, *commands):
    """Each command's median. They take turns, after a turn that warms the caches, so that noise falls on all alike."""
    turns = [[seconds(job, *command) for command in commands] for _ in range(runs + 1)][1:]
    return [statistics.median(times) for times in zip(*turns, strict=True)]


def peak_pss_mb(job, argv, every_s):
    """Of the whole process tree. Sampling slows the command, so this run is not timed."""
    peak_kib = 0
    with subprocess.Popen(
        argv, cwd=job.folder, env=job.env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        while process.poll() is None:
            total_kib = 0
            for pid in (process.pid, *descendants(process.pid)):
                with contextlib.suppress(OSError, TypeError):
                    total_kib += int(
                        re.search(r"^Pss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.MULTILINE)[1]
                    )
            peak_kib = max(peak_kib, total_kib)
            time.sleep(every_s)
    return peak_kib * 1024 / 1e6
