"""A node of the job's Slurm allocation, by a step that shares it with the job's other steps."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from launchcheck.engines.sites.site import Here, Site

_WHOLE_NODE = ("--overlap", "--nodes=1", "--ntasks=1", "--whole", "--mpi=none", "--cpu-bind=none", "--chdir=/")
# What would give the agent's step a share of its host, or send its output elsewhere.
_STEP_SHAPES = re.compile(
    r"SLURM_(NTASKS\w*|NPROCS|NNODES|GPUS\w*|GPU_BIND|TRES_\w+|CPUS_PER_\w+|DISTRIBUTION|LABELIO|STD\w+MODE|TASK_\w+LOG"
    r"|UNBUFFEREDIO|EXPORT_ENV|MPI_TYPE|(PRO|EPI)LOG)|SRUN_\w+"
)


@dataclass(frozen=True)
class Srun:
    argv: Sequence[str]  # srun, and the options that name the job
    node: str  # as Slurm calls it
    via: Site = Here()

    def command(self, argv: Sequence[str]) -> list[str]:
        return self.via.command([*self.argv, *_WHOLE_NODE, "--job-name=launchcheck", f"--nodelist={self.node}", *argv])

    def environment(self, env: Mapping[str, str]) -> Mapping[str, str]:
        return self.via.environment({name: value for name, value in env.items() if not _STEP_SHAPES.fullmatch(name)})
