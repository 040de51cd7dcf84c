"""Names the fault in an error's text."""

import re

from launchcheck.catalog.signatures import FOLLOW_ON, JOBS_STACK, SIGNATURES


def known_fault(text: str) -> tuple[str, str] | None:
    """The finding code, and the line that shows it."""
    # NCCL's INFO lines mention many things that it goes on to cope with.
    text = "\n".join(line for line in text.splitlines() if " NCCL INFO " not in line)
    for signature in SIGNATURES:
        match = re.search(f"^.*?(?:{signature.pattern}).*", text, re.MULTILINE)
        if match:
            return signature.code, match[0].strip()
    return None


def is_follow_on(text: str) -> bool:
    return bool(re.search(FOLLOW_ON, text))


def is_from_jobs_stack(text: str) -> bool:
    return bool(re.search(JOBS_STACK, text))


def is_unreachable(text: str) -> bool:
    """Whether ssh's complaint means that no packet came back."""
    return bool(re.search("timed out|No route to host|unreachable", text))
