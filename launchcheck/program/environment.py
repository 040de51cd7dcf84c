"""os.environ, as the ranks of one host find it and as the program changes it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from launchcheck.model.plan import UNKNOWN, VISIBLE, Plan, Rank
from launchcheck.program.calls import Call
from launchcheck.program.certainty import Certainty
from launchcheck.program.values import Box, ByRank, Known, Scope, by_rank, text_of

# The probe's ranks need these as the job has them.
FOR_THE_PROBE = re.compile(rf"((TORCH_)?NCCL|GLOO|HOROVOD)_[A-Z0-9_]+|{VISIBLE}")
_BY_RANK = re.compile("RANK|LOCALID|PROCID|NODEID|VISIBLE|RESTART")
_LOCAL_RANK = re.compile(r"(\w+_)?LOCAL_RANK|SLURM_LOCALID|MPI_LOCALRANKID")
_MOST_RANKS = 64
_SOME_RANKS = range(9)  # stand for a host's ranks where the plan does not have them all
_UNSET = Known(None)


def _fullest_host(plan: Plan) -> list[Rank]:
    hosts: dict[str, list[Rank]] = {}
    for rank in plan.ranks:
        hosts.setdefault(rank.host, []).append(rank)
    return max(hosts.values(), key=len, default=[])


class Environment:
    def __init__(self, walk: Certainty, plan: Plan, env: Mapping[str, str]) -> None:
        self._walk = walk
        ranks = _fullest_host(plan)
        has_all = 0 < len(ranks) <= _MOST_RANKS and not plan.task_of
        numbers = [rank.local_rank for rank in ranks] if has_all else list(_SOME_RANKS)
        self.local_rank = by_rank(numbers)
        self._has_one_host = has_all and len(plan.hosts) == 1
        self.rank = by_rank([rank.rank for rank in ranks]) if self._has_one_host else None
        self.has_peers = len(plan.ranks) > 1 or bool(plan.task_of)
        self._scope = Scope()
        self._changed: dict[str, None] = {}
        self.too_late = False  # CUDA has read CUDA_VISIBLE_DEVICES
        self._visible_is_lost = False
        inherited = {**env, **plan.env}
        for name in dict.fromkeys([*inherited, *(name for rank in ranks[:_MOST_RANKS] for name in rank.env)]):
            values = [rank.env.get(name, inherited.get(name, UNKNOWN)) for rank in ranks[:_MOST_RANKS]]
            self._scope.names[name] = self._initial(plan, name, values or [inherited[name]], ranks, numbers)
        self._is_everywhere = set(ranks[0].env if ranks else ())
        if not (plan.remote and plan.other_hosts):
            self._is_everywhere |= {name for name, value in inherited.items() if UNKNOWN not in value}

    def _initial(self, plan: Plan, name: str, values: list[str], ranks: Sequence[Rank], numbers: list[int]) -> Any:
        if any(UNKNOWN in value for value in values):
            return None
        if _LOCAL_RANK.fullmatch(name) and values == [str(rank.local_rank) for rank in ranks[:_MOST_RANKS]]:
            return by_rank(list(map(str, numbers)))
        if _BY_RANK.search(name) or len(set(values)) > 1:
            return by_rank(values) if self._has_one_host and not re.search("VISIBLE|RESTART", name) else None
        from_launcher = bool(ranks) and name in ranks[0].env
        is_everywhere = from_launcher or not (plan.remote and plan.other_hosts) or plan.remote.passes(name)
        is_same = self._has_one_host or not from_launcher or plan.ranks[-1].env.get(name) == values[0]
        return Known(values[0], is_everywhere, f"${name}") if is_same else None

    def item(self, key: Any) -> Any:
        value = self._scope.get(text_of(key) or "") if isinstance(key, Known) and key.certain else None
        return None if value == _UNSET else value

    def get(self, key: Any, default: Any) -> Any:
        """A default is never certain: the launcher or a package may set the variable."""
        name = text_of(key)
        if name is None or self._scope.names.get(name, _UNSET) != _UNSET or not isinstance(default, Known):
            self._walk.forget(default)
            return self.item(key)
        return None if _BY_RANK.search(name) else replace(default, certain=False, origin=f"the default of ${name}")

    def has(self, key: Any) -> Known | None:
        """That it is not set is never certain, for the reason above."""
        name = text_of(key)
        if name is None or name in self._changed or not key.certain:
            return None
        return Known(name in self._scope.names, name in self._is_everywhere and not self._scope.exposed)

    def may_have(self, name: str) -> bool:
        return name in self._scope.names or self._scope.exposed

    def set(self, key: Any, value: Any) -> None:
        name = text_of(key)
        if name is None or not key.certain:
            self.lose()
            return
        self._changed[name] = None
        self._visible_is_lost |= name == VISIBLE and self.too_late
        self._walk.bind(self._scope, name, value if isinstance(value, Known | ByRank) else None)

    def lose(self) -> None:
        """Any variable may have changed."""
        self._scope.exposed = True

    def call(self, call: Call) -> Any:
        key, method = call.first("key"), call.last_word
        if method in ("get", "getenv"):
            return self.get(key, call.given("default", 1))
        if method == "pop":
            value = self.get(key, call.given("default", 1))
            self.set(key, _UNSET)
            return value
        if method == "setdefault":
            if self._scope.names.get(text_of(key) or "", _UNSET) == _UNSET:
                is_the_launchers = _BY_RANK.search(text_of(key) or "") and text_of(key) != VISIBLE
                self.set(key, None if is_the_launchers else call.given("value", 1))
            elif self._scope.get(text_of(key) or "") is None and text_of(key) in self._changed:
                self.set(key, None)
            return self.item(key)
        if method == "update":
            self._update(call)
        elif method not in ("copy", "items", "keys", "values"):
            self.lose()
        return None

    def _update(self, call: Call) -> None:
        for table in call.arguments:
            if isinstance(table, Box) and table.kind is dict and table.items is not None and not table.exposed:
                for key, value in zip(table.keys, table.items, strict=True):
                    self.set(key, value)
            else:
                self.lose()
        for name, value in call.keywords.items():
            self.set(None if name == "**" else Known(name), value)

    @property
    def visible(self) -> str | None:
        """CUDA_VISIBLE_DEVICES as the program has set it. None while it has left it alone."""
        if VISIBLE not in self._changed and not self._scope.exposed:
            return None
        value = self._scope.get(VISIBLE)
        text = text_of(value)
        return text if text is not None and value.certain and not self._visible_is_lost else UNKNOWN

    def changes(self) -> dict[str, str | None]:
        """Of the variables that the probe needs."""
        found: dict[str, str | None] = {}
        for name in filter(FOR_THE_PROBE.fullmatch, self._changed):
            value = self._scope.get(name)
            found[name] = value.value if isinstance(value, Known) and value.certain else UNKNOWN
        if self._scope.exposed:
            found |= dict.fromkeys([*filter(FOR_THE_PROBE.fullmatch, self._scope.names), "variables"], UNKNOWN)
        if self.visible is not None:
            found[VISIBLE] = self.visible
        return {name: value if value is None else str(value) for name, value in found.items()}
