"""Keeps tokens, keys and passwords out of evidence, which is meant to be shared."""

import bisect
import functools
import itertools
import re
from dataclasses import replace
from enum import Enum
from typing import Any, Iterable, Iterator, Mapping, Sequence, Tuple, TypeVar

from launchcheck.model.codec import field_names
from launchcheck.model.evidence import Evidence
from launchcheck.model.redaction import HIDDEN, with_hidden
from launchcheck.model.secret_names import is_secret, secrecy
from launchcheck.model.secret_spans import Span, merged, secret_spans

T = TypeVar("T")
_SHORTEST = 6  # shorter values, such as 1 or true, would blank out harmless text everywhere
_MOST_KNOWN = 200  # values that are looked for everywhere; any more are still hidden beside their names
_MAY_RUN_ON = re.compile(r"""(?i)(authorization|cookie)["']? ?[:=] ?\S|["'\[]|\$\(""")
_ORDINARY = re.compile(r"[\d,]{1,15}|.*\.(py|sh)")  # a list of GPUs, or the program behind a flag that takes no value
# Fields whose text is ours or names the hardware. A secret that happens to equal "python" must not blank those.
_STRUCTURE = frozenset({
    "launcher", "kind", "stage", "stages", "passed", "purpose", "code", "level", "device", "ignore", "engine", "module",
    "state", "host", "hosts", "nodes", "type", "controller", "task_of", "request", "backend", "verdict", "severity",
    "basis", "check", "status", "speaker", "traits", "runtime", "collective", "collectives", "timings", "own_times",
    "collective_timings", "speed", "memory", "members", "cluster_hosts", "date",
})  # fmt: skip


class Secrets:
    """Hides what looks like a secret, and wherever they turn up, the values of those in `env` and `others`."""

    def __init__(self, env: Mapping[str, str], others: Iterable[str]) -> None:
        values = [*(value for name, value in env.items() if is_secret(secrecy(name), value)), *others]
        distinctive = (value for value in values if len(value) >= _SHORTEST and not _ORDINARY.fullmatch(value))
        self._known = list(dict.fromkeys(distinctive))[:_MOST_KNOWN]
        self._text = functools.lru_cache(maxsize=None)(self._hide_in_text)
        self._words = functools.lru_cache(maxsize=None)(self._hide_in_words)

    def hide(self, value: T) -> T:
        """In a text, or all through a record."""
        hidden: T = self._hide(value)
        return hidden

    def _hide(self, value: Any) -> Any:
        if isinstance(value, Enum):
            return value
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, tuple):
            are_words = all(type(item) is str for item in value)
            return self._words(value) if are_words else tuple(map(self._hide, value))
        if isinstance(value, dict):
            return {self._hide(key): self._hide_entry(key, item) for key, item in value.items()}
        return self._hide_in_record(value)

    def _hide_in_record(self, value: Any) -> Any:
        """What is not a dataclass, such as a number, has no fields and stays as it is."""
        if isinstance(value, Evidence):  # of a host's facts, only the paths come from the job
            value = replace(
                value,
                nodes=tuple(
                    replace(node, paths=self._hide(node.paths), outputs=self._hide(node.outputs))
                    for node in value.nodes
                ),
            )
        names = [name for name in field_names(type(value)) if name not in _STRUCTURE and getattr(value, name)]
        return replace(value, **{name: self._hide(getattr(value, name)) for name in names}) if names else value

    def _hide_entry(self, key: Any, item: Any) -> Any:
        is_variable = type(key) is str and type(item) is str and "/" not in key
        return HIDDEN if is_variable and is_secret(secrecy(key), item) else self._hide(item)

    def _hide_in_text(self, text: str) -> str:
        known = [
            match.span() for value in self._known if value in text for match in re.finditer(re.escape(value), text)
        ]
        return with_hidden(text, merged([*known, *secret_spans(text)]))

    def _hide_in_words(self, words: Tuple[str, ...]) -> Tuple[str, ...]:
        hidden = list(words)
        for index, found in itertools.groupby(_spans_in_words(words), key=lambda each: each[0]):
            hidden[index] = with_hidden(words[index], [span for _, span in found])
        return tuple(map(self._text, hidden))


def _spans_in_words(words: Sequence[str]) -> Iterator[Tuple[int, Span]]:
    """Each secret of a command, with the index of its word. Unlike in a text, a value is known to end with its word."""
    starts = [0, *itertools.accumulate(len(word) + 1 for word in words)]
    whole = -1
    # A header's value, or one that opens a quote or a list, runs to the end of its line. So a line ends after such a word.
    text = "".join(word + ("\n" if _MAY_RUN_ON.search(word) else " ") for word in words)
    for start, end in secret_spans(text):
        index = bisect.bisect_right(starts, start) - 1
        word, offset = words[index], start - starts[index]
        is_script = index > 0 and re.fullmatch(r"-[a-z]*c|--wrap", words[index - 1])
        if index == whole:
            continue
        if not is_script and offset < 200 and re.fullmatch(r"""([\w.+-]+=)?["'\[]?""", word[:offset]):
            whole = index
            yield index, (offset, len(word))
        else:
            yield index, (offset, min(len(word), end - starts[index]))


def secrets_of(evidence: Evidence, env: Mapping[str, str]) -> Secrets:
    plan = evidence.plan
    variables = {
        **env,
        **plan.env,
        **(plan.remote.adds if plan.remote else {}),
        **(plan.ranks[0].env if plan.ranks else {}),
    }
    commands: Tuple[Tuple[str, ...], ...] = (plan.argv, plan.launcher_argv, plan.wrappers, plan.rehearsal_argv)
    commands += (plan.container_run.options, plan.container_run.wrappers) if plan.container_run else ()
    return Secrets(
        variables, [words[index][slice(*span)] for words in commands for index, span in _spans_in_words(words)]
    )


def without_secrets(evidence: Evidence, env: Mapping[str, str]) -> Evidence:
    return secrets_of(evidence, env).hide(evidence)
