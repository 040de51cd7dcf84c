"""Finds the lines of a log that bear on a failure. RE2 looks for all of them in one pass, in time linear in the log."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from launchcheck.catalog.signatures import BARE_ENDINGS, FAILURE, HINT, SIGNATURES
from launchcheck.logs.classify import is_chatter, signature_of
from launchcheck.logs.prefixes import Speaker, speaker_of, split_prefix
from launchcheck.model.redaction import end_of, shortened

EXCEPTION, ENDING, WHEREABOUTS = "exception", "ending", "whereabouts"
_TRACEBACK = "Traceback (most recent call last)"
_RAISED = re.compile(r"(?:[A-Za-z_][\w.]*)?(?:Error|Exception|Interrupt)(?::|$)")
_WHEREABOUTS = (
    r"NCCL INFO (?:ncclCommInitRank\w* )?comm 0x[0-9a-f]+ rank (\d{1,9}) nranks|\brank +: (\d{1,9}) \(local_rank"
)
_PATTERNS = (
    *(signature.pattern for signature in SIGNATURES),
    re.escape(_TRACEBACK),
    r"(Error|Exception): ",
    FAILURE,
    _WHEREABOUTS,
    f"({'|'.join(BARE_ENDINGS)})\\s*$",
)
_CONTEXT_BYTES = 2**15  # kept before and after a line, for its traceback
_HALF_LINE_BYTES = 600
_MARGIN_BYTES = 2000  # beyond a cut, in which a secret's name or the end of its URL is looked for
_MOST_HITS = 400  # of one pattern; after that it is looked for no more, so that a flood costs no time
_MOST_TRACEBACK_LINES = 200


@dataclass(frozen=True)
class Event:
    kind: str  # a signature's weight, or exception, ending or whereabouts
    code: str | None
    file: str
    line: int
    text: str
    speaker: Speaker
    traceback: tuple[str, ...] = ()  # the lines that lead up to it


def _compile(patterns: Iterable[str]) -> Any:
    source = ("(?m)" + "|".join(f"(?:{pattern})" for pattern in patterns)).encode()
    try:
        import re2
    except ImportError:
        return re.compile(source)
    options = re2.Options()
    options.encoding, options.never_capture, options.max_mem = options.Encoding.LATIN1, True, 48 * 2**20
    return re2.compile(source, options)


class Scanner:
    def __init__(self) -> None:
        self._live = {pattern: re.compile(pattern, re.MULTILINE) for pattern in _PATTERNS}
        self._hits: Counter[str] = Counter()
        self._finder = _compile(self._live)

    def events(self, file: str, pieces: Iterable[bytes]) -> Iterator[Event]:
        text, position, counted, line = b"", 0, 0, 1
        for piece in itertools.chain(pieces, [None]):
            text += piece or b""
            limit = len(text) if piece is None else len(text) - _CONTEXT_BYTES
            while (
                self._live
                and position < limit
                and (match := self._finder.search(text, position))
                and match.start() < limit
            ):
                start, position = _line_around(text, match.start())
                line, counted = line + text.count(b"\n", counted, match.start()), match.start()
                words = _quoted(text, start, match.start(), position)
                self._count(words)
                yield from _read_line(file, line, words, text, start, position)
            position = max(position, limit)
            kept = max(0, limit - _CONTEXT_BYTES)
            line, counted = line + text.count(b"\n", counted, kept), max(counted, kept) - kept
            text, position = text[kept:], position - kept

    def _count(self, words: str) -> None:
        matching = [pattern for pattern, compiled in self._live.items() if compiled.search(words)]
        self._hits.update(matching)
        if spent := [pattern for pattern in matching if self._hits[pattern] >= _MOST_HITS]:
            self._live = {pattern: compiled for pattern, compiled in self._live.items() if pattern not in spent}
            self._finder = _compile(self._live)


def _line_around(text: bytes, at: int) -> tuple[int, int]:
    """A progress bar ends its lines with a carriage return. A long line is cut on both sides."""
    low, high = max(0, at - _HALF_LINE_BYTES), min(len(text), at + _HALF_LINE_BYTES)
    start = max(low, *(text.rfind(ending, low, at) + 1 for ending in (b"\n", b"\r")))
    return start, min([high, *(found for ending in (b"\n", b"\r") if (found := text.find(ending, at + 1, high)) >= 0)])


def _quoted(text: bytes, start: int, at: int, end: int) -> str:
    """The line from `start` to `end`, or nearly: where it goes on, it is cut so that no secret is left in part."""
    before = (text[max(0, start - _MARGIN_BYTES) : at] + b".").splitlines()[-1][:-1]
    after = text[at : at + 1] + b"".join(text[at + 1 : end + _MARGIN_BYTES].splitlines()[:1])
    return end_of(before.decode(errors="replace"), _HALF_LINE_BYTES) + _beginning(after)


def _beginning(line: bytes) -> str:
    return shortened(line[: _HALF_LINE_BYTES + _MARGIN_BYTES].decode(errors="replace"), _HALF_LINE_BYTES)


def _own_lines(text: bytes, speaker: Speaker, backwards: bool) -> Iterator[str]:
    lines = text.splitlines()
    for line in itertools.islice(reversed(lines) if backwards else lines, 20 * _MOST_TRACEBACK_LINES):
        other, words = split_prefix(_beginning(line))
        if other == speaker and words.strip() and not is_chatter(words) and "%|" not in words:
            yield words.rstrip()


def _lines_before(text: bytes, start: int, speaker: Speaker) -> tuple[str, ...]:
    """The traceback that ends at `start`, if there is one."""
    lines: list[str] = []
    for words in itertools.islice(
        _own_lines(text[max(0, start - _CONTEXT_BYTES) : start], speaker, True), _MOST_TRACEBACK_LINES
    ):
        if not (words.startswith((" ", 'File "', "Exception ignored")) or _TRACEBACK in words) or (
            lines and _TRACEBACK in lines[-1] and "ignored" not in words
        ):
            break
        lines.append(words)
    return tuple(reversed(lines))


def _read_line(file: str, line: int, whole: str, text: bytes, start: int, end: int) -> Iterator[Event]:
    prefixed, words = split_prefix(whole)
    speaker, words = speaker_of(whole), words.strip()

    def event(kind: str, code: str | None = None) -> Event:
        return Event(kind, code, file, line, words, speaker, _lines_before(text, start, prefixed))

    if place := re.search(_WHEREABOUTS, words):
        host = (
            re.search(rb"host +: ([\w.-]+)\s[^\n]*\n?[^\n]*$", text[max(0, start - 300) : start]) if place[2] else None
        )
        speaker = Speaker(int(place[1] or place[2]), host[1].decode() if host else speaker.host)
        yield Event(WHEREABOUTS, None, file, line, words, speaker)
    elif is_chatter(words) or words.startswith(
        ("raise ", "except ", "assert ", "print(", "# ")
    ):  # source that is quoted
        return
    elif signature := signature_of(words):
        # A message that only mentions an exception was caught and logged.
        is_logged = signature.code in ("import-failed", "data-path-missing") and re.search(
            r"\bW(ARN|arn)|\bINFO\b|\bDEBUG\b", whole
        )
        is_survived = signature.code.endswith("out-of-memory") and re.search(
            "(?i)retry|falling back|skipping|recover", words
        )
        found = event(HINT if is_logged or is_survived else signature.weight, signature.code)
        yield from [found] * (not any("Exception ignored" in each for each in found.traceback))
    elif words in BARE_ENDINGS:
        yield event(*reversed(BARE_ENDINGS[words]))
    elif _TRACEBACK in words:
        following = itertools.islice(
            _own_lines(text[end : end + _CONTEXT_BYTES], prefixed, False), _MOST_TRACEBACK_LINES
        )
        lines = [words]
        for each in following:
            lines.append(each)
            if not each.startswith((" ", 'File "')):
                break
        ignored = any("Exception ignored" in each for each in _lines_before(text, start, prefixed))
        if (
            not ignored and not _RAISED.match(lines[-1]) and not signature_of(lines[-1])
        ):  # else its last line is found by itself
            yield Event(EXCEPTION, None, file, line, lines[-1], speaker, tuple(lines[:-1]))
    elif _RAISED.match(words):
        found = event(EXCEPTION)
        yield from [found] * (not any("Exception ignored" in each for each in found.traceback))
    elif re.search(FAILURE, words):
        yield Event(ENDING, None, file, line, words, speaker)
