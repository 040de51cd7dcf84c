"""Answers the questions of model/questions.py. Each answer is a line of JSON, written as soon as it is known."""

import contextlib
import difflib
import importlib
import importlib.machinery
import importlib.util
import json
import os
import sys
from typing import Any, Dict, Iterator, List, NoReturn, Optional

from .journal import Skip


class _NoOwnCode:
    """Keeps the job's own modules from being imported, as a Hydra plug-in or a pkg:// path would have it."""

    def __init__(self, folders: List[str]) -> None:
        self._prefixes = tuple(os.path.join(os.path.realpath(folder), "") for folder in folders)
        self.has_refused = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        origin = os.path.realpath(spec.origin) if spec and spec.origin else ""
        is_installed = "-packages" in origin or origin.startswith(os.path.realpath(os.path.dirname(os.__file__)))
        if origin.startswith(self._prefixes) and not is_installed:
            self.has_refused = True
            raise ImportError(f"{name} is the job's own")


def main(scratch: str) -> NoReturn:
    with open(os.path.join(scratch, "questions.json"), encoding="utf-8") as file:
        questions = json.load(file)
    with open(os.path.join(scratch, "answers"), "w", encoding="utf-8") as answers:
        for answer in _answers(questions):
            print(json.dumps(answer), file=answers, flush=True)
    os._exit(0)  # a normal exit with torch loaded takes long


def _answers(questions: Dict[str, Any]) -> Iterator[Dict[str, Any]]:
    yield {"absent_modules": [name for name in questions["modules"] if _is_absent(name)]}
    if questions["needs_toolchain"]:
        from . import toolchain

        yield {"toolchain": toolchain.describe()}
    guard = _NoOwnCode(questions["own_folders"])
    sys.meta_path.insert(0, guard)
    parsed = _parse(questions)
    yield {"why_not_parsed": "that would import the job's own code"} if guard.has_refused else parsed
    absent = [_absent_name(each, questions["packages"]) for each in questions["names"]]
    yield {"absent_names": [] if guard.has_refused else list(filter(None, absent))}


def _is_absent(module: str) -> bool:
    with contextlib.suppress(ImportError, ValueError):
        return importlib.util.find_spec(module) is None
    return False


def _parse(questions: Dict[str, Any]) -> Dict[str, Any]:
    try:
        if questions["parser"]:
            from . import ask_transformers

            return ask_transformers.parse(questions["parser"], questions["arguments"])
        if questions["hydra"]:
            from . import ask_hydra

            return ask_hydra.compose(
                questions["hydra"], questions["arguments"], questions["wanted_settings"], questions["own_folders"]
            )
    except Skip as reason:
        return {"why_not_parsed": str(reason)}
    except (Exception, SystemExit) as error:
        return {"why_not_parsed": f"it could not be asked ({type(error).__name__})"}
    return {"why_not_parsed": None}


def _absent_name(imported: Dict[str, Any], packages: List[str]) -> Optional[Dict[str, Any]]:
    module, name = imported["module"], imported["name"]
    if not _lacks(module, name):
        return None
    for package in packages:  # one of them may add it
        with contextlib.suppress(Exception):
            importlib.import_module(package)
    if not _lacks(module, name):
        return None
    nearest = difflib.get_close_matches(name, dir(sys.modules.get(module)), 1, 0.8)
    version = getattr(sys.modules.get(module.partition(".")[0]), "__version__", "")
    return {"imported": imported, "version": str(version), "nearest": nearest[0] if nearest else None}


def _lacks(module: str, name: str) -> bool:
    """A lazy module lists a name without loading what is behind it."""
    try:
        loaded = importlib.import_module(module)
        return name not in dir(loaded) and not hasattr(__import__(module, fromlist=[name]), name)
    except ModuleNotFoundError as error:
        return "." in (error.name or "") and f"{module}.".startswith(f"{error.name}.")
    except Exception:
        return False
