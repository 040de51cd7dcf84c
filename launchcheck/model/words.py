"""How numbers, ranks and sizes are written in messages."""

import re
import signal
from typing import Dict, Iterable, List, Sequence, Tuple

MIB = 2**20
_MOST_SPANS = 12


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" + ("" if number == 1 else "s")


def spans(numbers: Iterable[int]) -> str:
    """0, 1, 2, 5 -> '0-2, 5'"""
    runs: List[List[int]] = []
    for number in sorted(set(numbers)):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)


def numbered(noun: str, numbers: Iterable[int]) -> str:
    """'rank 1', 'ranks 2-3'"""
    distinct = set(numbers)
    runs = spans(distinct).split(", ")
    shown = runs if len(runs) <= _MOST_SPANS else [*runs[:_MOST_SPANS], f"… ({len(distinct)} in all)"]
    return f"{noun}{'' if len(distinct) == 1 else 's'} {', '.join(shown)}"


def listed(words: Sequence[str], most: int = 6) -> str:
    """'a', 'a and b', 'a, b and c'"""
    shown = list(words) if len(words) <= most else [*words[: most - 1], f"{len(words) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def size(amount_bytes: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if amount_bytes < 1024 or unit == "TiB":
            break
        amount_bytes /= 1024
    return f"{amount_bytes:.1f}".replace(".0", "") + " " + unit


def ending(exit_status: int) -> str:
    """How a process ended. A negative status is a signal."""
    if exit_status >= 0:
        return f"exited with status {exit_status}"
    names = {member.value: member.name for member in signal.Signals}
    return "was killed by " + names.get(-exit_status, f"signal {-exit_status}")


def host_ranges(hosts: Iterable[str], most: int = 6) -> str:
    """As `listed` for a few hosts, and in Slurm's notation for more: 'gpu[01-12,15] and login'."""
    names = list(dict.fromkeys(hosts))
    if len(names) <= 3:
        return listed(names)
    families: Dict[Tuple[str, str], List[str]] = {}
    for name in names:
        match = re.fullmatch(r"(.*?)([0-9]{1,9})(\D*)", name[:300])
        families.setdefault((match[1], match[3]) if match else (name, ""), []).extend([match[2]] if match else [])
    words = []
    for (prefix, suffix), digits in families.items():
        spelled = {int(each): each for each in digits}
        runs = ["-".join(spelled[int(end)] for end in run.split("-")) for run in spans(spelled).split(", ") if run]
        inside = ",".join(runs if len(runs) <= 2 * most else [*runs[: 2 * most], "…"])
        words.append(prefix + (f"[{inside}]" if len(spelled) > 1 else inside) + suffix)
    return listed(words, most)
