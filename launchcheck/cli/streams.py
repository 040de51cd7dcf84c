"""Writing that never fails: a closed pipe or a missing locale must not keep the job from starting."""

import contextlib
import os
import sys
from typing import TextIO

_IN_ASCII = str.maketrans({"→": "->", "↔": "<->", "·": "|", "×": "x", "…": "...", "µ": "u", "³": "3", "¹": "1"})


def prepare_streams() -> None:
    """A closed stdin or stdout would lend its number to the next file opened. The stand-in closes again on exec."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        continue
    os.close(descriptor)


def write(stream: TextIO | None, text: str) -> None:
    if stream is None:
        return
    encoding = stream.encoding or "utf-8"
    content = (text if encoding.lower() == "utf-8" else text.translate(_IN_ASCII)).encode(encoding, "backslashreplace")
    with contextlib.suppress(OSError, ValueError):
        while content:
            content = content[os.write(stream.fileno(), content) :]


def say(message: str) -> None:
    from launchcheck.model.redaction import redacted

    line = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in redacted(message))
    write(sys.stderr, f"launchcheck: {line}\n")


def is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"


def wants_colour(stream: TextIO | None) -> bool:
    return is_terminal(stream) and not os.environ.get("NO_COLOR")
