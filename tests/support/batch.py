"""Batch scripts that are only read, so that the launchers need only exist."""

import os
import sys


def ready_for_static_checks(job):
    for name in ("torchrun", "srun", "sbatch", "zsh"):
        job.write(f"bin/{name}", "#!/usr/bin/env python3\n", executable=True)
    (job.folder / "bin/python").symlink_to(os.path.realpath(sys.executable))
    job.write("train.py", "import torch\nopen('../input.txt')")
    job.write("src/run.py", "import torch")
    job.env["PATH"] = f"{job.folder}/bin:/usr/bin:/bin"
    return job


def found(job, lines, command="sbatch job.sh", **env):
    job.write("job.sh", f"#!/bin/bash\n{lines}\n")
    result = job.check(command, "--level static --ignore import-failed", **env)
    return {each["code"]: each["severity"] for each in result.findings if each["severity"] != "note"}
