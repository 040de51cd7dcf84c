"""Dataclasses to JSON values and back, with every type checked on the way in.

A field's key is its name, unless its metadata gives a `json_key`. A class that is stored as one string has the methods
`to_text` and `from_text`.
"""

import dataclasses
import functools
import typing
from enum import Enum
from typing import Any, Dict, List, Sequence, Tuple, Type, TypeVar, Union

from launchcheck.model.errors import InputError

T = TypeVar("T")
_PLAIN = frozenset({str, int, float, bool, type(None)})
# In a compact list, an entry with this key holds only the fields in which it differs from the one before.
_AS_BEFORE = "^"


@functools.lru_cache(maxsize=None)
def _json_keys(kind: Any) -> Dict[str, str]:
    """By field name. Empty for what is no dataclass."""
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    return {field.name: field.metadata.get("json_key", field.name) for field in fields}


def field_names(kind: Any) -> Tuple[str, ...]:
    return tuple(_json_keys(kind))


def encode(value: Any, compact: bool = False) -> Any:
    """With `compact`, what the hosts or the ranks have in common is stored once."""
    kind: Any = type(value)
    if kind in _PLAIN:
        return value
    if kind is tuple or kind is list:
        return _encode_list(value, compact)
    if kind is dict:
        if _PLAIN.issuperset(map(type, value.values())):  # a job's variables, for each of thousands of ranks
            return dict(value)
        return {key: encode(item, compact) for key, item in value.items()}
    if isinstance(value, Enum):
        return value.value
    if hasattr(kind, "to_text"):
        return value.to_text()
    state = vars(value)
    return {
        key: state[name] if type(state[name]) in _PLAIN else encode(state[name], compact)
        for name, key in _json_keys(kind).items()
    }


def _encode_list(items: Sequence[Any], compact: bool) -> List[Any]:
    if compact and len(items) > 1 and dataclasses.is_dataclass(items[0]):
        return _differences(items)
    return [item if type(item) in _PLAIN else encode(item, compact) for item in items]


def _differences(records: Sequence[Any]) -> List[Any]:
    kind: Any = type(records[0])
    entries, keys, before = [encode(records[0], True)], _json_keys(kind), vars(records[0])
    for state in map(vars, records[1:]):
        entry = {
            key: encode(state[name], True)
            for name, key in keys.items()
            if state[name] is not before[name] and state[name] != before[name]
        }
        entry[_AS_BEFORE] = 1
        entries.append(entry)
        before = state
    return entries


def decode(kind: Type[T], value: Any, where: str = "") -> T:
    """Unknown keys are skipped and absent ones take their default, so a field can be added without a migration."""
    return typing.cast(T, _decode(kind, value, where or kind.__name__))


def _decode(kind: Any, value: Any, where: str, before: Any = None) -> Any:
    """`before` is the entry above this one, in a list."""
    if type(value) is kind and (kind in (str, bool) or (kind in (int, float) and abs(value) < 2**64)):
        return value  # most values, so they come first
    origin = getattr(kind, "__origin__", None)
    if origin is Union:  # always Optional
        return None if value is None else _decode(kind.__args__[0], value, where)
    if origin is tuple and isinstance(value, list):
        items: List[Any] = []
        for index, item in enumerate(value):
            items.append(_decode(kind.__args__[0], item, f"{where}[{index}]", items[-1] if items else None))
        return tuple(items)
    if origin is dict and isinstance(value, dict):
        return {key: _decode(kind.__args__[1], item, f"{where}.{key}") for key, item in value.items()}
    if isinstance(value, dict) and dataclasses.is_dataclass(kind) and not hasattr(kind, "from_text"):
        return _decode_fields(kind, value, where, before)
    try:
        return _decode_scalar(kind, value)
    except ValueError:
        raise InputError(f"{where} cannot be {value!r:.40}") from None


def _decode_scalar(kind: Any, value: Any) -> Any:
    given = type(value)
    if given in (int, float) and kind is float and abs(value) < 1e300:
        return float(value)
    if given is str and hasattr(kind, "from_text"):
        return kind.from_text(value)
    if given is str and isinstance(kind, type) and issubclass(kind, Enum):
        return kind(value)
    raise ValueError(value)


@functools.lru_cache(maxsize=None)
def _fields_by_key(kind: Any) -> Dict[str, Tuple[str, Any]]:
    types = typing.get_type_hints(kind)
    return {key: (name, types[name]) for name, key in _json_keys(kind).items()}


@functools.lru_cache(maxsize=None)
def _required_keys(kind: Any) -> List[str]:
    return [
        _json_keys(kind)[field.name]
        for field in dataclasses.fields(kind)
        if field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING
    ]


def _decode_fields(kind: Any, value: Dict[str, Any], where: str, before: Any) -> Any:
    known = _fields_by_key(kind)
    fields = {
        known[key][0]: _decode(known[key][1], item, f"{where}.{key}") for key, item in value.items() if key in known
    }
    if before and _AS_BEFORE in value:
        return dataclasses.replace(before, **fields)
    for key in _required_keys(kind):
        if key not in value:
            raise InputError(f"{where} lacks {key!r}")
    return kind(**fields)


def with_plain_strings(value: T) -> T:
    """A copy in which each enum member is its value. The public API hands out no type of ours in place of a `str`."""
    copy: Any = value
    if isinstance(value, Enum):
        copy = value.value
    elif isinstance(value, tuple):
        copy = tuple(map(with_plain_strings, value))
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        changes = {name: with_plain_strings(getattr(value, name)) for name in field_names(type(value))}
        copy = dataclasses.replace(value, **changes)
    return typing.cast(T, copy)
