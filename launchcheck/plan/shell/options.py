"""The shell's options that are known to leave words, patterns and folders as they are read here."""

import re
from collections.abc import Sequence

# With extglob, only patterns change that patterns.py does not claim to understand.
_HARMLESS_SHOPT_WORDS = {"-s", "-u", "-q", "-oq", "posix", "extglob", "inherit_errexit", "checkwinsize", "histappend"}
_HARMLESS_LETTERS = "abehmnouvxCEHT" + "cilprs"  # those of `set`, and those that only a shell's command line has
_HARMLESS_NAMES = {
    "allexport", "errexit", "errtrace", "functrace", "hashall", "histexpand", "history", "monitor", "noclobber",
    "noexec", "notify", "nounset", "pipefail", "posix", "privileged", "verbose", "xtrace",
}  # fmt: skip


def shopt_is_harmless(words: Sequence[str]) -> bool:
    return set(words) <= _HARMLESS_SHOPT_WORDS


def flags_are_harmless(words: Sequence[str]) -> bool:
    """The words after `set`, or a shell's own options."""
    rest = [word for word in words if not re.match(r"--\w", word)]
    while rest and re.match(r"[-+]\w", rest[0]):
        flags = rest.pop(0)
        name = rest.pop(0) if flags.endswith("o") and rest else None
        if not set(flags[1:]) <= set(_HARMLESS_LETTERS) or (name and name not in _HARMLESS_NAMES):
            return False
    return True
