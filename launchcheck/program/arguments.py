"""Rebuilds the program's argparse parser from its calls, and gives the real argparse the command's arguments."""

import argparse
import contextlib
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any, NoReturn

from launchcheck.model.plan import UNKNOWN
from launchcheck.program.values import Box, ByRank, Known, Outside, Scope, boxed, by_rank, computed

_TYPES = {"int": int, "float": float, "str": str, "pathlib.Path": PurePosixPath}
_SHAPE = ("nargs", "dest", "const")  # without these it is not known which words an argument takes
_GROUPS = ("add_argument_group", "add_mutually_exclusive_group")
_HARMLESS = ("print_help", "print_usage", "format_help", "get_default")
_CHANGE_THE_PARSING = {"parents", "fromfile_prefix_chars", "prefix_chars", "argument_default", "exit_on_error", "**"}
_YES_OR_NO = Outside("argparse.BooleanOptionalAction")


class AskedForHelp(Exception):
    """Or for the version. The program prints it and exits."""


class _Refusal(Exception):
    pass


class _Quiet(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise _Refusal(message)


class _Help(argparse.Action):
    def __call__(self, *_: Any, **__: Any) -> NoReturn:
        raise AskedForHelp


def _plain(value: Any) -> Any:
    """Raises ValueError for what is not certain."""
    found: list[Any] = []
    result = computed(found.append, [value])
    if not (isinstance(result, Known) and result.certain and len(found) == 1):
        raise ValueError
    return found[0]


class Parser:
    def __init__(self, keywords: Mapping[str, Any], place: str, branch: object) -> None:
        abbreviates = keywords.get("allow_abbrev", Known(True))
        self._real = _Quiet(add_help=False, allow_abbrev=abbreviates != Known(False), conflict_handler="resolve")
        if keywords.get("add_help") != Known(False):
            self._add_help(["-h", "--help"])
        self._places: dict[str, str] = {}
        self._opaque: set[str] = set()  # those whose type is not followed
        self._unknown_defaults: set[str] = set()
        self.place, self.branch = place, branch
        # Whether every argument that it takes has been seen.
        self.whole = not keywords.keys() & _CHANGE_THE_PARSING and isinstance(abbreviates, Known)

    @staticmethod
    def follows(value: Any) -> bool:
        return value == _YES_OR_NO or (isinstance(value, Outside) and value.name in _TYPES)

    def method(
        self, name: str, arguments: Sequence[Any], keywords: Mapping[str, Any], place: str, is_sure: bool
    ) -> "Parser | None":
        if name in _GROUPS:
            self.whole = self.whole and not keywords.keys() & _CHANGE_THE_PARSING
            return self
        try:
            if name == "add_argument" and "**" not in keywords:
                self._add(arguments, keywords, place, is_sure)
            elif name == "set_defaults" and "**" not in keywords:
                for dest, value in keywords.items():
                    self._set_default(dest, value if is_sure else None)
            elif name not in _HARMLESS:
                self.whole = False
        except (TypeError, ValueError, IndexError, argparse.ArgumentError):
            self.whole = False
        return None

    def _add_help(self, flags: Sequence[str]) -> None:
        self._real.add_argument(*flags, action=_Help, nargs=0, dest=argparse.SUPPRESS, default=argparse.SUPPRESS)

    def _add(self, arguments: Sequence[Any], keywords: Mapping[str, Any], place: str, is_sure: bool) -> None:
        flags = list(map(_plain, arguments))
        options = {name: _plain(keywords[name]) for name in _SHAPE if name in keywords}
        if "action" in keywords:
            is_switch = keywords["action"] == _YES_OR_NO
            options["action"] = argparse.BooleanOptionalAction if is_switch else _plain(keywords["action"])
        if options.get("action") in ("help", "version"):
            self._add_help(flags)
            return
        if is_sure and keywords.get("required") == Known(True):
            options["required"] = True
        if self.follows(keywords.get("type")):
            options["type"] = _TYPES[keywords["type"].name]
        with contextlib.suppress(KeyError, ValueError):
            options["default"] = _plain(keywords["default"])
        dest = self._real.add_argument(*flags, **options).dest
        self._places.setdefault(dest, place)
        if "default" in keywords and "default" not in options:
            self._unknown_defaults.add(dest)
        if not is_sure or ("type" in keywords and "type" not in options):
            self._opaque.add(dest)
        if not is_sure and not flags[0].startswith("-"):
            raise ValueError  # which words it takes is open

    def _set_default(self, dest: str, value: Any) -> None:
        try:
            default = _plain(value)
        except ValueError:
            self._unknown_defaults.add(dest)
            default = None
        self._real.set_defaults(**{dest: default})

    def complaints(self, words: Sequence[str], rank_flags: Sequence[str], strict: bool) -> list[str | None]:
        """One for each flag by which the launcher may pass the local rank."""
        found: list[str | None] = []
        for tried in [[f"{flag}=0", *words] for flag in rank_flags] or [list(words)]:
            try:
                unknown = [word for word in self._real.parse_known_args(tried)[1] if UNKNOWN not in word]
                is_plain = UNKNOWN not in "".join(tried) or any(word.startswith("--") for word in unknown)
                found.append(
                    f"unrecognized arguments: {' '.join(unknown)}" if unknown and strict and is_plain else None
                )
            except _Refusal as refusal:
                found.append(None if UNKNOWN in "".join(tried) else str(refusal))
        return found

    def parse(
        self, words: Sequence[str], rank_flags: Sequence[str], local_rank: Known | ByRank
    ) -> tuple[Scope | None, list[str]]:
        """Whatever else is wrong with the words, the values of those that it knows are worth having."""
        actions = {action.dest: action for action in reversed(self._real._actions)}
        required = [action for action in self._real._actions if action.required and action.option_strings]
        ranks = local_rank.values if isinstance(local_rank, ByRank) else [local_rank.value]
        try:
            for action in required:
                action.required = False
            namespace, left_over = self._real.parse_known_args(words)
            tries = [[f"{flag}={rank}" for flag in rank_flags] for rank in ranks] if rank_flags else []
            each_rank = [vars(self._real.parse_known_args([*flags, *words])[0]) for flags in tries]
        except _Refusal:
            return None, list(words)
        finally:
            for action in required:
                action.required = True
        spelled = {word.partition("=")[0] for word in words}
        names: dict[str, Any] = {}
        for dest, value in vars(namespace).items():
            flags = actions[dest].option_strings if dest in actions else []
            if dest in self._opaque:
                names[dest] = None
            elif any(other.get(dest) != value for other in each_rank):
                is_plain = not isinstance(each_rank[0][dest], list)
                names[dest] = by_rank([other[dest] for other in each_rank], self.whole) if is_plain else None
            else:
                names[dest] = self._value(dest, value, flags, spelled)
        return Scope(names), left_over

    def _value(self, dest: str, value: Any, flags: Sequence[str], spelled: set[str]) -> Known | Box | None:
        given = not spelled.isdisjoint(flags) or str(value) != str(self._real.get_default(dest))
        if (dest in self._unknown_defaults and (not given or isinstance(value, list))) or UNKNOWN in str(value):
            return None
        flag = max(flags, key=lambda each: (each in spelled, len(each)), default=dest)
        if not given:
            origin = f"the default of {flag} ({self._places.get(dest, self.place)})"
        else:
            origin = f"{flag} {value}" if flags else f"the argument {value}"
        found: Known | Box | None = boxed(Known(value, self.whole, origin, flag))
        return found
