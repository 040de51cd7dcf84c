"""The shell's patterns, as in `case`, [[ … == … ]], ${name#…} and file names."""

import fnmatch
import re

from launchcheck.model.plan import UNKNOWN

# What fnmatch would read otherwise than a shell: [^…], [[:digit:]] and its kin, extglob's groups, and a backslash.
_BEYOND_FNMATCH = re.compile(r"\[\^|\[([:=.])[^\]]{1,20}\1\]|[(\\]")


def is_understood(pattern: str) -> bool:
    return UNKNOWN not in pattern and not _BEYOND_FNMATCH.search(pattern)


def matches(text: str, pattern: str) -> bool | None:
    """None where only the shell could tell."""
    if pattern == "*":
        return True
    if UNKNOWN in text or not is_understood(pattern):
        return None
    return fnmatch.fnmatchcase(text, pattern)


def trimmed(text: str, operator: str, pattern: str) -> str | None:
    """The text less the shortest (#, %) or longest (##, %%) match at its start (#) or end (%)."""
    if not is_understood(pattern):
        return None
    lengths = range(len(text) + 1)
    for length in reversed(lengths) if len(operator) == 2 else lengths:
        if operator[0] == "#":
            removed, rest = text[:length], text[length:]
        else:
            removed, rest = text[len(text) - length :], text[: len(text) - length]
        if fnmatch.fnmatchcase(removed, pattern):
            return rest
    return text
