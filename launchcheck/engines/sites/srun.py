"""A node of the job's Slurm allocation, by a step that shares it with the job's other steps."""

import functools
import os
import re
import subprocess
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from launchcheck.engines.sites.site import Here, Site
from launchcheck.model.errors import InputError
from launchcheck.plan.slurm.allocation import expand_hosts

_WHOLE_NODE = ("--overlap", "--nodes=1", "--ntasks=1", "--whole", "--mpi=none", "--cpu-bind=none", "--chdir=/")
# What would give the agent's step a share of its host, or send its output elsewhere.
_STEP_SHAPES = re.compile(
    r"SLURM_(NTASKS\w*|NPROCS|NNODES|GPUS\w*|GPU_BIND|TRES_\w+|CPUS_PER_\w+|DISTRIBUTION|LABELIO|STD\w+MODE|TASK_\w+LOG"
    r"|UNBUFFEREDIO|EXPORT_ENV|MPI_TYPE|(PRO|EPI)LOG|MEM_PER_GPU|EXACT|EXCLUSIVE)|(SRUN|PYXIS)_\w+"
)
_SCONTROL_S = 5.0


@dataclass(frozen=True)
class Srun:
    argv: Sequence[str]  # srun, and the options that name the job
    node: str  # as Slurm calls it
    via: Site = Here()

    def command(self, argv: Sequence[str]) -> list[str]:
        return self.via.command([*self.argv, *_WHOLE_NODE, "--job-name=launchcheck", f"--nodelist={self.node}", *argv])

    def environment(self, env: Mapping[str, str]) -> Mapping[str, str]:
        own = {name: value for name, value in env.items() if not _STEP_SHAPES.fullmatch(name)}
        # A step that names no GPUs gets the job's request: one task's share, or a total that one node cannot meet.
        scontrol = os.path.join(os.path.dirname(self.argv[0]), "scontrol")
        if gres := _ask_for_devices(scontrol, tuple(env.items())).get(self.node):
            own["SLURM_GRES"] = gres
        return self.via.environment(own)


@functools.lru_cache(maxsize=1)  # one question serves every node
def _ask_for_devices(scontrol: str, variables: tuple[tuple[str, str], ...]) -> dict[str, str]:
    """Empty where Slurm does not answer."""
    env = dict(variables)
    try:
        done = subprocess.run(
            [scontrol, "--details", "show", "job", env["SLURM_JOB_ID"]],
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_SCONTROL_S,
        )
        return devices_by_node(os.fsdecode(done.stdout), env["SLURM_JOB_ID"])
    except (KeyError, OSError, subprocess.TimeoutExpired, InputError):
        return {}


def devices_by_node(details: str, job_id: str) -> dict[str, str]:
    """As --gres takes them, from lines like `Nodes=a[1-2] CPU_IDs=0-7 Mem=0 GRES=gpu:a100:2(IDX:0-1)`."""
    # For the task whose number is also its array's, scontrol shows the whole array.
    job = next(
        (each for each in re.split(r"^JobId=", details, flags=re.MULTILINE) if each.startswith(f"{job_id} ")), ""
    )
    devices: dict[str, str] = {}
    for nodes, gres in re.findall(r"^\s+Nodes=(\S+) .*\bGRES=(\S+)", job, re.MULTILINE):
        counts: Counter[str] = Counter()
        for name, number in re.findall(r"(?:^|,)(\w+)(?::[^:,(]+)?:([0-9]+)\(IDX:", gres):
            counts[name] += int(number)
        words = ",".join(f"{name}:{number}" for name, number in counts.items() if number)
        devices |= dict.fromkeys(expand_hosts(nodes), words)
    return devices
