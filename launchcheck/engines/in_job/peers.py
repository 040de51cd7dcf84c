"""Whether other copies of launchcheck run in this job, and where their leader is to be found."""

import hashlib
import os
import socket
from collections.abc import Mapping
from dataclasses import dataclass, replace

from launchcheck.model.plan import Plan
from launchcheck.plan.tasks import Job, Task, is_one_of_several_commands, own_task

_YIELD_S = 3.0


@dataclass(frozen=True)
class Peers:
    """The copies of one job, as one of them sees them."""

    launcher: str | None  # that started them. None where the user has started one on each host
    key: str  # the same in every copy of this job, and in no other job's
    size: int
    index: int | None  # this copy's. None where the launcher numbers the hosts only when they meet
    leads: bool
    addresses: tuple[str, ...]  # where the leader is likely to be
    one_host: bool
    # It leads too once the first of `addresses` is its own host. A Kubernetes pod's name may take a while to appear.
    leads_if_named: bool = False
    # It first gives the copy on mpirun's host time to lead, since the others know only that host.
    yields_s: float = 0

    def may_lead(self) -> bool:
        return self.leads or (self.leads_if_named and bool(_is_local(self.addresses[0])))

    def digest(self, purpose: str) -> str:
        return hashlib.sha256(os.fsencode(f"{purpose} {self.key}")).hexdigest()

    @property
    def ports(self) -> list[int]:
        """Never the job's own, which has to stay free; below the range that the kernel hands out."""
        return [20000 + int(self.digest(f"port {attempt}"), 16) % 9000 for attempt in range(3)]


def find_peers(plan: Plan, env: Mapping[str, str]) -> Peers | None:
    """None when this is the only copy."""
    task, group = own_task(env), plan.group
    several_hosts = group is not None and group.least_hosts == group.most_hosts > 1
    if task and task.size > 1 and (plan.traits.is_plain_python or several_hosts):
        job = task.find_job(env)
        if plan.program and is_one_of_several_commands(env):  # another task may be at another of them
            job = job._replace(key=f"{job.key} {os.path.basename(plan.program.name)}")
        return _among_tasks(task, job)
    if group and several_hosts:
        # The master's address is no part of the key: each host may have its own name for it.
        key = f"{group.port} {group.run_id} {group.most_hosts}"
        index = group.node_rank if group.static else None
        is_master = _is_local(group.master)
        leads = index == 0 if is_master is None else is_master
        return Peers(
            None, key, group.most_hosts, index, leads, (group.master,), False, leads_if_named=is_master is None
        )
    return None


def _among_tasks(task: Task, job: Job) -> Peers:
    peers = Peers(task.launcher, job.key, task.size, task.rank, task.rank == 0, job.first_hosts, one_host=False)
    if job.on_one_host or task.local_size == task.size:
        return replace(peers, addresses=("127.0.0.1",), one_host=True)
    if not (job.is_launchers_host and job.first_hosts and task.local_rank == 0):
        return peers
    if any(host == socket.gethostname().partition(".")[0] or _is_local(host) for host in job.first_hosts):
        return replace(peers, leads=True)
    return replace(peers, yields_s=_YIELD_S) if peers.leads else peers


def _is_local(address: str) -> bool | None:
    """None for a name that does not resolve."""
    try:
        family, kind, _, _, where = socket.getaddrinfo(address, 0, type=socket.SOCK_STREAM)[0]
    except (OSError, UnicodeError):
        return None
    try:
        with socket.socket(family, kind) as attempt:
            attempt.bind(where)
    except OSError:
        return False
    return True
