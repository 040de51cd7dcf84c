"""os.environ, as the ranks of one host find it and as the program changes it."""

import re
from collections.abc import Mapping, Set
from dataclasses import replace
from typing import Any

from launchcheck.model.plan import UNKNOWN, VISIBLE, Plan
from launchcheck.program.calls import MORE_ARGUMENTS, Call
from launchcheck.program.certainty import Certainty
from launchcheck.program.host import DIFFERS_BY_RANK, Host
from launchcheck.program.values import ByRank, Container, Known, Scope, text_of

# The probe's ranks need these as the job has them.
FOR_THE_PROBE = re.compile(
    rf"((TORCH_)?NCCL|GLOO|HOROVOD|UCX|FI|I_MPI|MPICH|MPIR_CVAR|MPI4PY)_[A-Z0-9_]+|(OMPI|PMIX)_MCA_\w+"
    rf"|USE_LIBUV|{VISIBLE}|JAX_PLATFORMS|XLA_FLAGS"
)
# CUDA, its libraries and the frameworks' allocators go by these. The probe has them as the command gives them.
_FOR_THE_GPU = re.compile(rf"(?!{VISIBLE}$)(CUDA|CUBLAS|CUBLASLT|CUDNN|PYTORCH|XLA_PYTHON|XLA_CLIENT)_\w+")
_UNSET = Known(None)


class Environment:
    def __init__(self, walk: Certainty, plan: Plan, env: Mapping[str, str]) -> None:
        self._walk = walk
        host = Host(plan, env)
        self.local_rank, self.rank = host.local_rank, host.rank
        self.has_peers = len(plan.ranks) > 1 or bool(plan.task_of)
        self.cuda_is_initialized = False  # CUDA has read CUDA_VISIBLE_DEVICES, so a later change may have no effect
        self.own_code_was_missed = False  # a job's helpers often set the variables of NCCL and Gloo
        self._scope = Scope(host.variables())
        self._given_for_the_gpu = sorted(filter(_FOR_THE_GPU.fullmatch, self._scope.names))
        self._is_everywhere = host.names_set_on_every_host()
        self._changed: dict[str, None] = {}
        self._visible_is_lost = False
        self.replaces_its_visible = False  # it sets CUDA_VISIBLE_DEVICES, and again before CUDA has read that

    def item(self, key: Any) -> Any:
        value = self._scope.get(text_of(key) or "") if isinstance(key, Known) and key.certain else None
        return None if value == _UNSET else value

    def get(self, key: Any, default: Any) -> Any:
        """A default is never certain: the launcher or a package may set the variable."""
        name = text_of(key)
        if name is None or self._scope.names.get(name, _UNSET) != _UNSET or not isinstance(default, Known):
            self._walk.escape(default)
            return self.item(key)
        if DIFFERS_BY_RANK.search(name):
            return None
        return replace(default, certain=False, origin=f"the default of ${name}")

    def has(self, key: Any) -> Known | None:
        """That a variable is not set is never certain: the launcher or a package may set it."""
        name = text_of(key)
        if name is None or name in self._changed or not key.certain:
            return None
        return Known(name in self._scope.names, name in self._is_everywhere and not self._scope.escaped)

    def may_have(self, name: str) -> bool:
        return name in self._scope.names or self._scope.escaped

    def may_have_changed(self, name: str) -> bool:
        return name in self._changed or self._scope.escaped

    def set(self, key: Any, value: Any) -> None:
        name = text_of(key)
        if name is None or not key.certain:
            self.lose()
            return
        self.replaces_its_visible |= name == VISIBLE and name in self._changed and not self.cuda_is_initialized
        self._changed[name] = None
        self._visible_is_lost |= name == VISIBLE and self.cuda_is_initialized
        self._walk.bind(self._scope, name, value if isinstance(value, Known | ByRank) else None)

    def lose(self) -> None:
        """Any variable may have changed."""
        self._scope.escaped = True

    def call(self, call: Call) -> Any:
        key, method = call.first("key"), call.last_word
        if method in ("get", "getenv"):
            return self.get(key, call.given("default", 1))
        if method == "pop":
            value = self.get(key, call.given("default", 1))
            self.set(key, _UNSET)
            return value
        if method == "setdefault":
            self._set_default(key, call.given("value", 1))
            return self.item(key)
        if method == "update":
            self._update(call)
        elif method not in ("copy", "items", "keys", "values"):
            self.lose()
        return None

    def _set_default(self, key: Any, value: Any) -> None:
        name = text_of(key) or ""
        if self._scope.names.get(name, _UNSET) == _UNSET:
            launcher_may_set_it = DIFFERS_BY_RANK.search(name) and name != VISIBLE
            self.set(key, None if launcher_may_set_it else value)
        elif self._scope.get(name) is None and name in self._changed:
            self.set(key, None)

    def _update(self, call: Call) -> None:
        for table in call.arguments:
            if isinstance(table, Container) and table.kind is dict and table.items is not None and not table.escaped:
                for key, value in zip(table.keys, table.items, strict=True):
                    self.set(key, value)
            else:
                self.lose()
        for name, value in call.keywords.items():
            self.set(None if name == MORE_ARGUMENTS else Known(name), value)

    @property
    def visible(self) -> str | None:
        """CUDA_VISIBLE_DEVICES as the program has set it. None while it has left it alone."""
        if VISIBLE not in self._changed and not self._scope.escaped:
            return None
        value = self._scope.get(VISIBLE)
        text = text_of(value)
        return text if text is not None and value.certain and not self._visible_is_lost else UNKNOWN

    @property
    def differs_from_the_probes(self) -> bool:
        return not all(map(FOR_THE_PROBE.fullmatch, self._changed))

    def replaced_for_the_gpu(self, named_unseen: Set[str]) -> str | None:
        """A variable of CUDA's whose given value the program may not keep."""
        return next((each for each in self._given_for_the_gpu if each in self._changed or each in named_unseen), None)

    def changes(self) -> dict[str, str | None]:
        """Of the variables that the probe needs."""
        found: dict[str, str | None] = {}
        for name in filter(FOR_THE_PROBE.fullmatch, self._changed):
            value = self._scope.get(name)
            found[name] = value.value if isinstance(value, Known) and value.certain else UNKNOWN
        if self._scope.escaped or "os.environ" in self._walk.escaped_names:
            found |= dict.fromkeys([*filter(FOR_THE_PROBE.fullmatch, self._scope.names), "variables"], UNKNOWN)
        elif self.own_code_was_missed:
            given = [name for name in filter(FOR_THE_PROBE.fullmatch, self._scope.names) if name != VISIBLE]
            found |= dict.fromkeys([*given, "variables"], UNKNOWN)
        if self.visible is not None:
            found[VISIBLE] = self.visible
        return {name: value if value is None else str(value) for name, value in found.items()}
