"""Where the copies of launchcheck inside one job find each other."""

import hashlib
import os
import re
import socket
from collections.abc import Mapping
from dataclasses import dataclass

from launchcheck.agent.host.files import read_text
from launchcheck.model.plan import Plan
from launchcheck.plan.slurm.allocation import expand_hosts
from launchcheck.plan.tasks import Task, own_task


@dataclass(frozen=True)
class Place:
    starter: str  # what started the copies
    key: str  # the same in every copy of this job, and in no other job's
    size: int
    index: int | None  # None where the launcher numbers the hosts only when they meet
    leads: bool
    addresses: tuple[str, ...]  # where the leader is likely to be
    one_host: bool

    def digest(self, purpose: str) -> str:
        return hashlib.sha256(os.fsencode(f"{purpose} {self.key}")).hexdigest()

    @property
    def ports(self) -> list[int]:
        """Never the job's own, which has to stay free; below the range that the kernel hands out."""
        return [20000 + int(self.digest(f"port {attempt}"), 16) % 9000 for attempt in range(3)]


def find_place(plan: Plan, env: Mapping[str, str]) -> Place | None:
    """None when this is the only copy."""
    task, group = own_task(env), plan.group
    several_hosts = group is not None and group.least_hosts == group.most_hosts > 1
    if task and task.size > 1 and (plan.launcher == "python" or several_hosts):
        key, addresses = _of_the_task(task, env)
        one_host = task.local_size == task.size or (task.launcher == "srun" and env.get("SLURM_STEP_NUM_NODES") == "1")
        return Place(
            task.launcher,
            key,
            task.size,
            task.rank,
            task.rank == 0,
            ("127.0.0.1",) if one_host else addresses,
            one_host,
        )
    if group and several_hosts:
        key = (
            f"{group.port} {group.run_id} {group.most_hosts}"  # not the address: each host may have its own name for it
        )
        index = group.node_rank if group.static else None
        return Place("the user", key, group.most_hosts, index, _is_local(group.master), (group.master,), False)
    return None


def _of_the_task(task: Task, env: Mapping[str, str]) -> tuple[str, tuple[str, ...]]:
    def values(*names: str) -> str:
        return " ".join(env.get(name, "") for name in names)

    if task.launcher == "srun":
        return values("SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_STEP_ID"), tuple(
            expand_hosts(env.get("SLURM_STEP_NODELIST", ""))[:1]
        )
    if task.launcher == "torchrun":
        return values("MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT"), (
            env.get("MASTER_ADDR", "127.0.0.1"),
        )
    if task.launcher == "horovodrun":
        return values("HOROVOD_GLOO_RENDEZVOUS_ADDR", "HOROVOD_GLOO_RENDEZVOUS_PORT"), (
            env.get("HOROVOD_GLOO_RENDEZVOUS_ADDR", "127.0.0.1"),
        )
    # No variable of MPI's names rank 0's host. mpirun's own host usually is it; else the leader's note says.
    if "OMPI_COMM_WORLD_RANK" in env:
        return values("PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports"), tuple(
            re.findall(r"\d+\.\d+\.\d+\.\d+", env.get("OMPI_MCA_orte_hnp_uri", ""))
        )
    control = _hydra_control_address()
    return control, (control.rpartition(":")[0],)


def _hydra_control_address() -> str:
    """From the proxy's command line. Asking over PMI would oblige the job to finalize it, even one without MPI."""
    pid = str(os.getppid())
    while pid not in ("", "0"):
        found = re.search(
            r"--(?:control-port\0([^\0]+)|upstream-host\0([^\0]+).*--upstream-port\0(\d+))",
            read_text(f"/proc/{pid}/cmdline"),
        )
        if found:
            return found[1] or f"{found[2]}:{found[3]}"
        pid = "".join(read_text(f"/proc/{pid}/stat").rpartition(")")[2].split()[1:2])
    return f"localhost:{os.getppid()}"


def _is_local(address: str) -> bool:
    try:
        family, kind, _, _, where = socket.getaddrinfo(address, 0, type=socket.SOCK_STREAM)[0]
        with socket.socket(family, kind) as attempt:
            attempt.bind(where)
    except (OSError, UnicodeError):
        return False
    return True
