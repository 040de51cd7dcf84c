"""How a log ends: with the job's own word that it is done, with its steps going on, or with a complaint."""

import re
from collections.abc import Iterator

from launchcheck.catalog.signatures import EventKind
from launchcheck.logs.classify import is_a_warning, is_chatter, signature_of
from launchcheck.logs.events import Event
from launchcheck.logs.prefixes import speaker_of, split_prefix
from launchcheck.model.redaction import shortened

# Lightning, transformers, Megatron, Ray, vLLM and nccl-tests.
_FRAMEWORK_IS_DONE = re.compile(
    r"`Trainer\.fit` stopped|'train_runtime'|\[after training is done\]|Job '\S+' succeeded|Application startup complete"
    r"|# Avg bus bandwidth"
)
# A script's bare "done" is not among these: it prints that after a failure too.
_SAYS_DONE = re.compile(
    r"(?i)\b(training (is |has |was )?(complete|completed|finished|done)|finished training|saved (the )?(final )?model)\b"
)
_STEP = re.compile(r"(?i)\b(?:step|iter(?:ation)?|epoch|batch)\W{0,4}(\d+)|\| *(\d+)/\d+ \[|'loss': ([\d.]+)")
_COMPLAINT = re.compile(
    r"NCCL WARN|\b(ERROR|FATAL|CRITICAL)\b|^(\S+: ){0,2}([Ee]rror|[Ff]atal)\b:? *[A-Za-z'\"\[(]|^E\d{4} |^\[E\d* "
    r"|: (No such file or directory|Permission denied)$|^(Aborted|Terminated|Hangup)\b|CANCELLED AT|\bAssertion\b.* failed"
    r"|\w(Error|Exception): \S|(?i:\b(exit(ed)?( with)? (code|status)|return ?code)\W{1,3}-?[1-9])|(?i:\b(stopping|aborting) training)|^\W*(Failed to|Unable to|Cannot|Could not) "
)
_HARMLESS = re.compile(r"libibverbs|libnccl-net|NET/Plugin|Unable to register cu\w+ factory|pip's dependency resolver|Exception ignored|_EXCEPTION|NCCL WARN NCCL_")  # fmt: skip
_LEAST_STEPS, _LAST_LINES = 3, 8


def ending_of(file: str, tail: bytes, last_line: int) -> Iterator[Event]:
    """`last_line` is the number of the line on which `tail` ends."""
    steps: set[str] = set()
    complaint, seen = None, 0
    for number, whole in zip(range(last_line, 0, -1), reversed(tail.split(b"\n")), strict=False):
        for part in reversed(whole.decode(errors="replace").split("\r")):
            words = shortened(split_prefix(part)[1].strip(), 600)
            is_a_complaint = _COMPLAINT.search(words) and not (_HARMLESS.search(words) or is_a_warning(words))
            if not words or is_chatter(words):
                continue
            if not is_a_complaint and (step := _STEP.search(words)):
                steps.add(step[0])
            by_a_framework = _FRAMEWORK_IS_DONE.search(words)
            if len(steps) >= _LEAST_STEPS or ((by_a_framework or _SAYS_DONE.search(words)) and not is_a_complaint):
                yield Event(EventKind.FINISHED, None, file, number, words if by_a_framework else "", speaker_of(""))
                # After its steps a job may still fail. After a framework's word that it is done, that is only its teardown.
                yield from [complaint] if complaint and not by_a_framework else []
                return
            seen += 1
            if "Exception ignored" in words:
                complaint, seen = None, _LAST_LINES
            is_often_survived = is_a_complaint and (known := signature_of(words)) and known.kind == EventKind.HINT
            if is_a_complaint and seen <= (1 if is_often_survived else _LAST_LINES) and not steps:
                complaint = Event(EventKind.COMPLAINT, None, file, number, words, speaker_of(part))
    yield from [complaint] if complaint else []
