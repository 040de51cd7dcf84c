"""Finds where the program picks its GPU, and whether it does so by its local rank."""

import ast
import re
from collections.abc import Iterator, Sequence

from launchcheck.model.program import DeviceChoice
from launchcheck.program.sources import Source

_LOCAL_RANK = re.compile(r"local_?rank|localid|local_process_index", re.IGNORECASE)
_ARITHMETIC = (ast.Mod, ast.Add, ast.Sub, ast.Mult, ast.FloorDiv)


def find_device_choice(files: Sequence[Source]) -> DeviceChoice | None:
    """The most telling line: one that remaps the local rank, else one that uses it, else any other choice."""
    choices: list[tuple[int, DeviceChoice]] = []
    for source in files:
        nodes = list(ast.walk(source.tree))
        assigned = _assignments(nodes)
        for node in nodes:
            index = _device_index(node)
            if index is not None:
                weight = _weigh(index, assigned)
            elif sets_visible_devices(node):
                weight = 2
            elif _is_the_cpu(node) and "cuda" not in ast.unparse(source.tree):
                weight = -1
            else:
                continue
            place = source.place(getattr(node, "lineno", 0))
            choices.append((weight, DeviceChoice(weight == 1, place, ast.unparse(node)[:100])))
    return max(choices, key=lambda choice: choice[0])[1] if choices else None


def _assignments(nodes: list[ast.AST]) -> dict[str, list[ast.expr]]:
    assigned: dict[str, list[ast.expr]] = {}
    for node in nodes:
        if isinstance(node, ast.Assign):
            for target in node.targets:
                if isinstance(target, ast.Name | ast.Attribute):
                    assigned.setdefault(ast.unparse(target), []).append(node.value)
    return assigned


def _device_index(node: ast.AST) -> ast.expr | None:
    """The N of set_device(N), .cuda(N), device("cuda", N), f"cuda:{N}" and "cuda:N"."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.args:
        first, name = node.args[0], node.func.attr
        if name in ("set_device", "set_device_index", "cuda"):
            return first
        if name == "device" and len(node.args) == 2 and _text(first) == "cuda":
            return node.args[1]
        if name == "format" and _text(node.func.value).startswith("cuda:{"):
            return first
        if name in ("device", "to") and re.fullmatch(r"cuda:\d+", _text(first)):
            return first
    if isinstance(node, ast.JoinedStr) and len(node.values) == 2 and _text(node.values[0]) == "cuda:":
        return node.values[1]
    if isinstance(node, ast.BinOp) and _text(node.left) in ("cuda:", "cuda:%d", "cuda:%s"):
        return node.right
    if isinstance(node, ast.Assign) and re.fullmatch(r"cuda:\d+", _text(node.value)):
        return node.value
    return None


def _text(node: ast.AST) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def _is_the_cpu(node: ast.AST) -> bool:
    return (
        isinstance(node, ast.Call)
        and getattr(node.func, "attr", "") == "device"
        and list(map(_text, node.args)) == ["cpu"]
    )


def sets_visible_devices(node: ast.AST) -> bool:
    if isinstance(node, ast.Subscript):
        return isinstance(node.ctx, ast.Store) and _text(node.slice) == "CUDA_VISIBLE_DEVICES"
    is_setter = isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ("setdefault", "putenv")
    return is_setter and any(_text(first) == "CUDA_VISIBLE_DEVICES" for first in getattr(node, "args", ())[:1])


def _weigh(index: ast.expr, assigned: dict[str, list[ast.expr]]) -> int:
    """2: computed from a rank; 1: a rank as it is; 0: anything else."""
    parts = list(_origins(index, assigned, depth=4))
    text = " ".join(ast.unparse(part) for part in parts)
    nodes = [node for part in parts for node in ast.walk(part)]
    computed = any(
        isinstance(node, ast.BinOp) and isinstance(node.op, _ARITHMETIC) and not _text(node.left) for node in nodes
    )
    looked_up = any(
        isinstance(node, ast.Subscript) and "rank" in ast.unparse(node.slice) and not _text(node.slice)
        for node in nodes
    )
    if computed or looked_up or "device_count" in text:
        return 2
    return 1 if _LOCAL_RANK.search(text) or re.search(r"\b(get_)?rank\b", text, re.IGNORECASE) else 0


def _origins(node: ast.expr, assigned: dict[str, list[ast.expr]], depth: int) -> Iterator[ast.expr]:
    yield node
    for part in ast.walk(node) if depth else ():
        if isinstance(part, ast.Name | ast.Attribute):
            for value in assigned.get(ast.unparse(part), ())[:4]:
                if not isinstance(value, ast.Call) or len(value.args) < 3:
                    yield from _origins(value, assigned, depth - 1)
