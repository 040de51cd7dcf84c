"""Names the fault in an error's text."""

import functools
import re
from typing import NamedTuple

from launchcheck.catalog.signatures import CAUSE, FOLLOW_ON, JOBS_STACK, PROGRAM, SIGNATURES, Signature
from launchcheck.model.redaction import shortened


class KnownFault(NamedTuple):
    code: str
    line: str  # the one that shows it


@functools.cache
def _compiled() -> list[tuple[re.Pattern[str], Signature]]:
    return [(re.compile(signature.pattern, re.MULTILINE), signature) for signature in SIGNATURES]


def is_chatter(line: str) -> bool:
    """NCCL's INFO lines mention many things that it goes on to cope with."""
    return " NCCL INFO " in line and not re.search(r" NCCL WARN |\wError: ", line)


def signature_of(line: str) -> Signature | None:
    if is_chatter(line):
        return None
    return next((signature for pattern, signature in _compiled() if pattern.search(line)), None)


@functools.lru_cache(maxsize=256)  # thousands of ranks may say the same
def known_fault(text: str, in_program: bool = False) -> KnownFault | None:
    """Faults of the program's own count only with `in_program`, since the probe runs none of the program."""
    lines = [shortened(line, 2000) for line in text.splitlines() if line.strip() and not is_chatter(line)]
    if not lines:
        return None
    kinds = (CAUSE, PROGRAM) if in_program else (CAUSE,)
    for pattern, signature in _compiled():
        if signature.kind in kinds and (line := next(filter(pattern.search, lines), None)):
            return KnownFault(signature.code, line.strip())
    return None


def is_a_warning(line: str) -> bool:
    """By the level that torch has given it."""
    return bool(re.match(r"\[?W(\d{4})? ", line))


def ranks_blamed_in(output: str) -> list[int]:
    """Those that Open MPI names when it ends a job."""
    return [int(rank) for rank in re.findall(r"noticed that process rank (\d+)", output)]


def is_follow_on(text: str) -> bool:
    return bool(re.search(FOLLOW_ON, text))


def is_from_jobs_stack(text: str) -> bool:
    return bool(re.search(JOBS_STACK, text))


def is_unreachable(text: str) -> bool:
    """Whether ssh's complaint means that no packet came back."""
    return bool(re.search("timed out|No route to host|unreachable", text))
