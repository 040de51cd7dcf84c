"""Which flags, variables and keys name a secret, and which values look like one."""

import functools
import re
from enum import Enum
from typing import List, Optional


class Secrecy(Enum):
    """When the value under a name is a secret."""

    ALWAYS = "always"  # password, client_secret
    UNLESS_A_NUMBER = "unless a number"  # hf_token, api-keys
    IF_RANDOM = "if it looks random"  # tokens, key_prefix


_PASSWORD = re.compile(r"secrets?$|passw(or)?ds?$|passphrases?$|^(pass|pwd|pw|passcode)$|^(ssh|db|pg|user|admin)pass$")
_CREDENTIAL = re.compile(r"(token|key|credentials?|authorization|cookies?|jwt)$|^(o?auth|creds?|pat|bearer|webhook)$")
_PERHAPS = re.compile(r"(tokens|keys)$|^(sig|signature|wandb|dsn|session)$")
_LOOK_ALIKES = frozenset({"monkey", "donkey", "turkey", "hockey", "hotkey", "pkey", "publickey"})
# In front of a plural, these make it a secret.
_OWNERS = re.compile(r"api|access|auth|secret|private|licen[cs]e|refresh|wandb|hf|hub|github|openai|aws")
# A model's tokens, a table's keys and a program's passes.
_HARMLESS_BEFORE = frozenset({
    "max", "min", "num", "n", "per", "total", "new", "next", "first", "last", "special", "eos", "bos", "eod", "pad", "unk",
    "sep", "cls", "mask", "stop", "start", "end", "image", "prompt", "sort", "text", "label", "metric", "monitor", "input",
    "output", "target", "cache", "json", "data", "dataset", "column", "primary", "missing", "unexpected", "host", "public",
    "forward", "backward", "second", "single", "multi", "no", "skip",
})  # fmt: skip
# At a name's end, these say that it is about a secret and does not hold one.
_HARMLESS_LAST = frozenset({
    "file", "files", "path", "dir", "sock", "mode", "name", "type", "env", "var", "stdin", "len", "length", "size", "count",
    "limit", "ids", "error", "model", "project", "helper", "py", "sh", "txt", "json", "yaml",
})  # fmt: skip
_NUMBER = re.compile(r"[-+]?[\d.,_]+(e[-+]?\d+|[kmbgt%]|[mu]?s)?", re.IGNORECASE)
_NOTHING = re.compile(r"(?i:none|null|nil|true|false|yes|no)?|\*+|\$\{?[A-Z_][A-Z\d_]*\}?|<[^<>]{1,24}>")


def _words(name: str) -> List[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


@functools.lru_cache(maxsize=4096)
def secrecy(name: str) -> Optional[Secrecy]:
    """None for a name that holds no secret."""
    words = [word for word in _words(name[-100:]) if word not in _LOOK_ALIKES]
    if not words or name in ("PWD", "OLDPWD") or words[-1] in _HARMLESS_LAST:
        return None
    return _by_last_word(words) or _by_any_word(name, words)


def _by_last_word(words: List[str]) -> Optional[Secrecy]:
    last = words[-1]
    harmless = len(words) > 1 and words[-2] in _HARMLESS_BEFORE
    if _PASSWORD.search(last):
        return Secrecy.IF_RANDOM if harmless and last == "pass" else Secrecy.ALWAYS
    if _CREDENTIAL.search(last):
        return Secrecy.IF_RANDOM if harmless else Secrecy.UNLESS_A_NUMBER
    if last.endswith(("tokens", "keys")) and not harmless and _OWNERS.search("".join(words)):
        return Secrecy.UNLESS_A_NUMBER
    return None


def _by_any_word(name: str, words: List[str]) -> Optional[Secrecy]:
    *before, last = words
    if any(word != "pass" and _PASSWORD.search(word) for word in before):
        return Secrecy.UNLESS_A_NUMBER  # SECRET_VALUE, PASSWORD_PROD
    names_a_credential = any(_CREDENTIAL.search(word) for word in before)
    if names_a_credential and name.isupper() and last != "id" and _OWNERS.search(name.lower()):
        return Secrecy.UNLESS_A_NUMBER  # HF_TOKEN_WRITE
    return Secrecy.IF_RANDOM if names_a_credential or _PERHAPS.search(last) else None


def looks_random(value: str) -> bool:
    """Unlike a word, a number, a path or a name such as layer1.weight."""
    if value.startswith(("/", "./", "~")) or "://" in value:
        return False
    for run in re.findall(r"[A-Za-z\d]{8,}", value):
        if not _NUMBER.fullmatch(run) and (not run.isalpha() or len(run) >= 20):
            return True
    return False


def is_secret(kind: Optional[Secrecy], value: str) -> bool:
    """`kind` is what `secrecy` says of the value's name."""
    if kind is None or _NOTHING.fullmatch(value):
        return False
    if kind == Secrecy.IF_RANDOM:
        return looks_random(value)
    return kind == Secrecy.ALWAYS or not (_NUMBER.fullmatch(value) and len(value) < 6)
