"""Whether launchcheck itself was started as one task of several, and what that launcher tells a task of its job."""

import contextlib
import os
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

Env = Mapping[str, str]


class Job(NamedTuple):
    """The job that a task belongs to."""

    key: str  # the same in each of its tasks, and in no other job's
    first_hosts: tuple[str, ...]  # where task 0 is likely to be
    on_one_host: bool = False  # where that is known otherwise than by the local size


class Task(NamedTuple):
    launcher: str
    rank: int
    size: int
    local_rank: int
    local_size: int | None
    find_job: Callable[[Env], Job]


def _values(env: Env, *names: str) -> str:
    return " ".join(env.get(name, "") for name in names)


def _torchrun_job(env: Env) -> Job:
    key = _values(env, "MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT")
    return Job(key, (env.get("MASTER_ADDR", "127.0.0.1"),))


def _horovodrun_job(env: Env) -> Job:
    key = _values(env, "HOROVOD_GLOO_RENDEZVOUS_ADDR", "HOROVOD_GLOO_RENDEZVOUS_PORT")
    return Job(key, (env.get("HOROVOD_GLOO_RENDEZVOUS_ADDR", "127.0.0.1"),))


def _open_mpi_job(env: Env) -> Job:
    """No variable of MPI's names rank 0's host. mpirun's own host usually is it."""
    key = _values(env, "PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports")
    return Job(key, tuple(re.findall(r"\d+\.\d+\.\d+\.\d+", env.get("OMPI_MCA_orte_hnp_uri", ""))))


def _hydra_job(_env: Env) -> Job:
    """From the proxy's command line. Asking over PMI would oblige the job to finalize it, even one without MPI."""
    option = r"--(?:control-port\0([^\0]+)|upstream-host\0([^\0]+).*--upstream-port\0(\d+))"
    pid = str(os.getppid())
    while pid not in ("", "0"):
        if found := re.search(option, _about_process(pid, "cmdline")):
            control = found[1] or f"{found[2]}:{found[3]}"
            return Job(control, (control.rpartition(":")[0],))
        pid = "".join(_about_process(pid, "stat").rpartition(")")[2].split()[1:2])
    return Job(f"localhost:{os.getppid()}", ("localhost",))


def _about_process(pid: str, name: str) -> str:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/{name}", errors="replace") as file:
        return file.read()
    return ""


def _srun_job(env: Env) -> Job:
    from launchcheck.plan.slurm.allocation import expand_hosts

    key = _values(env, "SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_STEP_ID")
    return Job(key, tuple(expand_hosts(env.get("SLURM_STEP_NODELIST", ""))[:1]), env.get("SLURM_STEP_NUM_NODES") == "1")


# The launcher, its variables for rank, size, local rank and local size, and its job. The innermost launcher comes first.
_TASK_VARIABLES: tuple[tuple[str, tuple[str, ...], Callable[[Env], Job]], ...] = (
    ("torchrun", ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"), _torchrun_job),
    ("horovodrun", ("HOROVOD_RANK", "HOROVOD_SIZE", "HOROVOD_LOCAL_RANK", "HOROVOD_LOCAL_SIZE"), _horovodrun_job),
    ("mpirun", ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"), _open_mpi_job),
    ("mpirun", ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"), _hydra_job),
    ("srun", ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", ""), _srun_job),
)  # fmt: skip


def own_task(env: Env) -> Task | None:
    for launcher, names, find_job in _TASK_VARIABLES:
        if launcher == "srun" and "SLURM_PTY_PORT" in env:
            return None  # typed in the shell of `srun --pty`, where no other task runs it
        rank, size, local_rank, local_size = (
            int(env[name]) if re.fullmatch("[0-9]{1,7}", env.get(name, "")) else None for name in names
        )
        if local_rank is not None and (size or local_rank):
            return Task(launcher, rank or 0, size or 1, local_rank, local_size, find_job)
    return None
