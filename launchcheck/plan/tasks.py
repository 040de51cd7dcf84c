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
    is_launchers_host: bool = False  # `first_hosts` is where mpirun runs. Task 0 may be elsewhere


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
    addresses = re.findall(r"\d+\.\d+\.\d+\.\d+", env.get("OMPI_MCA_orte_hnp_uri", ""))  # Open MPI 4
    names = re.findall(r"^[a-z]+-(.+)-\d+@\d+$", env.get("PMIX_NAMESPACE", ""))  # Open MPI 5: prterun-HOST-PID@1
    return Job(key, (*addresses, *names), is_launchers_host=True)


def _hydra_job(env: Env) -> Job:
    """From the proxy's command line. Asking over PMI would oblige the job to finalize it, even one without MPI."""
    if "I_MPI_HYDRA_UUID" in env:
        return _intel_mpi_job(env)
    option = r"--(?:control-port\0([^\0]+)|upstream-host\0([^\0]+).*--upstream-port\0(\d+))"
    pid = str(os.getppid())
    while pid not in ("", "0"):
        if found := re.search(option, _about_process(pid, "cmdline")):
            control = found[1] or f"{found[2]}:{found[3]}"
            return Job(control, (control.rpartition(":")[0],), is_launchers_host=True)
        pid = "".join(_process_status(pid)[1:2])
    return Job(f"localhost:{os.getppid()}", ("localhost",))


def _intel_mpi_job(env: Env) -> Job:
    """A task inherits its proxy's connection to mpirun, or in a large job to another proxy. It is only looked at."""
    import socket

    hosts: tuple[str, ...] = ()
    with contextlib.suppress(OSError, ValueError, OverflowError):
        upstream = socket.socket(fileno=int(env.get("HYDRA_BSTRAP_UPSTREAM_FD", "")))
        try:
            hosts = ("localhost",) if upstream.family == socket.AF_UNIX else (upstream.getpeername()[0],)
        finally:
            upstream.detach()
    return Job(env["I_MPI_HYDRA_UUID"], hosts, is_launchers_host=True)


def _process_status(pid: str) -> list[str]:
    """The fields of /proc/PID/stat after the name: state, parent, group, session, terminal and so on."""
    return _about_process(pid, "stat").rpartition(")")[2].split()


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


def is_one_of_several_commands(env: Env) -> bool:
    """Whether the launcher started something else, such as a script, which runs launchcheck and perhaps does so again."""
    task = own_task(env)
    names = [names[0] for launcher, names, _ in _TASK_VARIABLES if task and launcher == task.launcher]
    parents = _about_process(str(os.getppid()), "environ").split("\0")
    return any(f"{name}={env[name]}" in parents for name in names if name in env)


def _is_typed_in_a_task(env: Env) -> bool:
    """In the shell of `srun --pty` or salloc, no other task runs the command.

    The steps that are started from that shell inherit SLURM_PTY_PORT, but their tasks have no terminal.
    """
    task = env.get("SLURM_TASK_PID", "")
    has_no_terminal = task.isdecimal() and _process_status(task)[4:5] == ["0"]
    return "SLURM_PTY_PORT" in env and not has_no_terminal


def own_task(env: Env) -> Task | None:
    for launcher, names, find_job in _TASK_VARIABLES:
        if launcher == "srun" and _is_typed_in_a_task(env):
            return None
        rank, size, local_rank, local_size = (
            int(env[name]) if re.fullmatch("[0-9]{1,7}", env.get(name, "")) else None for name in names
        )
        if local_rank is not None and (size or local_rank):
            return Task(launcher, rank or 0, size or 1, local_rank, local_size, find_job)
    return None
