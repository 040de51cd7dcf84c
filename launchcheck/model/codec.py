"""Records to JSON values and back, with every type checked on the way in."""

import functools
import typing
from typing import Any, Dict, List, Sequence, Type, TypeVar, Union

from launchcheck.model.errors import InputError
from launchcheck.model.records import field_names, required_names

T = TypeVar("T")
_PLAIN = frozenset({str, int, float, bool, type(None)})
# In a compact list, an entry with this key holds only the fields in which it differs from the one before.
_AS_BEFORE = "^"


def encode(value: Any, compact: bool = False) -> Any:
    """With `compact`, what the hosts or the ranks have in common is stored once."""
    kind = type(value)
    if kind in _PLAIN:
        return value
    if kind is tuple or kind is list:
        if compact and len(value) > 1 and field_names(type(value[0])):
            return _differences(value)
        return [item if type(item) in _PLAIN else encode(item, compact) for item in value]
    state = value if kind is dict else vars(value)
    if _PLAIN.issuperset(map(type, state.values())) and (kind is dict or len(state) == len(field_names(kind))):
        return dict(state)
    return {
        key: state[key] if type(state[key]) in _PLAIN else encode(state[key], compact)
        for key in field_names(kind) or state
    }


def _differences(records: Sequence[Any]) -> List[Any]:
    entries, names, before = [encode(records[0], True)], field_names(type(records[0])), vars(records[0])
    for state in map(vars, records[1:]):
        entry = {
            name: encode(state[name], True)
            for name in names
            if state[name] is not before[name] and state[name] != before[name]
        }
        entry[_AS_BEFORE] = 1
        entries.append(entry)
        before = state
    return entries


def decode(kind: Type[T], value: Any, where: str = "") -> T:
    """Unknown keys are skipped and absent ones take their default, so a field can be added without a migration."""
    return typing.cast(T, _decode(kind, value, where or kind.__name__))


@functools.lru_cache(maxsize=None)
def _field_types(kind: Any) -> Dict[str, Any]:
    return typing.get_type_hints(kind)


def _decode(kind: Any, value: Any, where: str, before: Any = None) -> Any:
    if type(value) is kind and (kind is str or kind is bool or (kind is int and abs(value) < 2**64)):
        return value
    origin = getattr(kind, "__origin__", None)
    if origin is Union:
        return None if value is None else _decode(kind.__args__[0], value, where)
    if origin is tuple and isinstance(value, list):
        items: List[Any] = []
        for index, item in enumerate(value):
            items.append(_decode(kind.__args__[0], item, f"{where}[{index}]", items[-1] if items else None))
        return tuple(items)
    if origin is dict and isinstance(value, dict):
        return {key: _decode(kind.__args__[1], item, f"{where}.{key}") for key, item in value.items()}
    if field_names(kind) and isinstance(value, dict):
        return _decode_fields(kind, value, where, before)
    if kind is float and type(value) in (int, float) and abs(value) < 1e300:
        return float(value)
    raise InputError(f"{where} cannot be {value!r:.40}")


def _decode_fields(kind: Any, value: Dict[str, Any], where: str, before: Any) -> Any:
    types = _field_types(kind)
    fields = {name: getattr(before, name) for name in types} if before and _AS_BEFORE in value else {}
    for name in () if fields else required_names(kind):
        if name not in value:
            raise InputError(f"{where} lacks {name!r}")
    fields.update((key, _decode(types[key], item, f"{where}.{key}")) for key, item in value.items() if key in types)
    return kind(**fields)
