"""Names the fault in an error's text."""

import functools
import re

from launchcheck.catalog.signatures import CAUSE, FOLLOW_ON, JOBS_STACK, PROGRAM, SIGNATURES, Signature
from launchcheck.model.redaction import shortened


@functools.cache
def _compiled() -> list[tuple[re.Pattern[str], Signature]]:
    return [(re.compile(signature.pattern, re.MULTILINE), signature) for signature in SIGNATURES]


def is_chatter(line: str) -> bool:
    """NCCL's INFO lines mention many things that it goes on to cope with."""
    return " NCCL INFO " in line and not re.search(r" NCCL WARN |\wError: ", line)


def signature_of(line: str) -> Signature | None:
    return None if is_chatter(line) else next((row for pattern, row in _compiled() if pattern.search(line)), None)


@functools.lru_cache(maxsize=256)  # thousands of ranks may say the same
def known_fault(text: str, in_program: bool = False) -> tuple[str, str] | None:
    """The finding code, and the line that shows it. The probe runs none of the program, so it cannot meet those faults."""
    lines = [shortened(line, 2000) for line in text.splitlines() if line.strip() and not is_chatter(line)]
    for pattern, signature in _compiled() if lines else ():
        if signature.weight == CAUSE or (in_program and signature.weight == PROGRAM):
            for line in filter(pattern.search, lines):
                return signature.code, line.strip()
    return None


def is_follow_on(text: str) -> bool:
    return bool(re.search(FOLLOW_ON, text))


def is_from_jobs_stack(text: str) -> bool:
    return bool(re.search(JOBS_STACK, text))


def is_unreachable(text: str) -> bool:
    """Whether ssh's complaint means that no packet came back."""
    return bool(re.search("timed out|No route to host|unreachable", text))
