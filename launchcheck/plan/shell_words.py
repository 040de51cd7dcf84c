"""Expands shell words from their syntax tree. Nothing is run: what that would take becomes an `unknown` value."""

import ast
import operator
import os
import re
from collections.abc import Callable
from typing import Any

from launchcheck.model.plan import UNKNOWN
from launchcheck.model.records import dataclass, field
from launchcheck.plan.context import unknown

_BREAK = "\0"  # between the fields of one word
_LONGEST_VALUE = 2**17
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.floordiv, ast.Mod: operator.mod,
}  # fmt: skip


def text_of(node: Any) -> str:
    return os.fsdecode(node.text)


@dataclass
class Variables:
    values: dict[str, str]
    exported: set[str]
    arguments: list[str]  # $0, $1, …
    unset_is_unknown: Callable[[str], bool]
    host: str
    arrays: dict[str, list[str]] = field(default_factory=dict)

    @property
    def env(self) -> dict[str, str]:
        return {name: value for name, value in self.values.items() if name in self.exported}

    def lookup(self, name: str) -> str | None:
        if name.isdecimal():
            return next(iter(self.arguments[int(name) :]), None)
        if name in ("@", "*"):
            return _BREAK.join(self.arguments[1:])
        if name in self.values:
            return self.values[name]
        return (
            unknown("$" + name) if self.unset_is_unknown(name) or not name.isidentifier() or name == "RANDOM" else None
        )

    def fields(self, node: Any) -> list[str]:
        """The words that an argument becomes."""
        text = self._expand(node, quoted=False)
        keeps_empty = node.type in ("string", "raw_string") and "@" not in text_of(node)
        return [word for word in text.split(_BREAK) if word or keeps_empty]

    def value(self, node: Any) -> str:
        """The right side of an assignment, which is not split."""
        return self._expand(node, quoted=True).replace(_BREAK, " ") if node else ""

    def _expand(self, node: Any, quoted: bool) -> str:
        kind, text = node.type, text_of(node)
        if kind in ("word", "number", "command_name", "$") and not node.named_children:
            text = re.sub(r"^~(?=/|$)", lambda _: self.values.get("HOME", "~"), text)
            return re.sub(r"\\(.)", lambda match: match[1].strip("\n"), text, flags=re.DOTALL)
        if kind == "raw_string":
            return text[1:-1]
        if kind in ("string", "concatenation", "command_name"):
            joined = (
                self._string(node)
                if kind == "string"
                else "".join(self._expand(part, quoted) for part in node.children)
            )
            return joined if len(joined) < _LONGEST_VALUE else unknown(text)
        if kind in ("simple_expansion", "expansion", "command_substitution"):
            value = self._substitution(node) if kind == "command_substitution" else self._parameter(text.strip())
            return value if quoted else re.sub(r"[ \t\n]+", _BREAK, value)
        return self._arithmetic(text[3:-2]) if kind == "arithmetic_expansion" else unknown(text)

    def _string(self, node: Any) -> str:
        source, at, parts = node.text, 1, []
        for child in node.named_children:
            if child.type != "string_content":
                start = child.start_byte - node.start_byte + len(child.text) - len(child.text.lstrip())
                parts += [_unescaped(source[at:start]), self._expand(child, quoted=True)]
                at = child.end_byte - node.start_byte
        return "".join([*parts, _unescaped(source[at:-1])])

    def _parameter(self, text: str) -> str:
        text = text.replace("${BASH_SOURCE[0]}", "${BASH_SOURCE}")
        array = re.fullmatch(r"\$\{(\w+)\[@\]\}", text)
        if array and array[1] in self.arrays:
            return _BREAK.join(self.arrays[array[1]])
        match = re.fullmatch(r"\$(\w+|[@*])|\$\{(\w+|[@*])(?:(:?)([-=?])([\"']?)(.*)\5)?\}", text, re.ASCII | re.DOTALL)
        if match is None:
            return unknown(text)
        name, default = match[1] or match[2], match[6]
        value = self.lookup(name)
        if match[4] not in ("-", "=") or (value is not None and (value or not match[3])):
            return value or ""
        value = self._parameter(default) if re.search(r"[$`\"']", default) else default
        if match[4] == "=":
            self.values[name] = value
        return value

    def _substitution(self, node: Any) -> str:
        """The few commands with which scripts find their own folder and host."""
        commands = [
            part
            for child in node.named_children
            for part in (child.named_children if child.type == "list" else [child])
        ]
        commands = [part.named_children[0] if part.type == "redirected_statement" else part for part in commands]
        cwd = self.values.get("PWD", "/")
        for command in commands:
            words = [
                word for part in command.named_children for word in self.fields(part) if word not in ("--", "-f", "-P")
            ]
            if command.type != "command" or not words or UNKNOWN in "".join(words):
                break
            if words[0] == "cd" and len(words) == 2:
                cwd = os.path.normpath(os.path.join(cwd, words[1]))
            elif command == commands[-1] and words == ["pwd"]:
                return cwd
            elif command == commands[-1] and words[0] == "hostname":
                return unknown(f"hostname@{self.host}")
            elif command == commands[-1] and len(words) == 2 and words[0] in ("dirname", "realpath", "readlink"):
                return (
                    os.path.dirname(words[1]) or "."
                    if words[0] == "dirname"
                    else os.path.realpath(os.path.join(cwd, words[1]))
                )
            else:
                break
        return unknown(text_of(node))

    def _arithmetic(self, text: str) -> str:
        plain = re.sub(r"\$?\{?([A-Za-z_]\w*)\}?", lambda match: self.lookup(match[1]) or "0", text).strip()
        try:
            return (
                unknown(text)
                if UNKNOWN in plain or len(plain) > 200
                else str(_calculate(ast.parse(plain, mode="eval").body))
            )
        except (SyntaxError, ValueError, KeyError, ZeroDivisionError):
            return unknown(text)


def _unescaped(literal: bytes) -> str:
    return re.sub(r'\\([$`"\\\n])', lambda match: match[1].strip("\n"), os.fsdecode(literal))


def _calculate(node: ast.expr) -> int:
    if isinstance(node, ast.BinOp):
        return _OPERATORS[type(node.op)](_calculate(node.left), _calculate(node.right))
    if isinstance(node, ast.Constant) and isinstance(node.value, int):
        return node.value
    raise ValueError
