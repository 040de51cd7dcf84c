"""Reads and writes of attributes and items: `owner.name` and `owner[key]`."""

import abc
import ast
import operator
import re
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any, Protocol

from launchcheck.program.calls import Call
from launchcheck.program.certainty import Certainty
from launchcheck.program.folding import computed
from launchcheck.program.harmless import Effect
from launchcheck.program.values import (
    Binding,
    ByRank,
    Class,
    Container,
    Device,
    External,
    ExternalObject,
    Function,
    Known,
    Member,
    Scope,
    bound,
    uncertain,
    unread,
)

_MANGLED = re.compile(r"^_[A-Z]\w*?(?=__)")  # from outside, Job's __load is _Job__load
_CHANGE_WHAT_RUNS = ("__class__", "__dict__", "__code__", "__defaults__", "__kwdefaults__")


def _may_have_a_setter(instance: Scope, name: str) -> bool:
    lineage = instance.of_class.lineage if instance.of_class else []
    return any(not isinstance(each.members.names.get(name, Known(None)), Known) for each in lineage)


class ExternalModel(Protocol):
    """What the walk asks about external code. `Observer` answers."""

    def named(self, name: str) -> Any: ...
    def call(self, call: Call) -> Any: ...
    def item(self, owner: External, key: Any) -> Any: ...
    def store_item(self, owner: External, key: Any, value: Any) -> None: ...
    def store(self, name: str, value: Any) -> None: ...
    def has_variable(self, key: Any) -> Any: ...
    def see_comparison(self, operands: Sequence[Any]) -> None: ...
    def see_remainder(self, dividend: ast.expr, divisor: Any) -> None: ...
    def lose_variables(self) -> None: ...
    def doubt_network_variables(self) -> None: ...
    def has_prepared(self) -> bool: ...
    def enter(self, manager: Any) -> None: ...


class Access(Certainty, abc.ABC):
    observer: ExternalModel

    @abc.abstractmethod
    def call_function(self, function: Function, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any: ...

    def _item(self, owner: Any, key: Any) -> Any:
        if isinstance(owner, External):
            return self.observer.item(owner, key)
        if not isinstance(owner, Container):
            return computed(operator.getitem, [owner, key]) or self.unknown_from(owner, key)
        if owner.items is None:
            return None
        if owner.kind is dict:
            return self._dict_item(owner, owner.items, key)
        return self._sequence_item(owner, owner.items, key)

    def _dict_item(self, owner: Container, items: list[Any], key: Any) -> Any:
        if owner.escaped:
            return None
        if isinstance(key, Known) and all(isinstance(each, Known) for each in owner.keys):
            found = [item for each, item in zip(owner.keys, items, strict=True) if each.value == key.value]
            if found and isinstance(found[-1], Known):
                if not key.certain:
                    self.escape(*items)
                return uncertain(found[-1])  # dicts of settings are often changed by code that is not followed
        return self._any_item(owner, key)

    def _sequence_item(self, owner: Container, items: list[Any], key: Any) -> Any:
        if isinstance(key, Known) and key.certain and not self.out_of_order:
            if type(key.value) is int and -len(items) <= key.value < len(items):
                return uncertain(items[key.value]) if owner.escaped else items[key.value]
            is_valid_slice = isinstance(key.value, slice) and computed(operator.getitem, [Known(""), key])
            if is_valid_slice:
                return Container(owner.kind, items[key.value], escaped=owner.escaped)
        return self._any_item(owner, key)

    def _any_item(self, owner: Container, key: Any) -> Any:
        """Any item may be the one that is taken, so all of them escape."""
        self.escape_contents(owner)
        value = computed(operator.getitem, [owner, key])
        return None if isinstance(value, Container) else value

    def _assign_item(self, owner: Any, key: Any, value: Any) -> None:
        if isinstance(owner, External):
            self.observer.store_item(owner, key, value)
        else:
            self.change(owner)
            self.escape(key, value)

    def attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, Scope):
            return self._scope_attribute(owner, name)
        if name in ("__name__", "__doc__", "__version__"):
            return None
        match owner:
            case External():
                return self.observer.named(f"{owner.name}.{name}")
            case Class():
                return self.member(owner, name, None)
            case Known(value=PurePosixPath()) if name == "parents":
                return computed(lambda path: tuple(path.parents), [owner])
            case Known(value=PurePosixPath()) if name in ("parent", "name", "stem", "suffix"):
                return computed(operator.attrgetter(name), [owner])
            case Known(value=Device()) | ByRank(values=(Device(), *_)) if name in ("type", "index"):
                return computed(operator.attrgetter(name), [owner])
            case Member(owner=ExternalObject()):
                return Member(owner.owner, name)
            case Member(owner=Scope(), name="__dict__") if name == "update":
                return Member(owner.owner, name)
            case Function() if name in ("__globals__", "__closure__"):
                self.patch(owner)
            case Member() | Function():
                self.escape(owner)
                return Member(None, name)
        return Member(owner, name)

    def _scope_attribute(self, owner: Scope, name: str) -> Any:
        if owner.is_patched and (name in owner.names or owner.would_hide(name)):
            # A config file is mostly there to replace the defaults. What the user has typed is still worth a warning.
            return owner.get(name) if getattr(owner.names.get(name), "is_typed", False) else None
        if name in owner.names:
            return self.look_up(owner, name)
        if name == "__dict__" and (owner.is_module or owner.of_class):
            self.patch(owner)
        if owner.of_class:
            return self.member(owner.of_class, name, owner)
        if owner.is_module:
            self.escape(owner.names.get("__getattr__"))
            return unread(name)
        return Member(owner, name)

    def member(self, kind: Class, name: str, instance: Scope | None, lineage: list[Class] | None = None) -> Any:
        """Looks a name up in a class and its bases. For `super()`, `lineage` has the classes to search."""
        if name == "__subclasses__":
            self.record_effect(Effect.ANYTHING, name)
        is_private = name.startswith("__") and not name.endswith("__")
        if is_private and kind.base:  # name mangling is not followed
            return self.unknown_from(kind, instance)
        if name in self.set_on_unknown_objects and (kind.members.escaped or (instance and instance.escaped)):
            return self.unknown_from(kind, instance)
        for ancestor in kind.lineage if lineage is None else lineage:
            if name in ancestor.members.names:
                return self._as_looked_up(ancestor.members.names[name], kind, instance)
        return Member(instance, name) if instance else self.unknown_from(kind)

    def _as_looked_up(self, found: Any, kind: Class, instance: Scope | None) -> Any:
        if isinstance(found, Function):
            method = bound(found, instance, kind)
            return self.call_function(method, [], {}) if found.binding is Binding.PROPERTY and instance else method
        if not isinstance(found, Known):
            return self.unknown_from(found)  # it may be a descriptor
        # A base such as Enum replaces a constant, and a dataclass only takes it as a default.
        is_plain = not (kind.external_bases or (instance and instance.escaped))
        return uncertain(found) if is_plain else None

    def assign_attribute(self, owner: Any, name: str, value: Any) -> None:
        name = _MANGLED.sub("", name)
        if isinstance(owner, External):
            self.observer.store(f"{owner.name}.{name}", value)
        elif isinstance(owner, Scope) and not name.startswith("__") and not _may_have_a_setter(owner, name):
            self.bind(owner, name, value)
        elif isinstance(owner, Class):
            self.escape(owner.members.names.get(name), value)
            self.bind(owner.members, name, None)
        elif name in _CHANGE_WHAT_RUNS:
            self.patch(owner)
            self.escape(value)
        else:
            self.escape(owner, value)
            self.set_on_unknown_objects.add(name)
            if isinstance(owner, Scope) and not name.startswith("__"):  # it may now hide the class's method
                self.bind(owner, name, None)
