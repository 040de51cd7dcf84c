"""Rebuilds the program's argparse parser from its calls, and gives the real argparse the command's arguments."""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any, NoReturn

from launchcheck.model.plan import UNKNOWN
from launchcheck.program.values import Known, Outside, Scope

_TYPES = {"int": int, "float": float, "str": str, "pathlib.Path": PurePosixPath}
_SHAPE = ("action", "nargs", "dest", "const")  # without these it is not known which words an argument takes
_GROUPS = ("add_argument_group", "add_mutually_exclusive_group")
_HARMLESS = ("print_help", "print_usage", "format_help", "error", "exit", "get_default")
_A_RANK = "0"


class _Refusal(Exception):
    pass


class _Quiet(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise _Refusal(message)


class Parser:
    def __init__(self, keywords: Mapping[str, Any], place: str) -> None:
        abbreviates = keywords.get("allow_abbrev", Known(True))
        self._real = _Quiet(
            add_help=False, allow_abbrev=bool(getattr(abbreviates, "value", True)), conflict_handler="resolve"
        )
        self._places: dict[str, str] = {}
        self._opaque: set[str] = set()  # those whose type is not followed
        self._unknown_defaults: set[str] = set()
        self.place = place
        # Whether every argument that it takes has been seen.
        self.whole = not keywords.keys() & {
            "parents",
            "fromfile_prefix_chars",
            "prefix_chars",
            "argument_default",
            "**",
        }

    def method(self, name: str, arguments: Sequence[Any], keywords: Mapping[str, Any], place: str) -> "Parser | None":
        if name in _GROUPS:
            return self
        try:
            if name == "add_argument":
                self._add(arguments, keywords, place)
            elif name == "set_defaults" and "**" not in keywords:
                self._real.set_defaults(**{dest: getattr(value, "value", None) for dest, value in keywords.items()})
                self._unknown_defaults.update(dest for dest, value in keywords.items() if not isinstance(value, Known))
            elif name not in _HARMLESS:
                self.whole = False
        except (AttributeError, TypeError, ValueError, IndexError, argparse.ArgumentError):
            self.whole = False
        return None

    def _add(self, arguments: Sequence[Any], keywords: Mapping[str, Any], place: str) -> None:
        options: dict[str, Any] = {
            name: keywords[name].value for name in _SHAPE if name in keywords and name != "action"
        }
        action: Any = keywords.get("action")
        kind = keywords.get("type")
        if "**" in keywords or getattr(action, "value", "") in ("help", "version"):
            raise ValueError
        if "action" in keywords:
            options["action"] = (
                argparse.BooleanOptionalAction if action == Outside("argparse.BooleanOptionalAction") else action.value
            )
        options |= {
            name: keywords[name].value for name in ("default", "required") if isinstance(keywords.get(name), Known)
        }
        follows_type = isinstance(kind, Outside) and kind.name in _TYPES
        options |= {"type": _TYPES[kind.name]} if isinstance(kind, Outside) and follows_type else {}
        dest = self._real.add_argument(*(each.value for each in arguments), **options).dest
        self._places[dest] = place
        self._opaque.update([dest] * ("type" in keywords and not follows_type))
        self._unknown_defaults.update([dest] * ("default" in keywords and "default" not in options))

    def complaint(self, words: Sequence[str], strict: bool) -> str | None:
        try:
            unknown = self._real.parse_known_args(words)[1]
        except _Refusal as refusal:
            return str(refusal)
        return f"unrecognized arguments: {' '.join(unknown)}" if unknown and strict else None

    def parse(self, words: Sequence[str], rank_flags: Sequence[str]) -> Scope | None:
        """Whatever else is wrong with the words, the values of those that it knows are worth having."""
        actions = {action.dest: action for action in self._real._actions}
        required = [action for action in actions.values() if action.required and action.option_strings]
        try:
            for action in required:
                action.required = False
            parsed = vars(self._real.parse_known_args(words)[0])
            by_rank = [vars(self._real.parse_known_args([f"{flag}=7777", *words])[0]) for flag in rank_flags]
        except _Refusal:
            return None
        finally:
            for action in required:
                action.required = True
        spelled = {word.partition("=")[0] for word in words}
        names: dict[str, Any] = {}
        for dest, value in parsed.items():
            flags = actions[dest].option_strings if dest in actions else []
            default = self._real.get_default(dest)
            given = not spelled.isdisjoint(flags) or str(value) != str(default)
            flag = max(flags, key=lambda each: (each in spelled, len(each)), default=dest)
            origin = (
                f"{flag} {value}"
                if given and flags
                else f"the argument {value}"
                if given
                else f"the default of {flag} ({self._places.get(dest, self.place)})"
            )
            hidden = dest in self._opaque or (dest in self._unknown_defaults and not given) or UNKNOWN in str(value)
            hidden = hidden or any(other.get(dest) != value for other in by_rank)
            names[dest] = None if hidden else Known(value, self.whole or (given and bool(flags)), origin, flag)
        return Scope(names)


def with_rank(flag: str, words: Sequence[str]) -> list[str]:
    return [f"{flag}={_A_RANK}", *words]
