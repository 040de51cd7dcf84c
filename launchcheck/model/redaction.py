"""Hides the secrets in a text, and cuts a text so that none is left half there and past recognition."""

import re
from typing import Iterable

from launchcheck.model.secret_spans import Span, secret_spans

HIDDEN = "***"
CUT = "\N{HORIZONTAL ELLIPSIS}"


def redacted(text: str) -> str:
    return with_hidden(text, secret_spans(text))


def with_hidden(text: str, spans: Iterable[Span]) -> str:
    parts, position = [], 0
    for start, end in spans:
        parts += [text[position:start], HIDDEN]
        position = end
    return "".join(parts) + text[position:]


def shortened(text: str, most: int) -> str:
    """Its beginning, in whole words. A secret's name comes before it, so what is left is still found later."""
    if len(text) <= most:
        return text
    last_gap = max(text.rfind(gap, 0, most + 1) for gap in " \t\n")
    if last_gap >= most // 2:
        return text[:last_gap] + " " + CUT
    # In a long word, such as compact JSON, the cut is made at a punctuation mark.
    kept = redacted(text)[:most]
    unfinished = re.match(r"[\w+/-]*", kept[::-1])
    return kept[: len(kept) - (unfinished.end() if unfinished else 0)] + CUT


def end_of(text: str, most: int) -> str:
    """Its end, in whole lines. Its secrets go first, while their names are still there."""
    if len(text) <= most:
        return text
    text = redacted(text)
    if len(text) <= most:
        return text
    lines = re.split(r"[\r\n]", text[-most - 1 :], maxsplit=1)
    if len(lines) == 2 and len(lines[1]) >= most // 2:
        return lines[1]
    return CUT + re.sub(r"^[\w+/-]*", "", text[-most:])
