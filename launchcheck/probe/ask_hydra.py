"""Has the real Hydra compose the job's config from its folder and the command's overrides."""

import contextlib
import difflib
import os
import re
from typing import Any, Dict, Iterator, List, Tuple

import hydra
from hydra._internal.utils import get_args_parser
from omegaconf import DictConfig

from .journal import Skip

UNKNOWN = "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}"  # as in model/plan.py
_STAND_IN = "only_known_later"
# With any other complaint, the program may have prepared Hydra in a way that is not known here.
_ABOUT_AN_OVERRIDE = re.compile(r"Could not (override|append|delete)|You must specify|Error (parsing|merging) override")
_CANNOT_PARSE = ("OverrideParseException", "ScannerError", "ParserError")
_DEEPEST = 8


def compose(app: Dict[str, Any], words: List[str], wanted: str) -> Dict[str, Any]:
    given, left_over = get_args_parser().parse_known_args([re.sub(f"{UNKNOWN}.*", _STAND_IN, word) for word in words])
    if given.multirun or given.config_dir or any("=" not in word and _STAND_IN in word for word in given.overrides):
        raise Skip("a sweep, a second config folder or an unknown word is among them")
    path = given.config_path or app["config_path"]
    folder = os.path.normpath(os.path.join(app["script_folder"], path or "."))
    if path is None or not os.path.isdir(folder):
        raise Skip("its config folder was not found")
    answer = {"library": f"Hydra {hydra.__version__}", "place": app["place"], "doubt": app["doubt"]}
    if left_over:
        return {
            "parser": dict(answer, refusal=f"unrecognized arguments: {' '.join(left_over)}"),
            "why_not_parsed": None,
        }
    version = {} if app["version_base"] is None else {"version_base": app["version_base"] or None}
    name = given.config_name or app["config_name"]
    with hydra.initialize_config_dir(folder, **version):
        try:
            config = hydra.compose(name, given.overrides)
        except Exception as error:
            return {"parser": dict(answer, **_refusal(error, name, given, folder)), "why_not_parsed": None}
    return {"parser": answer, "values": dict(_values(config, wanted)), "why_not_parsed": None}


def _refusal(error: Exception, name: str, given: Any, folder: str) -> Dict[str, Any]:
    text, overrides = str(error).partition("Config search path")[0].strip(), given.overrides
    missing = os.path.basename(getattr(error, "missing_cfg_file", None) or "")
    is_chosen = missing and any(missing in word for word in (*overrides, given.config_name or ""))
    is_the_users = is_chosen or _ABOUT_AN_OVERRIDE.search(text) or type(error).__name__ in _CANNOT_PARSE
    if not is_the_users or _STAND_IN in text.partition("\n")[0].rpartition("=")[0] or missing == _STAND_IN:
        raise Skip("its config does not compose without the program")
    key = re.search(r"Could not override '([^']+)'", text)
    if key:
        wrong, known = key.group(1), _keys(name, overrides, key.group(1))
    else:
        wrong, known = (
            missing,
            getattr(error, "options", None) or [each.rpartition(".")[0] for each in os.listdir(folder)],
        )
    nearest = dict(zip([wrong], difflib.get_close_matches(wrong, known, 1, 0.7)))
    lines = text.splitlines()
    return {"refusal": " ".join(lines if type(error).__name__ in _CANNOT_PARSE[1:] else lines[:1]), "nearest": nearest}


def _keys(name: str, overrides: List[str], wrong: str) -> List[str]:
    for others in ([word for word in overrides if word.partition("=")[0] != wrong], []):
        with contextlib.suppress(Exception):
            return [key for key, _, _ in _entries(hydra.compose(name, others))]
    return []


def _entries(config: Any, prefix: str = "") -> Iterator[Tuple[str, Any, Any]]:
    """Each dotted key, with its table and its key in that."""
    for key in config:
        yield f"{prefix}{key}", config, key
        node = config._get_node(key)
        if isinstance(node, DictConfig) and prefix.count(".") < _DEEPEST:
            with contextlib.suppress(Exception):
                yield from _entries(node, f"{prefix}{key}.")


def _values(config: Any, wanted: str) -> Iterator[Tuple[str, str]]:
    for name, table, key in _entries(config):
        if re.fullmatch(wanted, name.lower()):
            with contextlib.suppress(Exception):  # it needs a resolver of the program's, or a run that has begun
                if table[key] is not None and _STAND_IN not in str(table[key]):
                    yield name, str(table[key])
