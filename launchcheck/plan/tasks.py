"""Whether launchcheck itself was started as one task of several."""

import re
from collections.abc import Mapping
from typing import NamedTuple


class Task(NamedTuple):
    launcher: str
    rank: int
    size: int
    local_rank: int
    local_size: int | None


# The launcher, and its variables for rank, size, local rank and local size. The innermost launcher comes first.
_VARIABLES = (
    ("torchrun", "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"),
    ("horovodrun", "HOROVOD_RANK", "HOROVOD_SIZE", "HOROVOD_LOCAL_RANK", "HOROVOD_LOCAL_SIZE"),
    (
        "mpirun",
        "OMPI_COMM_WORLD_RANK",
        "OMPI_COMM_WORLD_SIZE",
        "OMPI_COMM_WORLD_LOCAL_RANK",
        "OMPI_COMM_WORLD_LOCAL_SIZE",
    ),
    ("mpirun", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    ("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", ""),
)


def own_task(env: Mapping[str, str]) -> Task | None:
    for launcher, *names in _VARIABLES:
        if launcher == "srun" and "SLURM_PTY_PORT" in env:
            return None  # typed in the shell of `srun --pty`, where no other task runs it
        rank, size, local_rank, local_size = (
            int(env[name]) if re.fullmatch("[0-9]{1,7}", env.get(name, "")) else None for name in names
        )
        if local_rank is not None and (size or local_rank):
            return Task(launcher, rank or 0, size or 1, local_rank, local_size)
    return None
