"""The shell's variables, functions and folder, and what they hold after a branch that may not be taken."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

from launchcheck.model.plan import UNKNOWN
from launchcheck.plan.context import UNKNOWN_VALUE, Context, unknown

VALUE, EXPORTED, ARRAY, FUNCTION = "value", "exported", "array", "function"
Key = tuple[str, str]
ARGUMENTS: Key = (ARRAY, "@")  # from $0 on
FOLDER: Key = (VALUE, ".")
NOUNSET: Key = (VALUE, "-u")  # "on" under `set -u`
Changes = dict[Key, list[Any]]  # the value before a branch, and then each new one
_LONGEST_VALUE = 2**15
_SET_BY_THE_SHELL = re.compile(r"BASH\w*|S?RANDOM|SECONDS|LINENO|EPOCH\w+|HOSTNAME|(OS|HOST|MACH)TYPE|GROUPS|SHELL(OPTS)?|SHLVL|TERM|IFS|PS4|DIRSTACK|\w*UID|PPID|FUNCNAME|OPT\w+|REPLY|PIPESTATUS|_")  # fmt: skip
# `mpirun` may be any maker's, so these include the variables of launchers that launchcheck does not know.
_SET_BY_A_LAUNCHER = re.compile(
    r"(SLURMD?|OMPI|PMIX?|PRTE|MPI|MPIR|MPIRUN|I_MPI|HYDRA|MV2|MVP|PALS|ALPS|JSM|FLUX|HOROVOD|TORCHELASTIC|MASTER|LOCAL|GROUP"
    r"|ROLE|CROSS)_\w+|CUDA_VISIBLE_DEVICES"
)


class State:
    def __init__(self, context: Context) -> None:
        self.context = context  # its env and cwd are those of the start
        self.files = context.files
        self._held: dict[Key, Any] = {(VALUE, name): value for name, value in context.env.items()}
        self._held |= {(EXPORTED, name): True for name in context.env}
        self._held |= dict.fromkeys((FOLDER, (VALUE, "PWD")), _folder_as_named(context))
        self._branches: list[Changes] = []
        self._assigned: set[Key] = set()  # by the script, and still known
        self._prefixes: set[str] = set()  # of the names that the script has assigned
        self._split = {any_words()}  # the placeholders that need not stand for one word
        self.any_may_be_set = context.opaque
        self.exports_all = False
        self.integers: set[str] = set()  # after `declare -i`, bash calculates what they are given

    def get(self, key: Key) -> Any:
        return self._held.get(key)

    def put(self, key: Key, value: Any) -> None:
        """None unsets it."""
        if self._branches:
            self._branches[-1].setdefault(key, [self._held.get(key)]).append(value)
        self._held[key] = value

    @property
    def cwd(self) -> str:
        return str(self._held[FOLDER])

    @property
    def arguments(self) -> tuple[str, ...]:
        return tuple(self._held[ARGUMENTS])

    @property
    def env(self) -> dict[str, str]:
        exported = [name for (kind, name), is_set in self._held.items() if kind == EXPORTED and is_set]
        return {name: value for name in exported if (value := self._held.get((VALUE, name))) is not None}

    def lookup(self, name: str) -> str | None:
        if name.isdecimal():
            before = self.arguments[1 : int(name[:9]) + 1]
            return unknown(name) if self.are_uncounted(before) else next(iter(self.arguments[int(name[:9]) :]), None)
        if (array := self._held.get((ARRAY, name))) is not None:
            return str(array[0]) if array else None
        if (value := self._held.get((VALUE, name))) is not None:
            return str(value)
        was_unset = (VALUE, name) in self._assigned
        return unknown(name) if not was_unset and self._may_be_set(name) else None

    def note_split(self, value: str) -> None:
        """It is expanded without quotes, so each unknown part of it may come to any number of words."""
        self._split.update(UNKNOWN_VALUE.findall(value))

    def are_uncounted(self, words: Sequence[str]) -> bool:
        return any(not self._split.isdisjoint(UNKNOWN_VALUE.findall(word)) for word in words if UNKNOWN in word)

    def _may_be_set(self, name: str) -> bool:
        context = self.context
        is_a_launchers = context.in_task or (context.in_batch_script and name.startswith("SLURM"))
        by_others = _SET_BY_THE_SHELL.fullmatch(name) or (is_a_launchers and _SET_BY_A_LAUNCHER.fullmatch(name))
        by_slurm = context.in_batch_script and name in ("TMPDIR", "ENVIRONMENT", "GPU_DEVICE_ORDINAL")
        return bool(self.any_may_be_set or by_others or by_slurm or not name.isidentifier())

    def assign(self, name: str, value: str | None, exports: bool = False) -> None:
        if name in self.integers and value is not None and not re.fullmatch("0|[1-9][0-9]{0,17}", value):
            value = unknown(name)
        self.put((VALUE, name), value if value is None or len(value) < _LONGEST_VALUE else unknown(name))
        self._assigned.add((VALUE, name))
        self._prefixes.add(name.partition("_")[0] + "_")
        if self._held.get((ARRAY, name)) is not None:
            self.put((ARRAY, name), None if value is None else (any_words(),))
        if exports or self.exports_all or value is None:
            self.put((EXPORTED, name), value is not None)

    def assign_array(self, name: str, words: Sequence[str]) -> None:
        self.put((ARRAY, name), tuple(words) if len(words) < 1024 else (any_words(),))
        self._assigned.add((ARRAY, name))

    def sets_any(self, prefix: str) -> bool:
        return prefix in self._prefixes

    def lose_variables(self) -> None:
        """After shell code that was not read."""
        self.any_may_be_set = True
        self.put(NOUNSET, None)  # as `eval "$saved_options"` may do
        for key in self._assigned:
            self.put(key, _unknown_for(key))
        self._assigned.clear()

    def keep_only_the_environment(self) -> None:
        """As a new shell finds it."""
        for (kind, name), value in list(self._held.items()):
            is_inherited = kind == EXPORTED or (kind, name) == FOLDER or self._held.get((EXPORTED, name))
            if value is not None and not is_inherited and name != "PWD":
                self.put((kind, name), None)

    @contextlib.contextmanager
    def branch(self) -> Iterator[Changes]:
        """What it changes is undone at its end, as after a subshell, until `join` or `keep` takes it up."""
        changes: Changes = {}
        self._branches.append(changes)
        try:
            yield changes
        finally:
            self._branches.pop()
            for key, (before, *_) in changes.items():
                self._held[key] = before

    def keep(self, changes: Changes) -> None:
        for key, values in changes.items():
            self.put(key, values[-1])

    def join(self, ways: Sequence[Changes], may_stop_halfway: bool = False) -> None:
        for key in dict.fromkeys(key for way in ways for key in way):
            options = [way[key][-1] if key in way else self._held.get(key) for way in ways]
            options += [value for way in ways for value in way.get(key, ())] if may_stop_halfway else []
            if all(each == options[0] for each in options):
                self.put(key, options[0])
            elif key == ARGUMENTS:
                self.put(key, (self.arguments[0], any_words()))
            elif key[0] == FUNCTION:
                self.put(key, next(filter(None, options)) if options.count(None) == len(options) - 1 else None)
            else:
                self.put(key, _unknown_for(key))


def _folder_as_named(context: Context) -> str:
    """A shell keeps the links in the PWD that it inherits, and `cd ..` goes back through them."""
    named = context.env.get("PWD", "")
    is_another_name = named != context.cwd and named.startswith("/") and "\0" not in named
    return named if is_another_name and context.files.realpath(named) == context.cwd else context.cwd


def any_words() -> str:
    """Stands for a list whose length is not known."""
    return unknown("@")


def _unknown_for(key: Key) -> Any:
    kind, name = key
    return True if kind == EXPORTED else (any_words(),) if kind == ARRAY else unknown(name)
