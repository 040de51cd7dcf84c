"""Reads a launcher's options from a table, and remembers where each one stood."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from launchcheck.model.errors import InputError
from launchcheck.model.plan import RankCount
from launchcheck.plan.refusals import Refused

MOST_RANKS = 1_000_000
_ALWAYS_CHECKED = ("nproc-per-node",)


@dataclass(frozen=True)
class Given:
    name: str  # the table's first spelling, without dashes
    spelling: str  # the user's
    values: tuple[str, ...]
    words: range  # where it stands in argv; empty when it came from a variable or a file
    prefix: str = ""  # what precedes the value in its word
    joined: str = ""  # the short flags that precede it in its word: -O of -Ol

    @property
    def value(self) -> str:
        return self.values[-1]

    def __str__(self) -> str:
        return self.prefix + self.value if self.prefix else " ".join((self.spelling, *self.values))

    def number(self, least: int = 1) -> int:
        if not re.fullmatch(r"\s*\+?[0-9]{1,100}\s*", self.value) or int(self.value) < least:
            # Some launchers take the leading digits of 2.0, and some take 0 or -1 for "not given".
            is_certain = not re.match(r"\s*[-+]?[0-9]", self.value) or self.name in _ALWAYS_CHECKED
            message = f"{self} is not a whole number of {least} or more"
            raise Refused(message, f"correct {self.spelling}", certain=is_certain)
        return int(self.value)

    def rank_count(self, per_host: bool = False) -> RankCount | None:
        return RankCount(str(self), self.words[-1], self.prefix, per_host) if self.words else None


@dataclass
class Parsed:
    given: list[Given] = field(default_factory=list)
    end: int = 0  # the index of the first word that is no option
    unknown: list[str] = field(default_factory=list)
    guessed_values: list[str] = field(default_factory=list)  # the words taken for the values of unknown options

    def last(self, *names: str) -> Given | None:
        return next((option for option in reversed(self.given) if option.name in names), None)

    def every(self, *names: str) -> list[Given]:
        return [option for option in self.given if option.name in names]

    def text(self, name: str, default: str = "") -> str:
        option = self.last(name)
        return option.value if option else default

    def without(self, argv: Sequence[str], start: int, *names: str) -> list[str]:
        """The launcher's words from `start`, less these options."""
        words = {index: argv[index] for index in range(start, self.end)}
        for option in self.every(*names):
            words |= dict.fromkeys(option.words, "--")
            if option.joined:
                words[option.words[0]] = option.joined
        return [word for word in words.values() if word != "--"]


def from_variables(names: Mapping[str, str], env: Mapping[str, str]) -> list[Given]:
    """`names` has the option that each variable stands for. An empty variable counts as unset."""
    return [
        Given(name, variable, (env[variable],), range(0), variable + "=")
        for variable, name in names.items()
        if env.get(variable)
    ]


class Options:
    """The table lists each option as `name|alias…` with one `=` for each value, or `?` for a value after `=` only.

    `style` is argparse or getopt (abbreviations, `-n4`, joined short flags), pflag (the same
    without abbreviations), or mpi (one dash or two, alike).
    The options named in `assignments` take NAME VALUE, or NAME=VALUE as one word.
    Any option that begins as one of `families` does takes one value.
    """

    def __init__(self, table: str, style: str, assignments: Sequence[str] = (), families: tuple[str, ...] = ()) -> None:
        self._families = families
        self._assignments = assignments
        self._style = style
        self._rows: dict[str, tuple[str, int]] = {}
        for row in table.split():
            spellings = row.rstrip("=?").split("|")
            for spelling in spellings:
                self._rows[self._key(spelling)] = (spellings[0].lstrip("-"), -1 if "?" in row else row.count("="))

    @property
    def value_counts(self) -> dict[str, int]:
        return dict(self._rows.values())

    def _key(self, spelling: str) -> str:
        return (spelling.lstrip("-") if self._style == "mpi" else spelling).replace("_", "-")

    def row(self, spelling: str) -> tuple[str, int] | None:
        key = self._key(spelling)
        if key in self._rows or self._style in ("mpi", "pflag"):
            return self._rows.get(key)
        if key.startswith(self._families):
            return key[2:], 1
        abbreviated = key.startswith("--") or (self._style == "argparse" and len(key) > 1)
        matches = {row for known, row in self._rows.items() if abbreviated and known.startswith(key)}
        return matches.pop() if len(matches) == 1 else None

    def parse(self, argv: Sequence[str], start: int) -> Parsed:
        parsed = Parsed(end=start)
        while parsed.end < len(argv) and argv[parsed.end].startswith("-") and argv[parsed.end] != "-":
            if argv[parsed.end] == "--":
                parsed.end += 1
                break
            self._take(argv, parsed)
        return parsed

    def pick(self, argv: Sequence[str], start: int) -> Parsed:
        """The table's options, from among many others and wherever they stand."""
        parsed = Parsed(end=start)
        while parsed.end < len(argv):
            spelling = argv[parsed.end].partition("=")[0]
            is_abbreviation = len(spelling) > 3 and spelling.startswith("--") and self.row(spelling)
            if is_abbreviation or self._key(spelling) in self._rows:
                self._take(argv, parsed)
            else:
                parsed.end += 1
        return parsed

    def _take(self, argv: Sequence[str], parsed: Parsed) -> None:
        at = parsed.end
        word = argv[at]
        spelling, equals, glued = word.partition("=")
        row, joined = self.row(spelling), ""
        if row is None and self._style != "mpi" and not word.startswith("--"):
            spelling, equals, glued, row = self._short_flags(word, at, parsed)
            joined = word[: len(word) - len(glued) - 1].rstrip("-")
        if row is None:
            parsed.unknown.append(spelling)
            parsed.end += 1
            if not equals and _may_be_a_value(argv, at + 1):
                parsed.guessed_values.append(argv[at + 1])
                parsed.end += 1
            return
        name, wanted = row
        assignment = glued if equals else "".join(argv[at + 1 : at + 2])
        if name in self._assignments and "=" in assignment:
            parsed.end = at + (1 if equals else 2)
            parsed.given.append(Given(name, spelling, tuple(assignment.split("=", 1)), range(at, parsed.end)))
            return
        values = [glued] if equals and wanted else []
        parsed.end = at + 1 + max(0, wanted - len(values))
        if parsed.end > len(argv):
            raise Refused(f"{spelling} needs a value", f"give {spelling} its value")
        prefix = word[: len(word) - len(glued)] if values and wanted < 2 else ""
        parsed.given.append(
            Given(name, spelling, (*values, *argv[at + 1 : parsed.end]), range(at, parsed.end), prefix, joined)
        )

    def _short_flags(self, word: str, at: int, parsed: Parsed) -> tuple[str, str, str, tuple[str, int] | None]:
        """Splits `-lN2` into -l, which is recorded, and -N with its value 2, which is returned."""
        flags: list[Given] = []
        for position, letter in enumerate(word[1:], 2):
            row = self._rows.get("-" + letter)
            if row is None:
                break
            # In pflag a switch takes a value only after =, so that -it is two switches.
            takes_the_rest = row[1] > 0 or (row[1] < 0 and (self._style != "pflag" or word[position:].startswith("=")))
            if takes_the_rest or position == len(word):
                parsed.given += flags
                return "-" + letter, "=" if word[position:] else "", word[position:], row
            flags.append(Given(row[0], "-" + letter, (), range(0)))
        return word, "=" if "=" in word else "", "", None


def _may_be_a_value(argv: Sequence[str], at: int) -> bool:
    """For the word after an unknown option. The last word has to be the program."""
    return at + 1 < len(argv) and not _looks_like_program_or_option(argv[at])


def _looks_like_program_or_option(word: str) -> bool:
    return bool(re.search(r"^-|^\./|\.(py|sh)$|(^|/)(python[\d.]*|bash|sh|env|torchrun)$", word))


def within_limit(ranks: int) -> int:
    if ranks > MOST_RANKS:
        raise InputError(f"the command asks for {ranks:,} ranks; launchcheck plans at most {MOST_RANKS:,}")
    return ranks
