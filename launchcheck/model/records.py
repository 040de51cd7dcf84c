"""`dataclass`, `field` and `replace` at a twentieth of their start-up cost.

The standard ones compile six functions for each class, which took more time than all the rest of `launchcheck plan`.
These share their functions. To type checkers and to the `dataclasses` module, the classes are dataclasses still.
"""

from typing import TYPE_CHECKING, Any, Callable, Dict, Tuple

__all__ = ["cached", "dataclass", "field", "field_names", "replace", "required_names"]


def field_names(kind: Any) -> Tuple[str, ...]:
    """Empty for what is no record."""
    return getattr(kind, "_record_fields", ())


def required_names(kind: Any) -> Tuple[str, ...]:
    return tuple(name for name in kind._record_fields if name not in kind._defaults and name not in kind._factories)


class _Factory:
    def __init__(self, default_factory: Callable[[], Any]) -> None:
        self.make = default_factory


def _init(self: Any, *values: Any, **named: Any) -> None:
    kind, state = type(self), self.__dict__
    names = kind._record_fields
    if len(values) == len(names) and not named:
        state.update(zip(names, values))
        return
    state.update(kind._defaults)
    state.update(zip(names, values), **named)
    for name, make in kind._factories.items():
        if name not in state:
            state[name] = make()
    if len(state) != len(names) or len(values) > len(names) or not kind._name_set.issuperset(named):
        raise TypeError(f"{kind.__name__} takes {', '.join(names)}")


def _values(self: Any) -> Tuple[Any, ...]:
    return tuple(map(self.__dict__.__getitem__, self._record_fields))


def _equals(self: Any, other: Any) -> Any:
    if type(other) is not type(self):
        return NotImplemented
    caches = len(self.__dict__) + len(other.__dict__) > 2 * len(self._record_fields)
    return _values(self) == _values(other) if caches else self.__dict__ == other.__dict__


def _show(self: Any) -> str:
    return f"{type(self).__qualname__}({', '.join(f'{name}={getattr(self, name)!r}' for name in self._record_fields)})"


def _refuse(self: Any, name: str, *_: Any) -> None:
    import dataclasses

    raise dataclasses.FrozenInstanceError(f"cannot assign to field {name!r}")


class _OnRequest:
    """What `dataclasses.fields`, `asdict` and `replace` look for, made when one of them first asks."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, _instance: Any, kind: Any) -> Any:
        import dataclasses

        given: Dict[str, Any] = {
            name: dataclasses.field(default_factory=make) for name, make in kind._factories.items()
        }
        twin = type(
            kind.__name__,
            (),
            {**kind._defaults, **given, "__annotations__": kind.__annotations__, "__module__": kind.__module__},
        )
        setattr(kind, self._name, getattr(dataclasses.dataclass(frozen=kind.__setattr__ is _refuse)(twin), self._name))
        return getattr(kind, self._name)


def _dataclass(kind: Any = None, *, frozen: bool = False, eq: bool = True) -> Any:
    if kind is None:
        return lambda kind: _dataclass(kind, frozen=frozen, eq=eq)
    kind._record_fields = names = tuple(kind.__annotations__)
    setattr(kind, "__match_args__", names)  # noqa: B010
    given = {name: vars(kind)[name] for name in names if name in vars(kind)}
    kind._name_set = frozenset(names)
    kind._factories = {name: value.make for name, value in given.items() if isinstance(value, _Factory)}
    kind._defaults = {name: value for name, value in given.items() if name not in kind._factories}
    kind.__init__, kind.__repr__ = _init, _show
    if eq:
        kind.__eq__, kind.__hash__ = _equals, (lambda self: hash(_values(self))) if frozen else None
    if frozen:
        kind.__setattr__ = kind.__delattr__ = _refuse
    for name in ("__dataclass_fields__", "__dataclass_params__"):
        setattr(kind, name, _OnRequest(name))
    return kind


def _replace(record: Any, **changes: Any) -> Any:
    if not record._name_set.issuperset(changes):
        raise TypeError(f"{type(record).__name__} has no field {', '.join(set(changes) - record._name_set)}")
    copy, state = object.__new__(type(record)), record.__dict__
    # What a cached property has added would be out of date.
    copy.__dict__.update(
        state if len(state) == len(record._name_set) else zip(record._record_fields, _values(record)), **changes
    )
    return copy


class _Cached:
    """`functools.cached_property`, which Python 3.7 lacks."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self._compute = compute

    def __get__(self, record: Any, _kind: Any) -> Any:
        return self if record is None else record.__dict__.setdefault(self._compute.__name__, self._compute(record))


if TYPE_CHECKING:
    from dataclasses import dataclass, field, replace
    from functools import cached_property as cached
else:
    cached, dataclass, field, replace = _Cached, _dataclass, _Factory, _replace
