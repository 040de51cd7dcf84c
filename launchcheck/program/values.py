"""What the reader knows of a value. None stands for one that it knows nothing of."""

import ast
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from launchcheck.program.sources import Source

MOST_ITEMS = 64
_LONGEST_TEXT = 4096
_DEEPEST_BOX = 2


@dataclass(frozen=True)
class Known:
    """A number, a text, a path, a device or None."""

    value: Any
    certain: bool = True  # False when something that was not followed could have changed it
    origin: str = ""  # in the user's words: "the default of --cuda (train.py:8)"
    flag: str = ""  # the argument that would change it


@dataclass(frozen=True)
class ByRank:
    """A value that differs between the ranks of a host."""

    values: tuple[Any, ...]
    certain: bool = True


@dataclass(frozen=True)
class Device:
    """A torch.device."""

    type: str
    index: int | None

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"


@dataclass(frozen=True)
class Outside:
    """A module, function or class of an installed package, by its dotted name."""

    name: str


@dataclass(frozen=True)
class Made:
    """What an installed package's function returned."""

    maker: str


@dataclass(frozen=True)
class Member:
    """An attribute that is not the program's own: a tensor's shape, a parser's add_argument."""

    owner: Any
    name: str


@dataclass(eq=False)
class Box:
    """A list, tuple, set or dict. Every name for it shares this one object, as in the program."""

    kind: type
    items: list[Any] | None  # None once it has been changed
    keys: list[Any] = field(default_factory=list)  # a dict's
    exposed: bool = False  # code that is not followed has it


@dataclass(eq=False)
class Scope:
    """Names and their values: a module, a function's frame, an object, or what a parser returned."""

    names: dict[str, Any] = field(default_factory=dict)
    parent: "Scope | None" = None
    branch: object = None  # the uncertain branch in which it was made
    of_class: "OwnClass | None" = None
    folders: tuple[str, ...] = ()  # a package's
    exposed: bool = False  # code that is not followed has it
    volatile: set[str] = field(default_factory=set)  # names that a callback may set at any time
    declared: dict[str, "Scope"] = field(default_factory=dict)  # where `global` and `nonlocal` names live

    def holder(self, name: str) -> "Scope | None":
        if name in self.declared:
            return self.declared[name]
        return self if name in self.names else self.parent.holder(name) if self.parent else None

    def get(self, name: str) -> Any:
        value = self.names.get(name)
        return doubted(value) if (self.exposed and name != "__name__") or name in self.volatile else value

    @property
    def module(self) -> "Scope":
        return self.parent.module if self.parent else self


@dataclass(frozen=True)
class Own:
    """A function of the program's."""

    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    scope: Scope
    source: Source
    defaults: Box
    binding: str = "method"  # or staticmethod, classmethod, property
    defined_in: "OwnClass | None" = None
    bound_to: Any = None


@dataclass(eq=False)
class OwnClass:
    members: Scope
    base: "OwnClass | None" = None
    outside_bases: tuple[str, ...] = ()  # those of its own base too

    @property
    def lineage(self) -> "list[OwnClass]":
        return [self, *self.base.lineage] if self.base else [self]


def doubted(value: Any) -> Any:
    return replace(value, certain=False) if isinstance(value, Known | ByRank) else value


def decided(value: Any) -> bool | None:
    """Its truth, if that is certain and the same for every rank."""
    truth = computed(bool, [value])
    return truth.value if isinstance(truth, Known) and truth.certain else None


def text_of(value: Any) -> str | None:
    return value.value if isinstance(value, Known) and isinstance(value.value, str) else None


def by_rank(values: Sequence[Any], certain: bool = True) -> Known | ByRank:
    same = all(each == values[0] for each in values)
    return Known(values[0], certain) if same else ByRank(tuple(values), certain)


def computed(work: Callable[..., Any], parts: Sequence[Any]) -> Any:
    """`work` is one of Python's own pure functions, never the program's."""
    leaves: list[Known | ByRank] = []
    if not all(_gather(part, leaves, _DEEPEST_BOX) for part in parts):
        return None
    ranks = max((len(leaf.values) for leaf in leaves if isinstance(leaf, ByRank)), default=1)
    try:
        results = [work(*(_plain(part, rank) for part in parts)) for rank in range(ranks)]
    except Exception:
        return None
    if any(map(_is_too_large, results)):
        return None
    certain = all(leaf.certain for leaf in leaves)
    if any(each != results[0] for each in results):
        return None if isinstance(results[0], list | tuple | set | dict) else ByRank(tuple(results), certain)
    traced = next((leaf for leaf in leaves if isinstance(leaf, Known) and leaf.origin), Known(None))
    return boxed(Known(results[0], certain, traced.origin, traced.flag))


def boxed(known: Known) -> Any:
    if isinstance(known.value, list | tuple):
        items = [boxed(replace(known, value=each)) for each in known.value]
        return Box(type(known.value), items, exposed=not known.certain)
    return None if isinstance(known.value, set | dict) else known


def _gather(value: Any, leaves: list[Known | ByRank], depth: int) -> bool:
    if isinstance(value, Known | ByRank):
        leaves.append(value)
        return True
    if not isinstance(value, Box) or value.items is None or len(value.items) > MOST_ITEMS or not depth:
        return False
    if value.exposed or value.kind is dict:
        leaves.append(Known(None, certain=False))
    return all(_gather(each, leaves, depth - 1) for each in (*value.keys, *value.items))


def _plain(value: Any, rank: int) -> Any:
    if isinstance(value, Box):
        items = [_plain(each, rank) for each in value.items or ()]
        keys = [_plain(each, rank) for each in value.keys]
        return dict(zip(keys, items, strict=True)) if value.kind is dict else value.kind(items)
    return value.values[rank] if isinstance(value, ByRank) else value.value


def _is_too_large(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return len(value) > MOST_ITEMS
    return abs(value) > 2**64 if isinstance(value, int) else len(str(value)) > _LONGEST_TEXT


def _modulo(left: Any, right: Any) -> Any:
    if isinstance(left, str | bytes) and any(letter.isdigit() or letter == "*" for letter in _specifiers(str(left))):
        raise ValueError("a width could ask for any amount of memory")
    return left % right


def _specifiers(template: str) -> str:
    return "".join(part.lstrip("-+ #.")[:1] if part[:1] != "(" else "*" for part in template.split("%")[1:])


def _times(left: Any, right: Any) -> Any:
    return float(left) * float(right) if isinstance(left, float) else int.__mul__(left, operator.index(right))


def _is(left: Any, right: Any) -> bool:
    if not any(each is None or isinstance(each, bool) for each in (left, right)):
        raise ValueError("the identity of other values is the interpreter's business")
    return left is right


OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: _times, ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv,
    ast.Mod: _modulo, ast.USub: operator.neg, ast.Not: operator.not_, ast.Eq: operator.eq, ast.NotEq: operator.ne,
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge, ast.Is: _is,
    ast.IsNot: lambda left, right: not _is(left, right), ast.In: lambda item, whole: item in whole,
    ast.NotIn: lambda item, whole: item not in whole,
}  # fmt: skip
