"""`test`, [ … ] and [[ … ]]. None is an outcome that only running the script would tell."""

import operator
import re
import stat
from collections.abc import Callable, Sequence

from launchcheck.model.files import FileInfo
from launchcheck.model.plan import UNKNOWN
from launchcheck.plan.shell import patterns

_NUMBERS = {"-eq": operator.eq, "-ne": operator.ne, "-lt": operator.lt, "-le": operator.le, "-gt": operator.gt, "-ge": operator.ge}  # fmt: skip
_FILES: dict[str, Callable[[FileInfo], bool]] = {
    "-e": lambda file: bool(file.mode),
    "-f": lambda file: stat.S_ISREG(file.mode),
    "-d": lambda file: stat.S_ISDIR(file.mode),
    "-r": lambda file: file.is_readable,
    "-x": lambda file: file.is_executable,
    "-s": lambda file: file.size_bytes > 0,
}
LookAt = Callable[[str], FileInfo | None]


def negated(outcome: bool | None) -> bool | None:
    return None if outcome is None else not outcome


def holds(words: Sequence[str], has_patterns: bool, look_at: LookAt) -> bool | None:
    """`look_at` gives None for a file that may be otherwise by the time of that line."""
    for joints, decisive in ((("||", "-o"), True), (("&&", "-a"), False)):
        place = next((place for place, word in enumerate(words) if word in joints and 0 < place < len(words) - 1), 0)
        if place and "(" not in words:
            sides = [holds(side, has_patterns, look_at) for side in (words[:place], words[place + 1 :])]
            return decisive if decisive in sides else None if None in sides else not decisive
    if len(words) > 1 and words[0] == "!":
        return negated(holds(words[1:], has_patterns, look_at))
    return None if UNKNOWN in "".join(words) else _primary(words, has_patterns, look_at)


def _primary(words: Sequence[str], has_patterns: bool, look_at: LookAt) -> bool | None:
    """A test with no !, && or ||."""
    match words:
        case []:
            return False
        case [word] | ["-n", word]:
            return bool(word)
        case ["-z", word]:
            return not word
        case [flag, name] if flag in _FILES:
            file = look_at(name)
            return None if file is None else bool(name) and _FILES[flag](file)
        case [left, "=" | "==" | "!=" as sign, right]:
            is_equal = patterns.matches(left, right) if has_patterns else left == right
            return negated(is_equal) if sign == "!=" else is_equal
        case [left, sign, right] if sign in _NUMBERS and re.fullmatch(r"(-?[0-9]{1,15} ?){2}", f"{left} {right}"):
            return bool(_NUMBERS[sign](int(left), int(right))) if left and right else None
    return None
