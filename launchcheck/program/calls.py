"""A call of something that is not the program's own, and the value of one that only computes."""

import ast
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple, Protocol

from launchcheck.model.program import UseKind
from launchcheck.program.folding import computed
from launchcheck.program.values import ByRank, Container, Device, External, Known

_PURE_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "str": str, "int": int, "float": float, "bool": bool, "len": len, "list": list, "tuple": tuple, "min": min, "max": max,
    "os.fspath": os.fspath, "os.path.join": os.path.join, "os.path.dirname": os.path.dirname, "os.path.split": os.path.split,
    "os.path.basename": os.path.basename, "os.path.normpath": os.path.normpath, "os.path.splitext": os.path.splitext,
    "pathlib.Path": PurePosixPath, "pathlib.PosixPath": PurePosixPath,
}  # fmt: skip
_PURE_METHODS = frozenset({
    "split", "strip", "rstrip", "lstrip", "lower", "upper", "startswith", "endswith", "join", "joinpath", "with_suffix",
    "with_name", "as_posix",
})  # fmt: skip

_MORE_THAN_A_POSITION = re.compile(r"\{[^}]*[^}\d][^}]*\}")  # a format field other than {} or {0}

# A call has this keyword when some of its arguments, from *args or **kwargs, are unknown. No real keyword can equal it.
MORE_ARGUMENTS = "**"
UNKNOWN_ARGUMENTS = {MORE_ARGUMENTS: None}
RealPath = Callable[[str], str]  # os.path.realpath, among the job's files


class Call(NamedTuple):
    node: ast.AST
    name: str  # dotted, for a function of an installed package's
    method: str  # for a method of an object
    owner: Any  # that object
    arguments: Sequence[Any]
    keywords: Mapping[str, Any]

    def first(self, *keywords: str) -> Any:
        if self.arguments:
            return self.arguments[0]
        return next((self.keywords[each] for each in keywords if each in self.keywords), None)

    def given(self, keyword: str, position: int | None = None, default: Any = None) -> Any:
        if position is not None and position < len(self.arguments):
            return self.arguments[position]
        return self.keywords.get(keyword, None if self.has_unknown_arguments else Known(default))

    @property
    def has_unknown_arguments(self) -> bool:
        return MORE_ARGUMENTS in self.keywords

    @property
    def values(self) -> list[Any]:
        return [*self.arguments, *self.keywords.values()]

    @property
    def last_word(self) -> str:
        return self.method or self.name.rpartition(".")[2]


class RecordUse(Protocol):
    def __call__(self, kind: UseKind, value: str, known: Known = ..., certain: bool = ..., **more: Any) -> None: ...


def _device(kind: Any, index: int | None = None) -> Device:
    if type(kind) is int:
        return Device("cuda", kind)
    name, _, number = str(kind).partition(":")
    return Device(name, int(number) if number else index)


def pure_value(call: Call, cwd: Known | None, home: Any, realpath: RealPath) -> Any:
    """None for a call that does more than compute, or whose value is not known."""
    if call.name == "torch.device":
        return computed(_device, call.values)
    if call.keywords:
        return None
    if call.name:
        return _function_value(call.name, call.arguments, cwd, home, realpath)
    return _method_value(call, cwd, home, realpath)


def _function_value(name: str, arguments: Sequence[Any], cwd: Known | None, home: Any, realpath: RealPath) -> Any:
    match name:
        case "os.getcwd":
            return computed(str, [cwd])
        case "pathlib.Path.cwd":
            return computed(PurePosixPath, [cwd])
        case "os.path.abspath":
            return computed(lambda path, folder: os.path.normpath(os.path.join(folder, path)), [*arguments, cwd])
        case "os.path.realpath":
            return computed(lambda path, folder: realpath(os.path.join(folder, path)), [*arguments, cwd])
        case "os.path.expanduser":
            return computed(_at_home, [*arguments, home])
        case "min" | "max" if len(arguments) > 1 and any(isinstance(each, Container) for each in arguments):
            return None  # it would be one of those lists, and not a copy
        case "map" if len(arguments) == 2 and arguments[0] == External("int"):
            return computed(lambda texts: [int(text) for text in texts], arguments[1:])
    return computed(_PURE_FUNCTIONS[name], arguments) if name in _PURE_FUNCTIONS else None


def _method_value(call: Call, cwd: Known | None, home: Any, realpath: RealPath) -> Any:
    """For the methods of strings and paths."""
    owner, method = call.owner, call.method
    sample = owner.values[0] if isinstance(owner, ByRank) else getattr(owner, "value", None)
    if not isinstance(sample, str | PurePosixPath):
        return None
    match method:
        case "resolve":
            return computed(lambda path, folder: PurePosixPath(realpath(str(folder / path))), [owner, cwd])
        case "absolute":
            return computed(lambda path, folder: folder / path, [owner, cwd])
        case "expanduser":
            return computed(_at_home, [owner, home])
        case "format" if not _MORE_THAN_A_POSITION.search(str(sample)):
            return computed(str.format, [owner, *call.arguments])
    if method in _PURE_METHODS:
        return computed(lambda receiver, *rest: getattr(receiver, method)(*rest), [owner, *call.arguments])
    return None


def _at_home(path: Any, home: str) -> Any:
    text = str(path)
    return type(path)(home + text[1:] if (text + "/").startswith("~/") else os.path.expanduser(text))
