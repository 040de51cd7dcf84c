"""Reads an option's value, whether it comes from a flag, a variable, a TOML file or the API."""

import re
from typing import Callable, Tuple

_NUMBER = r"([0-9]{1,24}(?:\.[0-9]*)?|\.[0-9]+)"
_LONGEST_TIMEOUT_S = 7 * 24 * 3600


def one_of(*choices: str) -> Callable[[object], str]:
    """The reader returns the choice itself, which may be an enum's member."""

    def read(value: object) -> str:
        for choice in choices:
            if choice == str(value).strip().lower():
                return choice
        raise ValueError(f"must be {', '.join(choices[:-1])} or {choices[-1]}")

    return read


def size_bytes(value: object) -> int:
    match = re.fullmatch(_NUMBER + r"\s*(?:([kmgtp])(i?b|i)?|(b))?", str(value).strip().lower())
    if match is None:
        raise ValueError("must be a size such as 40GiB, 512M or 1.5GB")
    if not match[2] and not match[4] and 0 < float(match[1]) < 2**20:
        raise ValueError(f"needs a unit, as in {match[1]}GiB")
    base = 1000 if match[3] == "b" else 1024  # a bare G is binary, as in Slurm and Docker
    amount = int(float(match[1]) * base ** ("kmgtp".index(match[2]) + 1 if match[2] else 0))
    if amount >= 2**63:
        raise ValueError("is too large")
    return amount


def seconds(value: object) -> float:
    match = re.fullmatch(_NUMBER + r"\s*([smh]?)", str(value).strip().lower())
    amount = float(match[1]) * {"m": 60, "h": 3600}.get(match[2], 1) if match else 0
    if not 0 < amount <= _LONGEST_TIMEOUT_S:
        raise ValueError("must be a number of seconds above 0, and a week at most")
    return amount


def gigabytes_per_second(value: object) -> float:
    match = re.fullmatch(_NUMBER + r"([eE][+-]?[0-9]{1,2})?\s*(?:GB/s)?", str(value).strip())
    if match is None:
        raise ValueError("must be a number of GB/s")
    return float(match[1] + (match[2] or ""))


def switch(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise ValueError("must be true or false")
    return word in ("1", "true", "yes", "on")


def text(value: object) -> str:
    if isinstance(value, (bool, int, float, list, dict)) or not str(value) or "\0" in str(value):
        raise ValueError("must be text")
    return str(value)


def words(value: object) -> Tuple[str, ...]:
    items = value if isinstance(value, (list, tuple, set)) else [value]
    return tuple(word for item in items for word in re.findall(r"[^\s,]+", str(item).lower().replace("_", "-")))


def whole_number(value: object) -> int:
    if not re.fullmatch("[1-9][0-9]{0,5}", str(value).strip()):
        raise ValueError("must be a whole number from 1 to 999999")
    return int(str(value))
