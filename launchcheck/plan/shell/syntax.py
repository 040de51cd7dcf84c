"""The syntax tree, from tree-sitter's grammar of bash."""

import functools
import os
import re
from collections.abc import Iterator
from typing import Any

Node = Any
_MOST_REPAIRS = 4
_NAME = re.compile(rb"[A-Za-z_]\w*|[0-9]")
_NAME_BETWEEN_OTHERS = re.compile(rb"\S\$\w+[^\w\s$]")
_BREAK_INSIDE_A_WORD = re.compile(rb"[^\s;&|()\\]\\\n[^\s;&|()<>]")
_HOLDS_TEXT = ("string", "string_content", "raw_string", "comment", "heredoc_body", "heredoc_content")
_CHANGES_THE_SHELL = re.compile(rb"source|\.|cd|pushd|eval|printf|read|let|shift|builtin|command")
_PLAIN_VARIABLE = re.compile(rb"\$(\w+|\{\w+(:-[\w./,-]*)?\}|@)|@")
_PLAIN_SYNTAX = frozenset({
    "program", "comment", "command", "command_name", "word", "number", "string", "string_content", "raw_string",
    "concatenation", "variable_assignment", "variable_name", "declaration_command", "redirected_statement",
    "file_redirect", "file_descriptor", "pipeline",
})  # fmt: skip


@functools.cache
def _parser() -> Any:
    import tree_sitter
    import tree_sitter_bash

    return tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language()))


@functools.lru_cache(maxsize=64)
def parse(text: str) -> Node:
    source = os.fsencode(text)
    for _ in range(_MOST_REPAIRS):
        root = _parser().parse(source).root_node
        mended = _with_braces(source, root) if _NAME_BETWEEN_OTHERS.search(source) else source
        if mended == source:
            break
        source = mended
    return root


def _with_braces(source: bytes, root: Node) -> bytes:
    """The grammar ends a word at the second $ of `$a/$b/$c`, and takes `b/` for text. `${b}` it reads right."""
    signs = (node for node in descendants(root) if node.type == "$" and node.parent.type != "simple_expansion")
    parts, done = [], 0
    for sign in signs:
        if name := _NAME.match(source, sign.end_byte):
            parts += [source[done : name.start()], b"{", name[0], b"}"]
            done = name.end()
    return b"".join([*parts, source[done:]])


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
    firsts = (next(map(line_of, broken), None), next(_lines_that_end_inside_a_word(text, root), None))
    return min(filter(None, firsts), default=None)


def _lines_that_end_inside_a_word(text: str, root: Node) -> Iterator[int]:
    """bash joins the two halves around a backslash at a line's end, and the grammar takes them for two words."""
    source = b"\n" * root.start_byte + root.text if "\\\n" in text else b""
    for found in _BREAK_INSIDE_A_WORD.finditer(source):
        node = root.descendant_for_byte_range(found.start() + 1, found.end() - 1)
        if node.type not in _HOLDS_TEXT:
            yield source.count(b"\n", root.start_byte, found.start()) + line_of(root)


def is_a_plain_list(text: str) -> bool:
    """Whether it only runs one command after another, with words and variables that are spelled out."""
    nodes = [node for node in descendants(parse(text)) if node.is_named]
    if any(node.type == "command_name" and _CHANGES_THE_SHELL.fullmatch(node.text) for node in nodes):
        return False
    return all(node.type in _PLAIN_SYNTAX or _PLAIN_VARIABLE.fullmatch(node.text) for node in nodes)


def heredoc_lines(text: str) -> set[int]:
    """Also those of quoted texts."""
    bodies = (node for node in descendants(parse(text)) if node.type in ("heredoc_body", "string", "raw_string"))
    return {line + 1 for body in bodies for line in range(body.start_point[0], body.end_point[0] + 1)}
