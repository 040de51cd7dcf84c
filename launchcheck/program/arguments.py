"""Rebuilds the program's argparse parser from its calls, and gives the real argparse the command's arguments."""

import argparse
import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple, NoReturn

from launchcheck.model.plan import UNKNOWN
from launchcheck.program.calls import MORE_ARGUMENTS
from launchcheck.program.folding import computed, from_constant
from launchcheck.program.values import ByRank, Class, Container, External, Known, Scope, by_rank

_TYPES = {"int": int, "float": float, "str": str, "pathlib.Path": PurePosixPath}
_SHAPE = ("nargs", "dest", "const")  # without these it is not known which words an argument takes
_GROUPS = ("add_argument_group", "add_mutually_exclusive_group")
_HARMLESS = ("print_help", "print_usage", "format_help", "get_default")
_CHANGE_THE_PARSING = {
    "parents",
    "fromfile_prefix_chars",
    "prefix_chars",
    "argument_default",
    "exit_on_error",
    MORE_ARGUMENTS,
}
_LIKE_ENOUGH, _SURELY_A_TYPO = 0.7, 0.9  # as difflib measures two names
_UNUSUAL_NUMBER = re.compile(r"-(?!\d+$|\d*\.\d+$)\.?\d")  # such as -1e-3, which is a flag before Python 3.14
_BOOLEAN_ACTION = External("argparse.BooleanOptionalAction")


class AskedForHelp(Exception):
    """Or for the version. The program prints it and exits."""


class Parsed(NamedTuple):
    namespace: Scope | None  # None if argparse refuses the words
    left_over: list[str]
    positionals: list[Known]  # the values of positional arguments that the command gives
    differs_by_release: bool = False  # the job's Python may give other values


class Refusal(NamedTuple):
    message: str
    flag: str = ""  # those that the parser does not know, with blanks between them
    nearest: str | None = None  # for each of them


class _Choices(list[Any]):
    def __contains__(self, value: object) -> bool:
        return UNKNOWN in str(value) or super().__contains__(value)


def _letting_unknown_through(kind: Any) -> Any:
    def convert(word: str) -> Any:
        return word if UNKNOWN in word else kind(word)

    convert.__name__ = kind.__name__  # for argparse's message
    return convert


class _ParseError(Exception):
    pass


class _QuietParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise _ParseError(message)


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


def _shape_options(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The options of add_argument that decide which words it takes. Raises ValueError if one is not certain."""
    options = {name: _plain(keywords[name]) for name in _SHAPE if name in keywords}
    if "action" in keywords:
        is_switch = keywords["action"] == _BOOLEAN_ACTION
        options["action"] = argparse.BooleanOptionalAction if is_switch else _plain(keywords["action"])
    return options


def _value_options(keywords: Mapping[str, Any], is_a_flag: bool) -> dict[str, Any]:
    """Its `type`, `default` and `choices`, each where it is known."""
    options: dict[str, Any] = {}
    if Parser.follows(keywords.get("type")):
        options["type"] = _letting_unknown_through(_TYPES[keywords["type"].name])
    with contextlib.suppress(KeyError, ValueError):
        options["default"] = _plain(keywords["default"])
    # argparse compares them after the conversion, and for a positional argument it compares the default too.
    if isinstance(keywords.get("choices"), Container) and ("type" in options or "type" not in keywords) and is_a_flag:
        with contextlib.suppress(ValueError):
            options["choices"] = _Choices(_plain(keywords["choices"]))
    return options


class Parser:
    def __init__(self, keywords: Mapping[str, Any], place: str, branch: object) -> None:
        abbreviates = keywords.get("allow_abbrev", Known(True))
        self._real = _QuietParser(add_help=False, allow_abbrev=abbreviates != Known(False), conflict_handler="resolve")
        if keywords.get("add_help") != Known(False):
            self._add_help(["-h", "--help"])
        self._places: dict[str, str] = {}
        self._opaque: set[str] = set()  # those whose type is not followed
        self._unknown_defaults: set[str] = set()
        self._choices: list[tuple[Container, Any]] = []  # each list of the program's, with what it held at first
        self._may_lack_a_flag = False  # one was added under an open condition
        self._has_own_action = False  # it is not known which words that takes, or which values it sets
        self.has_more_flags = False  # it has those of a class whose fields were not found
        self.place, self.branch = place, branch
        # Whether every argument that it takes has been seen.
        self.is_complete = not keywords.keys() & _CHANGE_THE_PARSING and isinstance(abbreviates, Known)

    @staticmethod
    def follows(value: Any) -> bool:
        return value == _BOOLEAN_ACTION or (isinstance(value, External) and value.name in _TYPES)

    def method(
        self, name: str, arguments: Sequence[Any], keywords: Mapping[str, Any], place: str, is_sure: bool
    ) -> "Parser | None":
        if name in _GROUPS:
            self.is_complete = self.is_complete and not keywords.keys() & _CHANGE_THE_PARSING
            return self
        try:
            if name == "add_argument" and MORE_ARGUMENTS not in keywords:
                self._add(arguments, keywords, place, is_sure)
            elif name == "set_defaults" and MORE_ARGUMENTS not in keywords:
                for dest, value in keywords.items():
                    self._set_default(dest, value if is_sure else None)
            elif name == "set_defaults":  # from a config file, which is there to replace them
                self._unknown_defaults.update(self._places)
                self.is_complete = False
            elif name not in _HARMLESS:
                self.is_complete = False
        except (TypeError, ValueError, IndexError, argparse.ArgumentError):
            self.is_complete = False
        return None

    def has_flag(self, flag: str) -> bool:
        return flag in self._real._option_string_actions

    @property
    def knows_its_values(self) -> bool:
        return self.is_complete and not self._has_own_action

    def _add_help(self, flags: Sequence[str]) -> None:
        self._real.add_argument(*flags, action=_Help, nargs=0, dest=argparse.SUPPRESS, default=argparse.SUPPRESS)

    def _add(self, arguments: Sequence[Any], keywords: Mapping[str, Any], place: str, is_sure: bool) -> None:
        flags = list(map(_plain, arguments))
        is_a_flag = str(flags[0]).startswith("-")
        if is_a_flag and isinstance(keywords.get("action"), Class | External) and keywords["action"] != _BOOLEAN_ACTION:
            self._has_own_action = True
            keywords = {"nargs": Known("*"), "type": None}
        options = _shape_options(keywords)
        if options.get("action") in ("help", "version"):
            self._add_help(flags)
            return
        options |= _value_options(keywords, is_a_flag and is_sure)
        if is_sure and keywords.get("required") == Known(True):
            options["required"] = True
        if not is_sure and any(map(self.has_flag, flags)):
            raise ValueError  # which of the two definitions holds is open
        self._may_lack_a_flag |= not is_sure
        if "choices" in options:
            self._choices.append((keywords["choices"], _plain(keywords["choices"])))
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

    def _notice_changed_choices(self) -> None:
        """argparse keeps the program's own list, so a later change to it counts."""
        try:
            self.is_complete &= all(_plain(choices) == at_first for choices, at_first in self._choices)
        except ValueError:
            self.is_complete = False

    def errors(self, words: Sequence[str], rank_flags: Sequence[str], strict: bool) -> list[Refusal | None]:
        """argparse's error, or None, for each flag by which the launcher may pass the local rank."""
        if not rank_flags:
            return [self._error(words, strict)]
        return [self._error([f"{flag}=0", *words], strict) for flag in rank_flags]

    def _error(self, words: Sequence[str], strict: bool) -> Refusal | None:
        """An unknown word may be any flags, unless it stands where a flag's value does."""
        pairs = zip(["", *words], words, strict=False)
        may_hide_flags = any(
            word.startswith(UNKNOWN) and (word[1] == "@" or not re.fullmatch("-[^=]+", before))
            for before, word in pairs
        )
        is_exact = not (may_hide_flags or self._has_own_action)
        try:
            with contextlib.nullcontext() if is_exact else self._no_flag_required():
                left_over = self._real.parse_known_args(words)[1]
        except _ParseError as error:
            if self._may_lack_a_flag and "ambiguous option" in str(error):
                return None
            is_sure = (is_exact and not self.has_more_flags) or re.search("invalid (choice|int|float)", str(error))
            return Refusal(str(error)) if is_sure and UNKNOWN not in str(error) else None
        return self._unrecognized(left_over, is_exact and UNKNOWN not in "".join(words)) if strict else None

    def _unrecognized(self, left_over: Sequence[str], is_exact: bool) -> Refusal | None:
        if not left_over:
            return None
        import difflib

        flags = [word.partition("=")[0] for word in left_over if re.match(f"--[^={UNKNOWN}]+(=|$)", word)]
        flags = [flag for flag in flags if not (self._has_own_action and flag.startswith("--no"))]
        least = _SURELY_A_TYPO if self.has_more_flags else _LIKE_ENOUGH
        known = list(self._real._option_string_actions)
        nearest = [(flag, close) for flag in flags[:20] for close in difflib.get_close_matches(flag, known, 1, least)]
        wrong, right = (" ".join(pair[side] for pair in nearest) for side in (0, 1))
        if self.has_more_flags:
            return Refusal(f"unrecognized arguments: {wrong}", wrong, right) if nearest else None
        message = f"unrecognized arguments: {' '.join(word for word in left_over if not word.startswith(UNKNOWN))}"
        return Refusal(message, wrong, right or None) if flags or is_exact else None

    def parse(self, words: Sequence[str], rank_flags: Sequence[str], local_rank: Known | ByRank) -> Parsed:
        """The values of the arguments that it knows, even if a required one is missing or others are left over."""
        self._notice_changed_choices()
        try:
            with self._no_flag_required():
                namespace, left_over = self._real.parse_known_args(words)
                each_rank = self._parse_for_each_rank(words, rank_flags, local_rank)
        except _ParseError:
            return Parsed(None, list(words), [])
        flags = {action.dest: action.option_strings for action in reversed(self._real._actions)}
        spelled = {word.partition("=")[0] for word in words}
        names: dict[str, Any] = {}
        positionals = []
        for dest, value in vars(namespace).items():
            if dest in self._opaque:
                names[dest] = None
            elif any(other.get(dest) != value for other in each_rank):
                names[dest] = self._value_by_rank([other[dest] for other in each_rank])
            else:
                names[dest] = self._value(dest, value, flags.get(dest, []), spelled)
                if isinstance(names[dest], Known) and not flags.get(dest) and not self._is_default(dest, value):
                    positionals.append(names[dest])
        return Parsed(Scope(names), left_over, positionals, self._may_differ_by_release(words))

    def _may_differ_by_release(self, words: Sequence[str]) -> bool:
        """Whether the job's argparse may place these words otherwise than ours. It changed in Python 3.12 to 3.14."""
        positionals = [action.nargs for action in self._real._actions if not action.option_strings]
        may_skip_one = any(nargs in ("?", "*") for nargs in positionals[1:]) and any(word[:1] == "-" for word in words)
        return may_skip_one or any(word == "--" or _UNUSUAL_NUMBER.match(word) for word in words)

    @contextlib.contextmanager
    def _no_flag_required(self) -> Iterator[None]:
        required = [action for action in self._real._actions if action.required and action.option_strings]
        for action in required:
            action.required = False
        try:
            yield
        finally:
            for action in required:
                action.required = True

    def _parse_for_each_rank(
        self, words: Sequence[str], rank_flags: Sequence[str], local_rank: Known | ByRank
    ) -> list[dict[str, Any]]:
        if not rank_flags:
            return []
        ranks = local_rank.values if isinstance(local_rank, ByRank) else [local_rank.value]
        commands = [[*(f"{flag}={rank}" for flag in rank_flags), *words] for rank in ranks]
        return [vars(self._real.parse_known_args(command)[0]) for command in commands]

    def _value_by_rank(self, values: Sequence[Any]) -> Known | ByRank | None:
        return None if isinstance(values[0], list) else by_rank(values, self.knows_its_values)

    def _is_default(self, dest: str, value: Any) -> bool:
        return str(value) == str(self._real.get_default(dest))

    def _value(self, dest: str, value: Any, flags: Sequence[str], spelled: set[str]) -> Any:
        given = not spelled.isdisjoint(flags) or not self._is_default(dest, value)
        if (dest in self._unknown_defaults and (not given or isinstance(value, list))) or UNKNOWN in str(value):
            return None
        flag = max(flags, key=lambda each: (each in spelled, len(each)), default=dest)
        if not given:
            origin = f"the default of {flag} ({self._places.get(dest, self.place)})"
        else:
            origin = f"{flag} {value}" if flags else f"the argument {value}"
        return from_constant(Known(value, self.knows_its_values, origin, flag, is_typed=given))
