"""What the reader knows of an expression. None stands for a value that cannot be followed."""

import ast
import operator
import os
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath
from typing import Any

from launchcheck.model.records import dataclass, field, replace
from launchcheck.program.sources import Source

_LONGEST_TEXT = 4096


@dataclass(frozen=True)
class Known:
    """A number, text, path, None, or a list or dict of those."""

    value: Any
    certain: bool = True  # False when it holds on only some ways through the program
    origin: str = ""
    flag: str = ""


@dataclass(frozen=True)
class Outside:
    """Something of an installed package's, by its dotted name."""

    name: str


@dataclass(eq=False)
class Scope:
    """Names and their values: a module, a function's frame, an object, or what a parser returned."""

    names: dict[str, Any] = field(default_factory=dict)
    parent: "Scope | None" = None

    def find(self, name: str) -> Any:
        return self.names[name] if name in self.names else self.parent.find(name) if self.parent else None

    def has(self, name: str) -> bool:
        return name in self.names or bool(self.parent and self.parent.has(name))

    def lend(self, name: str) -> None:
        """A list or a dict that is handed to a function may come back changed."""
        held = self.names.get(name)
        if name not in self.names and self.parent:
            self.parent.lend(name)
        elif isinstance(held, Known) and isinstance(held.value, list | dict):
            self.names[name] = doubted(held) if isinstance(held.value, list) else None

    def above(self) -> "list[Scope]":
        return [self.parent, *self.parent.above()] if self.parent else []


@dataclass(frozen=True, eq=False)
class Own:
    """A function or a class of the program's."""

    node: ast.FunctionDef | ast.ClassDef
    scope: Scope
    source: Source
    bound_to: Scope | None = None
    constants: dict[str, Known] = field(default_factory=dict)  # a class's; never certain, as any code may change them


def doubted(value: Any) -> Any:
    return replace(value, certain=False) if isinstance(value, Known) else value


def escape(*values: Any) -> None:
    """Code that is not followed has them, and may change them."""
    for value in values:
        if isinstance(value, Scope):
            value.names |= {name: doubted(each) for name, each in value.names.items() if not name.startswith("__")}
        elif isinstance(value, Own):
            value.constants.clear()
        elif hasattr(value, "whole"):
            value.whole = False


def computed(work: Callable[..., Any], parts: Sequence[Any]) -> Known | None:
    """`work` is one of Python's own pure functions, never the program's."""
    if not all(isinstance(part, Known) for part in parts):
        return None
    try:
        value = work(*(part.value for part in parts))
    except Exception:
        return None
    if (
        isinstance(value, str | list | tuple)
        and len(value) > _LONGEST_TEXT
        or isinstance(value, int)
        and abs(value) > 2**64
    ):
        return None
    traced = next((part for part in parts if part.origin), Known(None))
    return Known(value, all(part.certain for part in parts), traced.origin, traced.flag)


def _format(template: Any, values: Any) -> Any:
    if isinstance(template, str) and any(
        letter.isdigit() or letter == "*" for letter in template.partition("%")[2][:9]
    ):
        raise ValueError("a width could ask for any amount of memory")
    return template % values


OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: _format,
    ast.USub: operator.neg, ast.Not: operator.not_, ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt,
    ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge, ast.Is: operator.is_, ast.IsNot: operator.is_not,
    ast.In: lambda item, whole: item in whole, ast.NotIn: lambda item, whole: item not in whole,
}  # fmt: skip
PURE_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "str": str, "int": int, "float": float, "bool": bool, "len": len, "list": list, "tuple": tuple, "os.fspath": os.fspath,
    "os.path.join": os.path.join, "os.path.dirname": os.path.dirname, "os.path.basename": os.path.basename,
    "os.path.normpath": os.path.normpath, "pathlib.Path": PurePosixPath, "pathlib.PosixPath": PurePosixPath,
}  # fmt: skip
PURE_METHODS = frozenset({
    "split", "strip", "rstrip", "lstrip", "lower", "upper", "startswith", "endswith", "join", "joinpath", "with_suffix",
    "with_name", "as_posix",
})  # fmt: skip
