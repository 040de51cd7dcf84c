"""Gives the command's arguments to the real HfArgumentParser, with dataclasses that are made from a description."""

import argparse
import ast
import dataclasses
import difflib
import importlib
import re
import typing
from typing import Any, Dict, List, NoReturn, Optional, Tuple

import transformers

UNKNOWN = "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}"  # as in model/plan.py
_TYPES = {"int": int, "float": float, "str": str, "bool": bool, "list": list, "typing": typing, **vars(typing)}


class _Refused(Exception):
    pass


def _refuse(message: str) -> NoReturn:
    raise _Refused(message)


def _field(described: Dict[str, Any]) -> Tuple[str, Any, Any]:
    """Every field gets a default, since a dataclass takes none without one after one with."""
    metadata = ast.literal_eval(described["metadata"])
    try:
        kind = eval(described["annotation"], dict(_TYPES, __builtins__={}))
    except Exception:  # it is empty, or too new for this Python
        kind, metadata = str, {"nargs": "*", "aliases": metadata.get("aliases", [])}
    return described["name"], kind, dataclasses.field(default=described["is_true"] or False, metadata=metadata)


def _bases(described: Dict[str, Any]) -> Tuple[Any, ...]:
    module, _, name = (described["base"] or "").rpartition(".")
    return (getattr(importlib.import_module(module), name),) if module else ()


def _class(described: Dict[str, Any]) -> Any:
    return dataclasses.make_dataclass("Arguments", map(_field, described["fields"]), bases=_bases(described))


def _required(described: Dict[str, Any]) -> List[str]:
    """A field that is declared again keeps its base's default."""
    names = [field["name"] for field in described["fields"] if field["is_required"]]
    return [name for name in names if not any(hasattr(base, name) for base in _bases(described))]


def _negations(classes: List[Dict[str, Any]]) -> List[str]:
    """The real parser adds these only where it is given the type bool."""
    flags = ["--no_" + field["name"] for each in classes for field in each["fields"] if field["is_true"]]
    return flags + [flag.replace("_", "-") for flag in flags]


def _accept_unknown_values(action: argparse.Action, words: List[str]) -> None:
    convert: Any = action.type or str
    action.type = lambda word: word if UNKNOWN in word else convert(word)
    action.type.__name__ = getattr(convert, "__name__", "")
    if action.choices:
        action.choices = [*action.choices, *(word.rpartition("=")[2] for word in words if UNKNOWN in word)]


def parse(described: Dict[str, Any], words: List[str]) -> Dict[str, Any]:
    """No dataclass is instantiated: TrainingArguments would set up the device and the group."""
    parser: Any = transformers.HfArgumentParser([_class(each) for each in described["classes"]])
    parser.error = _refuse
    for flag in (*described["other_flags"], *_negations(described["classes"])):
        if flag not in parser._option_string_actions:
            parser.add_argument(flag, nargs="*")
    has_unknown_words = UNKNOWN in "".join(words)
    required = {name for each in described["classes"] for name in _required(each)}
    for action in parser._actions:
        action.required = (action.required or action.dest in required) and not has_unknown_words
        if has_unknown_words:
            _accept_unknown_values(action, words)
    refusal, left_over = _refusal(parser, words, described["is_strict"])
    if refusal and re.match("ambiguous option.* --no[-_]", refusal):
        refusal = None  # the job's parser may not have that negation
    flags = [flag for flag in parser._option_string_actions if "-" not in flag[2:]]
    nearest = {word: close for word in left_over for close in difflib.get_close_matches(word, flags, 1, 0.7)}
    answer = {"library": f"transformers {transformers.__version__}", "refusal": refusal, "nearest": nearest}
    return {"parser": dict(answer, place=described["place"], doubt=described["doubt"]), "why_not_parsed": None}


def _refusal(parser: Any, words: List[str], is_strict: bool) -> Tuple[Optional[str], List[str]]:
    """With the flags that it does not know."""
    try:
        left_over = parser.parse_known_args(words)[1]
    except _Refused as error:
        return str(error), []
    flags = [
        word.partition("=")[0] for word in left_over if word.startswith("--") and UNKNOWN not in word.partition("=")[0]
    ]
    if not is_strict or not (flags if UNKNOWN in "".join(words) else left_over):
        return None, []
    return f"unrecognized arguments: {' '.join(left_over)}", flags
