"""The rows of `scripts/bench gpu`. They run from the checkout in the job's Python, since GPU hosts often have no network."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path
from types import SimpleNamespace

from tests.bench.measure import BARE, HEADING, row, side_by_side

ROOT = Path(__file__).parents[2]


def measure(folder):
    (folder / "train.py").write_text(textwrap.dedent(BARE))
    job = SimpleNamespace(folder=ROOT, env=os.environ)
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=1", folder / "train.py"]
    check = [sys.executable, "-m", "launchcheck", "check", "--json", "--no-history", "--engine", "direct", *launch]
    ours, baseline = side_by_side(job, 5, (check,), (launch,))
    print(HEADING)
    row("torchrun, one GPU, `--engine direct`", ours, baseline, "s")
    row("the same, more than the baseline", ours - baseline, None, "s", most=2)
    evidence = json.loads(subprocess.check_output(check, cwd=ROOT))["evidence"]
    before_mib, rank = evidence["nodes"][0]["gpus"][0]["memory_free_mib"], evidence["trials"][-1]["ranks"][0]
    held_mib = before_mib - rank["memory"]["gpu_free_bytes"] / 2**20
    row("GPU memory that a rank holds before its all-reduce", held_mib, None, "MiB")


if __name__ == "__main__":
    if not shutil.which("nvidia-smi"):
        sys.exit("bench: this host has no nvidia-smi, so no GPU was measured")
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(scratch))
