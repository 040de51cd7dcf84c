"""The ranks of one host, for which the program is read, and the variables that they start with."""

import re
from collections.abc import Mapping
from typing import Any

from launchcheck.model.plan import UNKNOWN, Plan, Rank
from launchcheck.program.values import Known, by_rank

DIFFERS_BY_RANK = re.compile("RANK|LOCALID|PROCID|NODEID|VISIBLE|RESTART")
_LOCAL_RANK = re.compile(r"(\w+_)?LOCAL_RANK|SLURM_LOCALID|MPI_LOCALRANKID")
_SET_ON_THE_WAY = ("PWD", "OLDPWD", "SHLVL", "_")  # by a launcher that changes folder, and by any shell in between
# A launcher may give these a value of its own in place of the inherited one, and the plan has only some of them.
_A_LAUNCHERS_OWN = re.compile(
    r"(MASTER|TORCHELASTIC|ROLE|ACCELERATE|FSDP|MEGATRON_LM|PARALLELISM_CONFIG|HOROVOD|SLURM|SLURMD|SRUN|OMPI|PMIX?|PRTE"
    r"|HYDRA|I_MPI|MPIR|NCCL|TORCH_NCCL|OMP|KMP|XLA)_.*|(LOCAL_)?(WORLD_)?SIZE|(PYTHON|LD_LIBRARY_)?PATH|PYTHONUNBUFFERED|HOSTNAME|TMPDIR"
)
_MOST_RANKS = 64
_SOME_RANKS = range(9)  # stand for a host's ranks where the plan does not have them all


def _fullest_host(plan: Plan) -> list[Rank]:
    hosts: dict[str, list[Rank]] = {}
    for rank in plan.ranks:
        hosts.setdefault(rank.host, []).append(rank)
    return max(hosts.values(), key=len, default=[])


class Host:
    """The host with the most ranks stands for all of them."""

    def __init__(self, plan: Plan, env: Mapping[str, str]) -> None:
        ranks = _fullest_host(plan)
        has_all = 0 < len(ranks) <= _MOST_RANKS and not plan.task_of
        self._plan, self._ranks = plan, ranks[:_MOST_RANKS]
        self._inherited = {**env, **plan.env}
        self._from_launcher = set(ranks[0].env) if ranks else set()
        self._local_ranks = [rank.local_rank for rank in ranks] if has_all else list(_SOME_RANKS)
        self._is_the_only_host = has_all and len(plan.hosts) == 1
        self.local_rank = by_rank(self._local_ranks)
        self.rank = by_rank([rank.rank for rank in ranks]) if self._is_the_only_host else None

    def variables(self) -> dict[str, Any]:
        names = dict.fromkeys([*self._inherited, *(name for rank in self._ranks for name in rank.env)])
        return {name: self._variable(name) for name in names}

    def names_set_on_every_host(self) -> set[str]:
        if self._plan.other_hosts:
            return self._from_launcher
        return self._from_launcher | {name for name, value in self._inherited.items() if UNKNOWN not in value}

    def _variable(self, name: str) -> Any:
        inherited = self._inherited.get(name, UNKNOWN)
        values = [rank.env.get(name, inherited) for rank in self._ranks] or [inherited]
        if name in _SET_ON_THE_WAY or any(UNKNOWN in value for value in values):
            return None
        if _LOCAL_RANK.fullmatch(name) and values == [str(rank.local_rank) for rank in self._ranks]:
            return by_rank(list(map(str, self._local_ranks)))
        if DIFFERS_BY_RANK.search(name) or len(set(values)) > 1:
            return by_rank(values) if self._is_the_only_host and not re.search("VISIBLE|RESTART", name) else None
        return self._shared_variable(name, values[0])

    def _shared_variable(self, name: str, value: str) -> Known | None:
        """One that is the same for this host's ranks. On another host it may differ, or be missing."""
        plan = self._plan
        if name in self._from_launcher:
            is_same = self._is_the_only_host or plan.ranks[-1].env.get(name) == value
            return Known(value, origin=f"${name}") if is_same else None
        if not plan.traits.is_plain_python and _A_LAUNCHERS_OWN.fullmatch(name):
            return Known(value, False, f"${name}")
        reaches_every_host = not (plan.remote and plan.other_hosts) or plan.remote.passes(name)
        return Known(value, reaches_every_host, f"${name}")
