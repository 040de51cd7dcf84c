"""Has the real Hydra compose the job's config from its folder and the command's overrides."""

import contextlib
import difflib
import glob
import itertools
import os
import re
import sys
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
_DEEPEST_KEY, _DEEPEST_FOLDER = 8, 8
_SWEEPS = re.compile(r"""\bmode *[:=] *["']?(RunMode\.)?MULTIRUN""")
_RESOLVER = re.compile(r"\$\{[\w.]+:")
_DEFAULTS_LIST = re.compile(r"^defaults:.*(?:\n(?:[ #-].*)?$)*", re.MULTILINE)


def compose(app: Dict[str, Any], words: List[str], wanted: str, own_folders: List[str]) -> Dict[str, Any]:
    given, left_over = get_args_parser().parse_known_args([re.sub(f"{UNKNOWN}.*", _STAND_IN, word) for word in words])
    if given.multirun or given.config_dir or any("=" not in word and _STAND_IN in word for word in given.overrides):
        raise Skip("a sweep, a second config folder or an unknown word is among them")
    if given.hydra_help or given.info or given.shell_completion or getattr(given, "experimental_rerun", None):
        raise Skip("with that flag Hydra may not compose the job's config")
    if os.environ.get("HYDRA_MAIN_MODULE"):
        raise Skip("HYDRA_MAIN_MODULE moves its config folder")
    path = given.config_path or app["config_path"]
    folder = os.path.normpath(os.path.join(app["script_folder"], path or "."))
    if path is None or not os.path.isdir(folder):
        raise Skip("its config folder was not found")
    if _may_search_elsewhere(folder, words, [app["script_folder"], *own_folders, *sys.path]):
        raise Skip("the job's own package or plug-in adds to Hydra's search path")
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
            if _may_compose_otherwise(folder, words):
                raise Skip("a sweep or a resolver chooses parts of its config") from error
            refusal = _refusal(error, name, given, folder)
            refusal["nearest"].update(_further_corrections(refusal["nearest"], name, given, folder))
            return {"parser": dict(answer, **refusal), "why_not_parsed": None}
    return {"parser": answer, "values": dict(_values(config, wanted)), "why_not_parsed": None}


def _may_search_elsewhere(folder: str, words: List[str], import_path: List[str]) -> bool:
    """Hydra would load a plug-in of the job's past the guard against that, and finds no package that the guard hides."""
    has_a_plug_in = any(
        os.path.isdir(os.path.join(each, "hydra_plugins")) for each in import_path if "-packages" not in each
    )
    return has_a_plug_in or any("pkg://" in text for text in itertools.chain(words, _configs_in(folder)))


def _may_compose_otherwise(folder: str, words: List[str]) -> bool:
    """A sweep adds overrides. A resolver in a defaults list or a search path may read a variable that the program sets."""
    if any(_SWEEPS.search(word) or _RESOLVER.search(word) for word in words):
        return True
    return any(
        _SWEEPS.search(text)
        or ("searchpath" in text and _RESOLVER.search(text))
        or any(map(_RESOLVER.search, _DEFAULTS_LIST.findall(text)))
        for text in _configs_in(folder)
    )


def _configs_in(folder: str) -> Iterator[str]:
    for level in range(_DEEPEST_FOLDER):
        for path in glob.glob(os.path.join(glob.escape(folder), *["*"] * level, "*.y*ml")):
            with contextlib.suppress(OSError), open(path, encoding="utf-8-sig", errors="replace") as file:
                yield file.read(2**18)


def _further_corrections(nearest: Dict[str, str], name: str, given: Any, folder: str) -> Dict[str, str]:
    """Hydra names one mistake at a time."""
    found = dict(nearest)
    for _ in range(4):
        given.overrides = ["=".join(found.get(part, part) for part in word.split("=", 1)) for word in given.overrides]
        try:
            hydra.compose(name, given.overrides)
            break
        except Exception as error:
            with contextlib.suppress(Skip):
                found.update(_refusal(error, name, given, folder)["nearest"])
    return found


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
    nearest = dict(zip([wrong], difflib.get_close_matches(wrong, known, 1, 0.7))) if wrong else {}
    is_there = re.search(r"An item is already at '([^']+)'", text)
    if is_there:
        nearest = {"+" + is_there.group(1): is_there.group(1)}
    elif key and not nearest:
        nearest = {wrong: "+" + wrong}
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
        if isinstance(node, DictConfig) and prefix.count(".") < _DEEPEST_KEY:
            with contextlib.suppress(Exception):
                yield from _entries(node, f"{prefix}{key}.")


def _values(config: Any, wanted: str) -> Iterator[Tuple[str, str]]:
    for name, table, key in _entries(config):
        if re.fullmatch(wanted, name.lower()):
            with contextlib.suppress(Exception):  # it needs a resolver of the program's, or a run that has begun
                if table[key] is not None and _STAND_IN not in str(table[key]):
                    yield name, str(table[key])
