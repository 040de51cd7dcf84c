"""The syntax tree, from tree-sitter's grammar of bash."""

import functools
import os
from collections.abc import Iterator
from typing import Any

Node = Any


@functools.cache
def _parser() -> Any:
    import tree_sitter
    import tree_sitter_bash

    return tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language()))


@functools.lru_cache(maxsize=64)
def parse(text: str) -> Node:
    return _parser().parse(os.fsencode(text)).root_node


def text_of(node: Node) -> str:
    return os.fsdecode(node.text)


def line_of(node: Node) -> int:
    return int(node.start_point[0]) + 1


def descendants(node: Node) -> Iterator[Node]:
    waiting = [node]
    while waiting:
        yield (node := waiting.pop())
        waiting += reversed(node.children)


def first_misread_line(text: str) -> int | None:
    root = parse(text)
    broken = (node for node in descendants(root) if node.is_error or node.is_missing) if root.has_error else ()
    return next(map(line_of, broken), None)


def heredoc_lines(text: str) -> set[int]:
    """Also those of quoted texts."""
    bodies = (node for node in descendants(parse(text)) if node.type in ("heredoc_body", "string", "raw_string"))
    return {line + 1 for body in bodies for line in range(body.start_point[0], body.end_point[0] + 1)}
