"""`test`, [ … ] and [[ … ]]. None is an outcome that only running the script would tell."""

import operator
import os
import re
from collections.abc import Callable, Sequence

from launchcheck.model.plan import UNKNOWN
from launchcheck.plan.shell import patterns

_NUMBERS = {"-eq": operator.eq, "-ne": operator.ne, "-lt": operator.lt, "-le": operator.le, "-gt": operator.gt, "-ge": operator.ge}  # fmt: skip
_FILES: dict[str, Callable[[str], bool]] = {
    "-e": os.path.exists, "-f": os.path.isfile, "-d": os.path.isdir, "-r": lambda path: os.access(path, os.R_OK),
    "-x": lambda path: os.access(path, os.X_OK), "-s": lambda path: os.path.exists(path) and os.path.getsize(path) > 0,
}  # fmt: skip


def negated(outcome: bool | None) -> bool | None:
    return None if outcome is None else not outcome


def holds(words: Sequence[str], has_patterns: bool, visible_path: Callable[[str], str | None]) -> bool | None:
    """`visible_path` gives a file's whole path, or None if it may be otherwise by the time of that line."""
    for joints, decisive in ((("||", "-o"), True), (("&&", "-a"), False)):
        place = next((place for place, word in enumerate(words) if word in joints and 0 < place < len(words) - 1), 0)
        if place and "(" not in words:
            sides = [holds(side, has_patterns, visible_path) for side in (words[:place], words[place + 1 :])]
            return decisive if decisive in sides else None if None in sides else not decisive
    if len(words) > 1 and words[0] == "!":
        return negated(holds(words[1:], has_patterns, visible_path))
    return None if UNKNOWN in "".join(words) else _primary(words, has_patterns, visible_path)


def _primary(words: Sequence[str], has_patterns: bool, visible_path: Callable[[str], str | None]) -> bool | None:
    """A test with no !, && or ||."""
    match words:
        case []:
            return False
        case [word] | ["-n", word]:
            return bool(word)
        case ["-z", word]:
            return not word
        case [flag, name] if flag in _FILES:
            path = visible_path(name)
            return None if path is None else bool(name) and _FILES[flag](path)
        case [left, "=" | "==" | "!=" as sign, right]:
            is_equal = patterns.matches(left, right) if has_patterns else left == right
            return negated(is_equal) if sign == "!=" else is_equal
        case [left, sign, right] if sign in _NUMBERS and re.fullmatch(r"(-?[0-9]{1,15} ?){2}", f"{left} {right}"):
            return bool(_NUMBERS[sign](int(left), int(right))) if left and right else None
    return None
