"""Finds the lines of a log that bear on a failure. RE2 looks for all of them in one pass, in time linear in the log."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from launchcheck.catalog.codes import CODES
from launchcheck.catalog.signatures import BARE_ENDINGS, FAILURE, RESTART, SETTINGS, SIGNATURES, EventKind, Signature
from launchcheck.logs.classify import is_a_warning, is_chatter, signature_of
from launchcheck.logs.ending import ending_of
from launchcheck.logs.events import COLLECTIVE, Event, collective_in
from launchcheck.logs.prefixes import Speaker, speaker_of, split_prefix
from launchcheck.model.redaction import end_of, shortened

_TRACEBACK = "Traceback (most recent call last)"
_IGNORED = ("Exception ignored", "--- Logging error ---")
_SUMMARY_ENTRY = "rank "  # as in torchrun's "rank : 3 (local_rank: 1)"
_QUOTED_SOURCE = ("raise ", "except ", "assert ", "print(", "# ")
_RAISED = re.compile(r"(?:[A-Za-z_][\w.]*)?(?:Error|Exception|Interrupt)(?::|$)")
_LOCATION = (
    r"NCCL INFO (?:ncclCommInitRank\w* )?comm 0x[0-9a-f]+ rank (\d{1,9}) nranks|\brank +: (\d{1,9}) \(local_rank"
)
_OWN_FINDING = r"(error|warning|note)\[([a-z0-9-]+)\]: "
_PATTERNS = (
    _OWN_FINDING,
    COLLECTIVE,
    RESTART,
    *SETTINGS.values(),
    *(signature.pattern for signature in SIGNATURES),
    re.escape(_TRACEBACK),
    r"(Error|Exception): ",
    FAILURE,
    _LOCATION,
    f"({'|'.join(BARE_ENDINGS)})\\s*$",
)
_CONTEXT_BYTES = 2**15  # kept before and after a line, for its traceback
_HALF_LINE_BYTES = 600
_MARGIN_BYTES = 2000  # beyond a cut, in which a secret's name or the end of its URL is looked for
_MOST_HITS = 400  # of one pattern; after that it is looked for no more, so that a flood costs no time
_MOST_TRACEBACK_LINES = 200


class _Line(NamedTuple):
    """A line that a pattern has matched, and where it lies in the part of the log that is in memory."""

    file: str
    number: int
    whole: str  # with its prefix
    buffer: bytes
    start: int
    end: int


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
                yield from self._settings_in(file, words)
                self._count(words)
                if event := _read_line(_Line(file, line, words, text, start, position)):
                    yield event
            if piece is None:
                yield from ending_of(file, text[-_CONTEXT_BYTES:], line + text.count(b"\n", counted))
            position = max(position, limit)
            kept = max(0, limit - _CONTEXT_BYTES)
            line, counted = line + text.count(b"\n", counted, kept), max(counted, kept) - kept
            text, position = text[kept:], position - kept

    def _settings_in(self, file: str, words: str) -> Iterator[Event]:
        for name, pattern in SETTINGS.items():
            if pattern in self._live and self._live[pattern].search(words):
                self._hits[pattern] = _MOST_HITS
                yield Event(EventKind.SETTING, None, file, 0, name, Speaker())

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


def _traceback_before(line: _Line, prefix: Speaker) -> tuple[str, ...]:
    """The traceback that ends at this line, if there is one."""
    before = line.buffer[max(0, line.start - _CONTEXT_BYTES) : line.start]
    lines: list[str] = []
    for words in itertools.islice(_own_lines(before, prefix, backwards=True), _MOST_TRACEBACK_LINES):
        is_part_of_one = words.startswith((" ", 'File "', *_IGNORED)) or _TRACEBACK in words
        is_past_its_start = lines and _TRACEBACK in lines[-1] and not words.startswith(_IGNORED)
        if is_past_its_start or not is_part_of_one:
            break
        lines.append(words)
    return tuple(reversed(lines))


def _traceback_after(line: _Line, prefix: Speaker) -> Iterator[str]:
    """The rest of the traceback that begins at this line, up to and with its exception."""
    after = line.buffer[line.end : line.end + _CONTEXT_BYTES]
    for words in itertools.islice(_own_lines(after, prefix, backwards=False), _MOST_TRACEBACK_LINES):
        yield words
        if not words.startswith((" ", 'File "')):
            return


def _is_ignored(traceback: Iterable[str]) -> bool:
    """Python prints an exception in `__del__`, in logging or at exit, and goes on."""
    return any(line.startswith(_IGNORED) for line in traceback)


def _read_line(line: _Line) -> Event | None:
    prefix, words = split_prefix(line.whole)
    words = words.strip()
    if location := re.search(_LOCATION, words):
        return _location(line, words, location)
    if is_chatter(words) or words.startswith(_QUOTED_SOURCE) or _is_in_an_own_finding(line, prefix):
        return None
    if (own := re.match(_OWN_FINDING, words)) and own[2] in CODES:
        return _own_finding(line, prefix, words, own[2]) if own[1] == "error" else None
    if signature := signature_of(words):
        kind = EventKind.HINT if _was_survived(signature, line.whole, words) else signature.kind
        return _error(line, prefix, words, kind, signature.code)
    if re.search(RESTART, words):
        return _event(line, words, EventKind.RESTART)
    if re.search(COLLECTIVE, words):
        return _event(line, words, EventKind.COLLECTIVE)
    if words.endswith("Last error:"):  # NCCL says on the next line what its error was
        following = next(_traceback_after(line, prefix), "")
        return _event(line, f"{words} {following}", EventKind.ENDING)
    if bare := BARE_ENDINGS.get(words):
        return _event(line, words, bare.kind, bare.code, _traceback_before(line, prefix))
    if _TRACEBACK in words:
        return _unusual_exception(line, prefix, words)
    if _RAISED.match(words):
        return _error(line, prefix, words, EventKind.EXCEPTION)
    return _event(line, words, EventKind.ENDING) if re.search(FAILURE, words) else None


def _event(line: _Line, text: str, kind: EventKind, code: str | None = None, traceback: tuple[str, ...] = ()) -> Event:
    in_summary = text.startswith(_SUMMARY_ENTRY)
    return Event(
        kind, code, line.file, line.number, text, speaker_of(line.whole), traceback, in_summary, collective_in(text)
    )


def _is_in_an_own_finding(line: _Line, prefix: Speaker) -> bool:
    """The indented lines of launchcheck's own report quote errors that the job may never have met."""
    if not split_prefix(line.whole)[1].startswith("  "):
        return False
    before = _own_lines(line.buffer[max(0, line.start - 4000) : line.start], prefix, backwards=True)
    heading = next((words for words in before if not words.startswith("  ")), "")
    return bool(re.match(_OWN_FINDING + "|launchcheck  ", heading))


def _own_finding(line: _Line, prefix: Speaker, words: str, code: str) -> Event:
    """It is the cause if launchcheck stopped the job for it, or saw it happen to the job."""
    after = line.buffer[line.end : line.end + _CONTEXT_BYTES]
    outcome = re.search(rb"not started|ending the job|Starting the (job|launch)|the job has gone on", after)
    went_on = outcome and outcome[0].startswith((b"Starting", b"the job"))
    body = itertools.takewhile(lambda each: each.startswith("  "), _own_lines(after, prefix, backwards=False))
    event = _event(line, words, EventKind.HINT if went_on else EventKind.CAUSE, code)
    return replace(event, own_report=tuple(each[2:] for each in itertools.islice(body, 20)) or ("",))


def _error(line: _Line, prefix: Speaker, words: str, kind: EventKind, code: str | None = None) -> Event | None:
    traceback = _traceback_before(line, prefix)
    return None if _is_ignored(traceback) else _event(line, words, kind, code, traceback)


def _location(line: _Line, words: str, match: re.Match[str]) -> Event:
    event = _event(line, words, EventKind.LOCATION)
    by_nccl, by_torchrun = match.groups()
    host = event.speaker.host
    if by_torchrun:  # it names the host on the line before
        before = line.buffer[max(0, line.start - 300) : line.start]
        if named := re.search(rb"host +: ([\w.-]+)\s[^\n]*\n?[^\n]*$", before):
            host = named[1].decode()
    return replace(event, speaker=Speaker(int(by_nccl or by_torchrun), host))


def _was_survived(signature: Signature, whole: str, words: str) -> bool:
    """Whether the program caught the error, logged it and went on."""
    if is_a_warning(words) and signature.kind == EventKind.SYMPTOM:
        return True
    if signature.code in ("import-failed", "data-path-missing", "model-not-cached", "jit-build-failed"):
        return bool(
            re.search(
                r"\bW(ARN|arn)|\bINFO\b|\bDEBUG\b|(?i:fall(ing)? ?back|skipping|rebuilding|continuing|instead\b)", whole
            )
        )
    if signature.code.endswith("out-of-memory"):
        return bool(re.search("(?i)retry|falling back|skipping|recover", words))
    return False


def _unusual_exception(line: _Line, prefix: Speaker, words: str) -> Event | None:
    """Follows a traceback from its first line. A usual last line is left for the patterns to find."""
    *traceback, last = words, *_traceback_after(line, prefix)
    if _is_ignored(_traceback_before(line, prefix)) or re.search("(Error|Exception): ", last) or signature_of(last):
        return None
    return _event(line, last, EventKind.EXCEPTION, traceback=tuple(traceback))
