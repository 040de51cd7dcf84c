"""Keeps tokens, keys and passwords out of the evidence, which is meant to be shared."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from launchcheck.model.evidence import Evidence
from launchcheck.model.records import field_names, replace

_SECRET_NAME = re.compile(
    r"(token|secret|passw(or)?d|passphrase|key|(^|[^a-z])(pass|pwd|credentials?|auth|authorization|cookie|jwt))($|[^a-z])",
    re.IGNORECASE,
)
_NOT_SECRET = re.compile(r"^(OLD)?PWD$|(FILE|PATH|DIR|SOCK|MODE|URL)$", re.IGNORECASE)
_ASSIGNMENT = re.compile(
    r"""(?<![\w.-])([\w.-]+)(?:=|["']?: *)["']?([^\s"',;&]+)|(?<!\S)(--?[\w-]+) +["']?([^\s"',;&-][^\s"',;&]*)"""
)
_IN_ANY_TEXT = r"(?<=://)[^/\s:@]*:[^/\s@]+(?=@)|\b(?:hf_|gh[pousr]_|sk-|xox[bp]-|AKIA)[\w-]{16,}"
_SHORTEST = 6  # shorter values, such as 1 or true, would blank out harmless text everywhere
HIDDEN = "***"


@functools.cache
def _is_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _NOT_SECRET.search(name)


def _pattern(env: Mapping[str, str], words: Sequence[str]) -> re.Pattern[str]:
    pairs = [
        *env.items(),
        *(
            (flag, value)
            for flag, value in zip(words, words[1:], strict=False)
            if re.fullmatch(r"-[\w-]+|[A-Z_]+", flag)
        ),
    ]
    for word in words:
        pairs += [(match[1] or match[3], match[2] or match[4]) for match in _ASSIGNMENT.finditer(word[:100_000])]
        pairs.append(word.partition("=")[::2])
    values = {
        value for name, value in pairs if len(value) >= _SHORTEST and not value.startswith("--") and _is_secret(name)
    }
    return re.compile("|".join([*map(re.escape, sorted(values, key=len, reverse=True)), _IN_ANY_TEXT]))


def hide_in_text(text: str, env: Mapping[str, str]) -> str:
    return _pattern(env, re.findall(r"--[\w-]+[= ]\S+|\w+=\S+", text)).sub(HIDDEN, text)


def without_secrets(evidence: Evidence, env: Mapping[str, str]) -> Evidence:
    plan = evidence.plan
    words = [*plan.argv, *plan.launcher_argv, *plan.wrappers, *plan.rehearsal_argv]  # also what a script exports
    variables = {**env, **(plan.reach.adds if plan.reach else {}), **(plan.ranks[0].env if plan.ranks else {})}
    pattern = _pattern(variables, words)
    hidden = functools.cache(lambda text: _ASSIGNMENT.sub(_without_value, pattern.sub(HIDDEN, text)))
    result: Evidence = _hide(evidence, hidden)
    nodes = [replace(node, paths={hidden(path): state for path, state in node.paths.items()}) for node in result.nodes]
    return replace(result, nodes=tuple(nodes))


def _without_value(match: re.Match[str]) -> str:
    """A short secret is not looked for everywhere, but it is hidden where it stands beside its name."""
    value = 2 if match[1] else 4
    is_named = _is_secret(match[1] or match[3]) and (value == 4 or match.string[match.end(1)] == "=")
    return match.string[match.start() : match.start(value)] + HIDDEN if is_named else match[0]


# Fields whose text is ours or names the hardware. A secret that happens to equal "python" must not blank those.
_STRUCTURE = frozenset({
    "launcher", "kind", "stage", "stages", "passed", "purpose", "code", "level", "device", "ignore", "engine", "module",
    "state", "host", "nodes", "type", "controller", "task_of", "request",
})  # fmt: skip


def _hide(value: Any, hidden: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return hidden(value)
    if isinstance(value, tuple):
        follows_flag = [
            type(before) is str and before[:1] == "-" and "=" not in before and _is_secret(before)
            for before in ("", *value)
        ]
        return tuple(
            HIDDEN if named and item[:1] != "-" else _hide(item, hidden)
            for item, named in zip(value, follows_flag, strict=False)
        )
    if isinstance(value, dict):
        return {
            key: HIDDEN if type(item) is str and _is_secret(key) else _hide(item, hidden) for key, item in value.items()
        }
    names = [name for name in field_names(type(value)) if name not in _STRUCTURE and getattr(value, name)]
    return replace(value, **{name: _hide(getattr(value, name), hidden) for name in names}) if names else value
