"""The values that the job is given by name, in its arguments and in the config files that those name."""

import json
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from launchcheck.model.files import Files
from launchcheck.model.plan import UNKNOWN
from launchcheck.model.program import Use, UseKind
from launchcheck.model.questions import Setting

OUTPUTS = r"((paths|job|training|trainer)\.)?((output|out|save|work|default_root|default_local)_(dir|path)|save|dump_folder)|hydra\.run\.dir"
CACHES = r"(data(set)?_)?cache_(dir|path)"
MODELS, DATA_SETS = r"(pretrained_)?model_name_or_path|base_model", r"dataset_name"
_SIZES = (
    r".*(parallel|_stages|batch_size|gradient_accumulation_steps|pipeline).*|[tpmsc]p(_size)?|seq_length"
    r"|num_(layers|attention_heads|query_groups|experts)|group_query_attention|standalone_embedding_stage"
    r"|trainer\.(devices|gpus|num_nodes|accelerator)"
    r"|deepspeed\.(optimizer\.(type|params\.torch_adam)|zero_optimization\.offload_optimizer\.device)"
)
_TRAINERS_FLAG = "deepspeed"
_DEEPSPEED_FILE = re.compile(r"deepspeed(_config)?|ds_config")
_OTHER_FILE = re.compile(r"(job\.)?(config|cfg)(_file)?|fsdp_config|recipe|")  # the last is an argument with no flag
WANTED = re.compile("|".join([OUTPUTS, CACHES, MODELS, DATA_SETS, _SIZES, _DEEPSPEED_FILE.pattern]))
_LARGEST_FILE_BYTES, _MOST_ENTRIES, _MOST_FILES = 2**18, 5000, 4


class _Malformed(Exception):
    """With the line, and the reason."""


def _name(spelling: str) -> str:
    return spelling.lstrip("-+").replace("-", "_").lower()


def in_arguments(words: Sequence[str]) -> Iterator[Setting]:
    """--name value, --name=value and name=value. A switch has an empty value, and a word by itself an empty name."""
    for before, word, following in zip(["", *words], words, [*words[1:], "--"], strict=False):
        spelling, equals, value = word.partition("=")
        if before.startswith("-") and "=" not in before and not word.startswith("--"):
            continue
        if equals:
            yield Setting(_name(spelling), value, spelling + "={}")
        elif word.startswith("--"):
            yield Setting(_name(word), "" if following.startswith("--") else following, word + " {}")
        else:
            yield Setting("", word, "{}")


def as_hydra_composes(values: Mapping[str, str]) -> list[Setting]:
    return [Setting(_name(key), value, key + "={}") for key, value in values.items()]


class ConfigFiles:
    def __init__(self, files: Files, cwd: str, search_path: str, written: Sequence[str]) -> None:
        self._files, self._cwd, self._search_path, self._written = files, cwd, search_path, written
        self._read: set[str] = set()
        self.faults: list[Use] = []

    def settings_named_by(self, settings: Sequence[Setting]) -> Iterator[Setting]:
        """A recipe may name DeepSpeed's file in its turn."""
        for each in settings:
            path = os.path.normpath(os.path.join(self._cwd, each.value))
            is_deepspeeds = bool(_DEEPSPEED_FILE.fullmatch(each.name))
            endings = (".json", ".yaml", ".yml", ".toml") if each.name else (".yaml", ".yml")
            if not ((is_deepspeeds or _OTHER_FILE.fullmatch(each.name)) and each.value.lower().endswith(endings)):
                continue
            if re.search(rf"{UNKNOWN}|://|[\0*,~]", path + each.value) or path in (*self._written, *self._read):
                continue
            self._read.add(path)
            found = list(self._settings_in(path, each, is_deepspeeds)) if len(self._read) <= _MOST_FILES else []
            yield from found
            yield from self.settings_named_by([inner for inner in found if _DEEPSPEED_FILE.fullmatch(inner.name)])

    def _settings_in(self, path: str, named: Setting, is_deepspeeds: bool) -> Iterator[Setting]:
        if not self._files.exists(path):
            # A program may look for a bare name in a folder of its own.
            is_a_path = named.name and "/" in named.value
            if is_deepspeeds or (is_a_path and not self._files.exists(os.path.join(self._search_path, named.value))):
                self.faults.append(Use(UseKind.NAMED_PATH, path, "", False, str(named)))
            return
        content = self._files.beginning(path, _LARGEST_FILE_BYTES)
        try:
            table = _parsed(path, content) if 0 < len(content) < _LARGEST_FILE_BYTES else None
        except _Malformed as error:
            if not _may_be_read_otherwise(named, content):
                line, reason = error.args
                self.faults.append(Use(UseKind.MALFORMED, reason, f"{named.value}, line {line}", False, str(named)))
            return
        for key, value in _entries(table):
            name = "deepspeed." * is_deepspeeds + _name(key)
            yield Setting(name, value, f"{key}: {{}} in {os.path.basename(path)}")


def _may_be_read_otherwise(named: Setting, content: bytes) -> bool:
    """A template is filled in first. DeepSpeed itself reads Hjson, with comments and no commas; transformers does not."""
    is_balanced = content.count(b"{") == content.count(b"}")
    is_for_a_trainer = named.name == _TRAINERS_FLAG
    is_hjson = not is_for_a_trainer and named.value.lower().endswith(".json") and is_balanced
    is_hjson &= bool(
        _DEEPSPEED_FILE.fullmatch(named.name) or re.search(rb"zero_optimization|(^|\s)(//|/\*|#)", content)
    )
    return is_hjson or bool(re.search(rb"\{%|\{\{ ?\w", content))


def _parsed(path: str, content: bytes) -> Any:
    try:
        if path.lower().endswith(".json"):
            return json.loads(content)
        return _toml(content) if path.lower().endswith(".toml") else _yaml(content)
    except json.JSONDecodeError as error:
        raise _Malformed(error.lineno, error.msg) from error
    except (ValueError, RecursionError):
        return None


def _yaml(content: bytes) -> Any:
    import yaml

    try:
        return next(yaml.load_all(content, getattr(yaml, "CBaseLoader", yaml.BaseLoader)), None)
    except (yaml.scanner.ScannerError, yaml.parser.ParserError) as error:
        raise _Malformed(error.problem_mark.line + 1 if error.problem_mark else 1, error.problem) from error
    except yaml.YAMLError:
        return None


def _toml(content: bytes) -> Any:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except tomllib.TOMLDecodeError as error:
        reason, _, place = str(error).partition(" (at ")
        line = re.match(r"line (\d+)", place)
        raise _Malformed(line[1] if line else content.count(b"\n"), reason) from error


def _entries(table: Any) -> Iterator[tuple[str, str]]:
    """By dotted key. With YAML's aliases a small file can hold any number of them."""
    waiting = [("", table)]
    for _ in range(_MOST_ENTRIES):
        if not waiting:
            return
        key, value = waiting.pop()
        if isinstance(value, dict):
            waiting += [(f"{key}.{name}".removeprefix("."), inner) for name, inner in value.items()]
        elif isinstance(value, str | int) and str(value) not in ("", "null", "~"):
            yield key, str(value)
