"""Opens a log as people have it, and hands it out in pieces of plain UTF-8."""

import codecs
import contextlib
import gzip
import io
import queue
import re
import threading
import zlib
from collections.abc import Iterator

from launchcheck.model.errors import InputError

_PIECE_BYTES = 2**19
_COLOURS_BY_REPLACE = 4
_ESCAPES = re.compile(rb"\x1b\[[0-9;?]*[A-Za-z]")


def pieces(path: str) -> Iterator[bytes]:
    """`-` is stdin. A compressed file that was cut short is read as far as it goes."""
    try:
        with contextlib.suppress(EOFError):
            # Not closed here: that would wait for the thread, which may be waiting for a pipe.
            file = open(0 if path == "-" else path, "rb", closefd=path != "-")  # noqa: SIM115
            stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            yield from _ahead(_plain(_raw(stream)))
    except (OSError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


def _ahead(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Prepares the next piece in a thread, while RE2 searches this one without the interpreter's lock."""
    ready: queue.Queue[bytes | Exception | None] = queue.Queue(2)

    def prepare() -> None:
        try:
            for piece in pieces:
                ready.put(piece)
            ready.put(None)
        except Exception as error:
            ready.put(error)

    threading.Thread(target=prepare, daemon=True).start()
    while (piece := ready.get()) is not None:
        if isinstance(piece, Exception):
            raise piece
        yield piece


def _raw(stream: io.BufferedIOBase) -> Iterator[bytes]:
    parts: list[bytes] = []
    size_bytes = 0
    with contextlib.suppress(EOFError):
        while part := stream.read1(_PIECE_BYTES):
            parts.append(part)
            size_bytes += len(part)
            if size_bytes >= _PIECE_BYTES:
                yield b"".join(parts)
                parts, size_bytes = [], 0
    yield b"".join(parts)


def _wide_encoding(start: bytes) -> str | None:
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    even, odd = (start[parity:400:2].count(0) * 4 > len(start[:400]) for parity in (0, 1))
    if even == odd:
        return None
    return "utf-16-le" if odd else "utf-16-be"


def _plain(raw: Iterator[bytes]) -> Iterator[bytes]:
    decoder, held = None, b""
    for number, piece in enumerate(raw):
        if number == 0 and (encoding := _wide_encoding(piece)):
            decoder = codecs.getincrementaldecoder(encoding)("replace")
        piece = held + (decoder.decode(piece).encode() if decoder else piece)
        cut = piece.rfind(b"\x1b", max(0, len(piece) - 24))  # an escape may go on in the next piece
        piece, held = (piece[:cut], piece[cut:]) if cut >= 0 else (piece, b"")
        piece = piece.replace(b"\xc2\xa0", b" ") if b"\xc2" in piece else piece  # as pasted from a web page
        yield _without_escapes(piece if number else piece.removeprefix(codecs.BOM_UTF8))
    yield _without_escapes(held)


def _without_escapes(piece: bytes) -> bytes:
    """A log uses few colours, and `replace` is several times as fast as a pattern."""
    for _ in range(_COLOURS_BY_REPLACE):
        first = piece.find(b"\x1b")
        escape = _ESCAPES.match(piece, first) if first >= 0 else None
        if escape is None:
            break
        piece = piece.replace(escape[0], b"")
    return _ESCAPES.sub(b"", piece) if b"\x1b" in piece else piece
