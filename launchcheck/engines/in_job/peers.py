"""Whether other copies of launchcheck run in this job, and where their leader is to be found."""

import hashlib
import os
import socket
from collections.abc import Mapping
from dataclasses import dataclass

from launchcheck.model.plan import Plan
from launchcheck.plan.tasks import own_task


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
        one_host = job.on_one_host or task.local_size == task.size
        addresses = ("127.0.0.1",) if one_host else job.first_hosts
        return Peers(task.launcher, job.key, task.size, task.rank, task.rank == 0, addresses, one_host)
    if group and several_hosts:
        # The master's address is no part of the key: each host may have its own name for it.
        key = f"{group.port} {group.run_id} {group.most_hosts}"
        index = group.node_rank if group.static else None
        return Peers(None, key, group.most_hosts, index, _is_local(group.master), (group.master,), one_host=False)
    return None


def _is_local(address: str) -> bool:
    try:
        family, kind, _, _, where = socket.getaddrinfo(address, 0, type=socket.SOCK_STREAM)[0]
        with socket.socket(family, kind) as attempt:
            attempt.bind(where)
    except (OSError, UnicodeError):
        return False
    return True
