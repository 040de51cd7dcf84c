"""Expands words. Nothing is run: what that would take becomes an `unknown` value."""

import abc
import glob
import os
import re

from launchcheck.model.plan import UNKNOWN
from launchcheck.plan.context import unknown
from launchcheck.plan.shell import patterns
from launchcheck.plan.shell.arithmetic import calculate
from launchcheck.plan.shell.state import ARRAY, NOUNSET, VALUE, State, any_words
from launchcheck.plan.shell.syntax import Node, parse, text_of

# While a word is put together, private-use characters stand for a break between fields, for a pair of quotes, and for
# the characters that quoting has made plain.
_BREAK, _QUOTES = "\ue000", "\ue001"
_SPECIAL = "*?[{,}"
_PLAIN = "".join(chr(0xE002 + place) for place in range(len(_SPECIAL)))
_QUOTE = str.maketrans(_SPECIAL, _PLAIN)
_QUOTE_BRACES = str.maketrans(_SPECIAL[3:], _PLAIN[3:])
_UNQUOTE = str.maketrans(_PLAIN, _SPECIAL, _QUOTES)
_EXPANSIONS = ("simple_expansion", "expansion", "command_substitution")
_MOST_WORDS = 256
_LONGEST_TRIMMED = 1024
_TILDE = re.compile(r"~[^/:]*")
_PARAMETER = re.compile(r"([#!]?)(\w+|[-@*#?$!])(?:\[([^\]]*)\])?(:?[-=+?]|##?|%%?|//?|:|\^\^|,,)?(.*)", re.ASCII | re.DOTALL)  # fmt: skip


class Words(abc.ABC):
    state: State

    @property
    @abc.abstractmethod
    def sees_files(self) -> bool:
        """Whether the files that lie here now are those that this line will find."""

    @abc.abstractmethod
    def output_of(self, node: Node) -> str: ...

    @abc.abstractmethod
    def fails_for_want_of(self, variable: str) -> None: ...

    @abc.abstractmethod
    def last_status(self) -> str | None: ...

    def fields(self, node: Node) -> list[str]:
        """The words that an argument becomes."""
        pieces = [piece for text in _braces(self._expand(node, quoted=False)) for piece in text.split(_BREAK) if piece]
        return [word for piece in pieces for word in self._matches(piece)]

    def value(self, node: Node | None) -> str:
        """The right side of an assignment, which is not split."""
        return self._expand(node, quoted=True).replace(_BREAK, " ").translate(_UNQUOTE) if node else ""

    def pattern(self, node: Node) -> str:
        """For patterns.py. It is unknown if a variable without quotes brings wildcards of its own."""
        texts = []
        for part in node.children if node.type == "concatenation" else [node]:
            texts.append(self._expand(part, quoted=True))
            if part.type in _EXPANSIONS and re.search(r"[*?\[]", texts[-1].translate(_UNQUOTE)):
                return unknown("pattern")
        return _as_pattern("".join(texts))

    def in_quotes(self, text: str) -> str:
        """The value of a text that stands inside ${…}, $((…)) or a here-document."""
        if not re.search(r"[$`\"'\\]", text):
            return text
        if re.fullmatch(r"'[^']*'", text):
            return text[1:-1]
        inside = text[1:-1] if re.fullmatch(r'"[^"]*"', text) else text
        root = parse(f'x="{inside}"')
        is_plain = not root.has_error and root.named_child_count == 1 and root.children[0].type == "variable_assignment"
        return self.value(root.children[0].child_by_field_name("value")) if is_plain else unknown(text)

    def _matches(self, piece: str) -> list[str]:
        word = piece.translate(_UNQUOTE)
        if not re.search(r"[*?]|\[.*\]", piece[:4096]) or UNKNOWN in word or word.startswith("-"):
            return [word]
        if not self.sees_files:
            return [any_words() if re.search("[*?]", piece) else word]
        pattern = _as_pattern(piece)
        if not patterns.is_understood(pattern) or any(
            self.state.get((VALUE, name)) for name in ("GLOBIGNORE", "BASHOPTS")
        ):
            return [any_words()]
        folder = "" if pattern.startswith("/") else os.path.join(self.state.cwd, "")
        paths = self.state.files.matching(glob.escape(folder) + pattern, _MOST_WORDS)
        found = [path.removeprefix(folder) for path in paths]
        return [any_words()] if len(found) == _MOST_WORDS else found or [word]

    def _expand(self, node: Node, quoted: bool) -> str:
        kind, text = node.type, text_of(node)
        if kind in ("raw_string", "ansi_c_string"):
            is_plain = kind == "raw_string" or "\\" not in text
            return _QUOTES + text[text.index("'") + 1 : -1].translate(_QUOTE) if is_plain else unknown("text")
        if kind == "string":
            return self._string(node)
        if kind in ("concatenation", "command_name") and node.children:
            return "".join(self._expand(part, quoted) for part in node.children)
        if kind in _EXPANSIONS:
            return self._substituted(node, quoted)
        if kind == "arithmetic_expansion":
            number = calculate(self.in_quotes(text.strip()[3:-2]), self.state) if "$((" in text else None
            return unknown("arithmetic") if number is None else str(number)
        if kind == "process_substitution":
            self.output_of(node)
            return unknown("a-pipe")
        if kind != "brace_expression" and re.search(r"(?<!\\)[$`].", text):
            return unknown(text)
        text = _TILDE.sub(lambda match: self._tilde(node, match), text)
        return re.sub(r"\\(.)", lambda match: match[1].strip("\n").translate(_QUOTE), text, flags=re.DOTALL)

    def _substituted(self, node: Node, quoted: bool) -> str:
        """$name, ${…} or $(…). Without quotes it is split into fields."""
        kind, text = node.type, text_of(node)
        value = self.output_of(node) if kind == "command_substitution" else self._parameter(text.strip())
        if quoted:
            return value.translate(_QUOTE)
        self.state.note_split(value)
        has_inner_quotes = kind == "expansion" and re.search("[\"']", text)  # which keep a part of it in one word
        if has_inner_quotes and re.search(r"\s", value):
            return any_words()
        if self.state.lookup("IFS") not in (None, " \t\n", unknown("IFS")) and value:
            return any_words()
        return re.sub(r"[ \t\n]+", _BREAK, value.replace(_QUOTES, "")).translate(_QUOTE_BRACES)

    def _tilde(self, node: Node, match: re.Match[str]) -> str:
        """bash expands it at the start of a word, and after the = and each : of what looks like an assignment."""
        word = node.parent if node.parent.type == "concatenation" else node
        before = os.fsdecode(word.text[: node.start_byte - word.start_byte]) + match.string[: match.start()]
        if word.parent.type == "variable_assignment":
            before = "name=" + before
        starts_a_path = re.fullmatch(r"([A-Za-z_]\w*\+?=(.*:)?)?", before, re.DOTALL)
        runs_into_next_part = match.end() == len(match.string) and node.end_byte < word.end_byte
        if not starts_a_path or runs_into_next_part:
            return match[0]
        home = self.state.lookup("HOME") if match[0] == "~" else None  # ~user and ~+ are not followed
        return home.translate(_QUOTE) if home else unknown("HOME")

    def _string(self, node: Node) -> str:
        source, at, parts = node.text, node.text.index(b'"') + 1, []
        for child in node.named_children:
            if child.type != "string_content":
                start = child.start_byte - node.start_byte + len(child.text) - len(child.text.lstrip())
                parts += [_unescaped(source[at:start]), self._expand(child, quoted=True)]
                at = child.end_byte - node.start_byte
        text = "".join([*parts, _unescaped(source[at:-1])])
        is_a_list = re.fullmatch(rb'"\$(@|\{@[^}]*\}|\{\w+\[@\][^}]*\})"', source)  # which may come to no word at all
        return text if is_a_list else _QUOTES + text

    def _parameter(self, text: str) -> str:
        if text == "$?" and (status := self.last_status()):
            return status
        match = _PARAMETER.fullmatch(text[2:-1] if text.startswith("${") else text[1:])
        if match is None or match[1] == "!" or (match[5] and not match[4]):
            return unknown(text)
        prefix, name, index, operator, operand = match.groups()
        if name in ("#", "-"):
            return self._count(self.state.arguments[1:]) if name == "#" else "hB"
        if name in ("@", "*") or index in ("@", "*"):
            return self._all_of(prefix, name, "*" in (name, index), operator, operand)
        value = self.state.lookup(name) if index is None else self._element(name, index)
        is_demanded = operator in ("?", ":?") or (not operator and index is None and self.state.get(NOUNSET) == "on")
        if is_demanded and (value is None or (operator == ":?" and not value)):
            self.fails_for_want_of(name)
        if prefix:
            return _length(name, value or "")
        return self._changed(name, value, operator, operand) if operator else value or ""

    def _count(self, words: tuple[str, ...]) -> str:
        return unknown("count") if self.state.are_uncounted(words) else str(len(words))

    def _all_of(self, prefix: str, name: str, as_one: bool, operator: str | None, operand: str) -> str:
        words = self.state.arguments[1:] if name in "@*" else self.state.get((ARRAY, name))
        if words is None:
            words = tuple(filter(None, [self.state.lookup(name)]))
        if prefix:
            return self._count(words)
        if operator == ":" and operand.isdecimal() and not self.state.are_uncounted(words):
            words = words[max(0, int(operand[:9]) - (name in "@*")) :]
        elif operator and not (operator in ("+", ":+") and name in operand):  # ${a[@]+"${a[@]}"} is just the array
            return any_words()
        if not as_one:
            return _BREAK.join(_QUOTES + word for word in words)
        separators = self.state.get((VALUE, "IFS"))
        if separators is None:
            return " ".join(words)
        return any_words() if UNKNOWN in separators else str(separators)[:1].join(words)

    def _element(self, name: str, index: str) -> str | None:
        words, number = self.state.get((ARRAY, name)), calculate(self.in_quotes(index), self.state)
        if words is None and number == 0:
            return self.state.lookup(name)
        if words is None or number is None or self.state.are_uncounted(words):
            return unknown(name)
        return str(words[number]) if -len(words) <= number < len(words) else None

    def _changed(self, name: str, value: str | None, operator: str, operand: str) -> str:
        if operator.lstrip(":") in ("-", "=", "+", "?"):
            return self._by_whether_set(name, value, operator, operand)
        text = self.in_quotes(operand)
        may_quote_a_wildcard = re.search("[\"']", operand) and re.search(r"[*?\[]", text)
        edited = None if may_quote_a_wildcard else _edited(value or "", operator, text)
        return unknown(name) if edited is None else edited

    def _by_whether_set(self, name: str, value: str | None, operator: str, operand: str) -> str:
        """${name-…}, ${name=…}, ${name+…} and ${name?…}. With a colon, an empty value counts as unset."""
        if operator.startswith(":") and not value:
            value = None
        if operator[-1] == "+":
            if value is None:
                return ""
            return unknown(name) if value.startswith(UNKNOWN) else self._alternative(name, operand)
        if value is not None:
            return value
        if operator[-1] == "?":
            return unknown(name)
        default = self._alternative(name, operand)
        if operator[-1] == "=":
            self.state.assign(name, default)
        return default

    def _alternative(self, name: str, operand: str) -> str:
        """Whether a ~ in it is expanded depends on the quotes around the whole, which are not followed."""
        return unknown(name) if re.search("(^|:)~", operand) else self.in_quotes(operand)


def _length(name: str, value: str) -> str:
    return unknown(name) if UNKNOWN in value else str(len(value))


def _as_pattern(text: str) -> str:
    """Escapes the wildcards that were quoted."""
    return re.sub(f"[{_PLAIN}]", lambda match: glob.escape(match[0].translate(_UNQUOTE)), text.replace(_QUOTES, ""))


def _edited(value: str, operator: str, operand: str) -> str | None:
    """${name#…}, ${name%…}, ${name/…/…}, ${name:…}, ${name^^} and ${name,,}."""
    if UNKNOWN in value + operand or len(value) > _LONGEST_TRIMMED:
        return None
    if operator in ("^^", ",,"):
        return None if operand else value.upper() if operator == "^^" else value.lower()
    if operator == ":":
        span = re.fullmatch(r"([0-9]{1,9})(?::([0-9]{1,9}))?", operand)
        return value[int(span[1]) :][: int(span[2]) if span[2] else None] if span else None
    if operator[0] == "/":
        old, _, new = operand.partition("/")
        is_plain = old and not re.search(r"[*?\[#%\\&]", operand)
        return value.replace(old, new, -1 if operator == "//" else 1) if is_plain else None
    return patterns.trimmed(value, operator, operand)


def _braces(text: str) -> list[str]:
    """a{b,c} and {1..3}. With more than one pair it is not worked out."""
    found = list(re.finditer(r"\{([^{}]*(?:,|\.\.)[^{}]*)\}", text[:4096])) if "{" in text else []
    if not found:
        return [text]
    inside, before, after = found[0][1], text[: found[0].start()], text[found[0].end() :]
    span = re.fullmatch(r"(0|[1-9][0-9]{0,8})\.\.([1-9][0-9]{0,8})", inside)
    numbers = range(int(span[1]), int(span[2]) + 1) if span else ()
    if len(found) > 1 or "{" in before or not ("," in inside or 0 < len(numbers) <= _MOST_WORDS):
        return [any_words()]
    return [f"{before}{each}{after}" for each in numbers or inside.split(",")]


def _unescaped(literal: bytes) -> str:
    return re.sub(r'\\([$`"\\\n])', lambda match: match[1].strip("\n"), os.fsdecode(literal)).translate(_QUOTE)
