"""Times commands side by side, weighs their processes, and prints the figures."""

import contextlib
import re
import statistics
import subprocess
import time
from pathlib import Path

from tests.support.traces import descendants

HEADING = "| what | launchcheck | baseline | ratio | target | |\n|---|---|---|---|---|---|"
BARE = """
    import os, torch, torch.distributed as dist
    on_gpu = torch.cuda.is_available()
    if on_gpu:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if on_gpu else "gloo")
    tensor = torch.ones(1, device="cuda" if on_gpu else "cpu")
    dist.all_reduce(tensor)
    tensor.item()
    dist.destroy_process_group()
"""


def row(what, ours, baseline, unit, most=None, least=None):
    """With a baseline, the bounds are on the ratio."""
    figure = ours / baseline if baseline else ours
    met = (most is None or figure <= most) and (least is None or figure >= least)
    target = " and ".join(f"{sign} {bound:g}" for sign, bound in (("≥", least), ("≤", most)) if bound is not None)
    beside = f"{baseline:.3g} {unit} | {figure:.2f}" if baseline else " | "
    print(
        f"| {what} | {ours:.3g} {unit} | {beside} | {target} | {'' if not target else 'met' if met else '**missed**'} |",
        flush=True,
    )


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
