"""Reads the user's files as people save them, and writes files whole or not at all."""

import codecs
import contextlib
import os
import sys

from launchcheck.model.errors import InputError
from launchcheck.model.words import size


def read_user_file(path: str, most_bytes: int) -> str:
    """`-` is stdin."""
    try:
        # A pipe with no writer reads as empty, and is not waited for.
        descriptor = os.dup(sys.stdin.fileno()) if path == "-" else os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        with open(descriptor, "rb") as file:
            os.set_blocking(descriptor, True)
            content = file.read(most_bytes + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if len(content) > most_bytes:
        raise InputError(f"{path} is larger than {size(most_bytes)}")
    encodings = (
        ["utf-16"] if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else ["utf-8-sig", "cp1252"]
    )
    for encoding in encodings:
        with contextlib.suppress(UnicodeDecodeError):
            return content.decode(encoding).replace("\r\n", "\n").replace("\r", "\n")
    raise InputError(f"{path} is not text")


def write_whole(path: str, text: str) -> None:
    """Raises InputError. A device or a pipe, such as /dev/stdout, is written to and not replaced."""
    content = text.encode(errors="backslashreplace")
    target = os.path.realpath(path)
    draft = os.path.join(os.path.dirname(target), f".launchcheck-{os.urandom(4).hex()}")
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            draft = target = path
        # A pipe with no reader is refused, and not waited for.
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK, 0o666)) as file:
            os.set_blocking(file.fileno(), True)
            file.write(content)
        if draft != target:
            os.replace(draft, target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    finally:
        if draft != target:
            with contextlib.suppress(OSError):
                os.unlink(draft)
