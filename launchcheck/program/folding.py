"""Constant folding: applies Python's own pure operations to known values, once for each rank."""

import ast
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from launchcheck.program.values import MOST_ITEMS, ByRank, Container, Known

_LONGEST_TEXT = 4096
_DEEPEST_NESTING = 2


def decided(value: Any) -> bool | None:
    """Its truth, if that is certain and the same for every rank."""
    truth = computed(bool, [value])
    return truth.value if isinstance(truth, Known) and truth.certain else None


def computed(work: Callable[..., Any], parts: Sequence[Any]) -> Any:
    """`work` is one of Python's own pure functions, never the program's."""
    leaves: list[Known | ByRank] = []
    if not all(_gather(part, leaves, _DEEPEST_NESTING) for part in parts):
        return None
    ranks = max((len(leaf.values) for leaf in leaves if isinstance(leaf, ByRank)), default=1)
    try:
        results = [work(*(_plain(part, rank) for part in parts)) for rank in range(ranks)]
    except Exception:
        return None
    if any(map(_is_too_large, results)):
        return None
    if isinstance(results[0], list | tuple) and any(map(_holds_a_mutable, parts)):
        return None  # the result would share that object, and here it would get a copy
    return _merge_ranks(results, leaves)


def _holds_a_mutable(value: Any) -> bool:
    items = value.items if isinstance(value, Container) else None
    return any(isinstance(each, Container) and each.kind is not tuple for each in items or ())


def _merge_ranks(results: Sequence[Any], leaves: Sequence[Known | ByRank]) -> Any:
    """One value from each rank's result. It takes its certainty and origin from the operands."""
    certain = all(leaf.certain for leaf in leaves)
    if any(each != results[0] for each in results):
        return None if isinstance(results[0], list | tuple | set | dict) else ByRank(tuple(results), certain)
    traced = next((leaf for leaf in leaves if isinstance(leaf, Known) and leaf.origin), Known(None))
    return from_constant(Known(results[0], certain, traced.origin, traced.flag))


def from_constant(known: Known) -> Any:
    if isinstance(known.value, list | tuple):
        items = [from_constant(replace(known, value=each)) for each in known.value]
        return Container(type(known.value), items, escaped=not known.certain)
    return None if isinstance(known.value, set | dict) else known


def _gather(value: Any, leaves: list[Known | ByRank], depth: int) -> bool:
    """Adds the constants in `value` to `leaves`. False if some part of it is unknown."""
    if isinstance(value, Known | ByRank):
        leaves.append(value)
        return True
    if not isinstance(value, Container) or value.items is None or len(value.items) > MOST_ITEMS or not depth:
        return False
    if value.escaped or value.kind is dict:
        leaves.append(Known(None, certain=False))
    return all(_gather(each, leaves, depth - 1) for each in (*value.keys, *value.items))


def _plain(value: Any, rank: int) -> Any:
    if isinstance(value, Container):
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
    """The first character after each % and its flags. A named field counts as *, which is refused too."""
    return "".join(part.lstrip("-+ #.")[:1] if part[:1] != "(" else "*" for part in template.split("%")[1:])


def _times(left: Any, right: Any) -> Any:
    """Numbers only: repeating a string or a list could take any amount of memory."""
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
