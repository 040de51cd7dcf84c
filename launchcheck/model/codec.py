"""Dataclasses to JSON values and back, with every type checked on the way in."""

import dataclasses
import functools
import math
import typing
from typing import Any, Dict, Type, TypeVar, Union

from launchcheck.model.errors import InputError

T = TypeVar("T")


def encode(value: Any) -> Any:
    if isinstance(value, (str, int, float)) or value is None:
        return value
    if isinstance(value, (tuple, list)):
        return [encode(item) for item in value]
    return {key: encode(item) for key, item in (value if isinstance(value, dict) else vars(value)).items()}


def decode(kind: Type[T], value: Any, where: str = "") -> T:
    """Unknown keys are skipped and absent ones take their default, so a field can be added without a migration."""
    return typing.cast(T, _decode(kind, value, where or kind.__name__))


@functools.lru_cache(maxsize=None)
def _field_types(kind: Any) -> Dict[str, Any]:
    return typing.get_type_hints(kind)


def _decode(kind: Any, value: Any, where: str) -> Any:
    origin = getattr(kind, "__origin__", None)
    if origin is Union:
        return None if value is None else _decode(kind.__args__[0], value, where)
    if origin is tuple and isinstance(value, list):
        return tuple(_decode(kind.__args__[0], item, f"{where}[{index}]") for index, item in enumerate(value))
    if origin is dict and isinstance(value, dict):
        return {key: _decode(kind.__args__[1], item, f"{where}.{key}") for key, item in value.items()}
    if dataclasses.is_dataclass(kind) and isinstance(value, dict):
        return _decode_fields(kind, value, where)
    if kind is float and type(value) in (int, float) and abs(value) < 1e300 and math.isfinite(value):
        return float(value)
    if kind is not float and type(value) is kind and (kind is not int or abs(value) < 2**64):
        return value
    raise InputError(f"{where} cannot be {value!r:.40}")


def _decode_fields(kind: Any, value: Dict[str, Any], where: str) -> Any:
    types = _field_types(kind)
    for field in dataclasses.fields(kind):
        if field.name not in value and field.default is field.default_factory is dataclasses.MISSING:
            raise InputError(f"{where} lacks {field.name!r}")
    return kind(**{key: _decode(types[key], item, f"{where}.{key}") for key, item in value.items() if key in types})
