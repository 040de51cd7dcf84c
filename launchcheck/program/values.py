"""The abstract values of the walk. None stands for a value that is unknown."""

import ast
import builtins
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

from launchcheck.program.sources import Source

MOST_ITEMS = 64


@dataclass(frozen=True)
class Known:
    """A number, a text, a path, a device or None."""

    value: Any
    certain: bool = True  # False when something that was not followed could have changed it
    origin: str = ""  # in the user's words: "the default of --cuda (train.py:8)"
    flag: str = ""  # the argument that would change it
    is_typed: bool = False  # it is a parser's value for words of the command, and no default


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
class External:
    """A module, function or class of an installed package, by its dotted name."""

    name: str


@dataclass(frozen=True)
class ExternalObject:
    """What an installed package's function returned."""

    maker: str


@dataclass(frozen=True)
class Member:
    """An attribute that is not the program's own: a tensor's shape, a parser's add_argument."""

    owner: Any
    name: str


@dataclass(eq=False)
class Container:
    """A list, tuple, set or dict. Every name for it shares this one object, as in the program."""

    kind: type
    items: list[Any] | None  # None once it has been changed
    keys: list[Any] = field(default_factory=list)  # a dict's
    escaped: bool = False  # code that is not followed has it


@dataclass(eq=False)
class Scope:
    """Names and their values: a module, a function's frame, an object, or what a parser returned."""

    names: dict[str, Any] = field(default_factory=dict)
    parent: "Scope | None" = None
    branch: object = None  # the uncertain branch in which it was made
    of_class: "Class | None" = None
    folders: tuple[str, ...] = ()  # a package's
    is_class_body: bool = False
    escaped: bool = False  # code that is not followed has it
    is_patched: bool = False  # any of its attributes may have been replaced, even a method
    volatile: set[str] = field(default_factory=set)  # names that a callback may set at any time
    read_later: set[str] = field(default_factory=set)  # names that a callback may read at any time
    declared: dict[str, "Scope"] = field(default_factory=dict)  # where `global` and `nonlocal` names live

    def holder(self, name: str) -> "Scope | None":
        if name in self.declared:
            return self.declared[name]
        if name in self.names:
            return self
        return self.parent.holder(name) if self.parent else None

    def get(self, name: str) -> Any:
        value = self.names.get(name)
        return uncertain(value) if (self.escaped and name != "__name__") or name in self.volatile else value

    def would_hide(self, name: str) -> bool:
        """Whether the name may mean something else where it is not set here."""
        if self.of_class:
            return any(name in each.members.names for each in self.of_class.lineage)
        return self.is_class_body or (self.is_module and hasattr(builtins, name))

    @property
    def is_module(self) -> bool:
        return "__file__" in self.names or bool(self.folders)

    @property
    def for_inner_scopes(self) -> "Scope":
        """What lies inside a class does not see the class's names."""
        return self.parent if self.is_class_body and self.parent else self

    @property
    def module(self) -> "Scope":
        return self.parent.module if self.parent else self


class Binding(Enum):
    """What a function becomes when it is looked up on a class or an instance."""

    METHOD = auto()
    STATIC_METHOD = auto()
    CLASS_METHOD = auto()
    PROPERTY = auto()


@dataclass(frozen=True)
class Function:
    """A function of the program's."""

    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    scope: Scope
    source: Source
    defaults: Container
    binding: Binding = Binding.METHOD
    defined_in: "Class | None" = None
    bound_to: Any = None


@dataclass(eq=False)
class Class:
    """A class of the program's."""

    members: Scope
    base: "Class | None" = None
    external_bases: tuple[str, ...] = ()  # those of its own base too
    node: ast.ClassDef | None = None

    @property
    def lineage(self) -> "list[Class]":
        return [self, *self.base.lineage] if self.base else [self]


def unread(name: str) -> External:
    """Something from code that was not read. The question mark keeps its name from matching any known package."""
    return External("?" + name)


def methods_of(kind: Class, instance: Scope) -> list[Function]:
    members = [each for ancestor in kind.lineage for each in ancestor.members.names.values()]
    return [bound(each, instance, kind) for each in members if isinstance(each, Function)]


def bound(function: Function, instance: Scope | None, kind: Class) -> Function:
    """The bound method that looking up `function` on the instance, or on the class, gives."""
    first = {Binding.STATIC_METHOD: None, Binding.CLASS_METHOD: kind}.get(function.binding, instance)
    return Function(
        function.node,
        function.scope,
        function.source,
        function.defaults,
        function.binding,
        function.defined_in,
        function.bound_to or first,
    )


def uncertain(value: Any) -> Any:
    return replace(value, certain=False) if isinstance(value, Known | ByRank) else value


def text_of(value: Any) -> str | None:
    return value.value if isinstance(value, Known) and isinstance(value.value, str) else None


def texts_in(value: Any) -> list[str]:
    """The known strings in a container, or the value itself if it is one."""
    items = value.items if isinstance(value, Container) else [value]
    return list(filter(None, map(text_of, items or ())))


def count_in(value: Any) -> int:
    """The whole number that it holds, or 0."""
    return int(value.value) if isinstance(value, Known) and re.fullmatch("[0-9]{1,9}", str(value.value)) else 0


def items_or_itself(value: Any) -> list[Any]:
    """For an argument that may be one value or a list of them."""
    if not isinstance(value, Container) or value.kind is dict or value.items is None:
        return [value]
    return [uncertain(each) if value.escaped else each for each in value.items]


def by_rank(values: Sequence[Any], certain: bool = True) -> Known | ByRank:
    same = all(each == values[0] for each in values)
    return Known(values[0], certain) if same else ByRank(tuple(values), certain)
