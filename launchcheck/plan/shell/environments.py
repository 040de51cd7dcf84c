"""What activating a venv or a conda environment does, worked out from its files."""

import glob
import json
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from launchcheck.model.plan import UNKNOWN
from launchcheck.plan.shell.state import State


class Activation(NamedTuple):
    variables: dict[str, str | None]
    scripts: list[tuple[str, str]]  # names and texts of what it sources besides


def _text(path: str, state: State) -> str:
    return os.fsdecode(state.files.beginning(path, 2**20))


def _in_front(prefix: str, state: State) -> str:
    return f"{prefix}/bin:{state.lookup('PATH') or ''}"


def of_venv(path: str, state: State) -> Activation | None:
    """The stock script of venv, virtualenv and uv ends with `hash -r`. People add lines of their own below it."""
    prefix = os.path.dirname(os.path.dirname(os.path.normpath(path)))
    if os.path.basename(path) != "activate" or not state.files.isfile(os.path.join(prefix, "pyvenv.cfg")):
        return None
    parts = re.split(r"(?m)^[ \t]*hash -r.*\n?(?:fi$)?", _text(path, state))
    if len(parts) == 1:
        return None
    variables = {"PATH": _in_front(prefix, state), "VIRTUAL_ENV": prefix, "PYTHONHOME": None}
    return Activation(variables, [(path, parts[-1])])


def conda_root_of(path: str, state: State) -> str | None:
    """For the files that people source to get conda's functions."""
    match = re.fullmatch(r"(.*)/(etc/profile\.d/(conda|mamba|micromamba)\.sh|(conda)?bin/(activate|conda|mamba))", path)
    return match[1] if match and state.files.isdir(match[1] + "/conda-meta") else None


def of_conda(name: str, roots: list[str], state: State) -> Activation | None:
    """`roots` are installations that the script has named."""
    places = [os.path.normpath(os.path.join(state.cwd, name))] if "/" in name else _places(name, roots, state)
    prefix = next((each for each in places if UNKNOWN not in each and state.files.isdir(each + "/conda-meta")), None)
    if prefix is None:
        return None
    variables: dict[str, str | None] = {"PATH": _in_front(prefix, state), "CONDA_PREFIX": prefix, "CONDA_DEFAULT_ENV": name}  # fmt: skip
    try:
        stated = json.loads(_text(prefix + "/conda-meta/state", state) or "{}").get("env_vars", {})
        variables |= {key: str(value) for key, value in stated.items()}
    except (ValueError, AttributeError):
        return None
    hooks = state.files.matching(glob.escape(prefix) + "/etc/conda/activate.d/*.sh")
    return Activation(variables, [(path, _text(path, state)) for path in hooks])


def _places(name: str, roots: list[str], state: State) -> Iterator[str]:
    home = state.lookup("HOME") or "/"
    roots = [
        *roots,
        *filter(None, [conda_root_of(state.lookup("CONDA_EXE") or "", state), state.lookup("MAMBA_ROOT_PREFIX")]),
    ]
    if name == "base":
        yield from roots
        return
    listed = (state.lookup("CONDA_ENVS_PATH") or "").split(":")
    folders = [*filter(None, listed), *(f"{root}/envs" for root in roots), f"{home}/.conda/envs", f"{home}/micromamba/envs"]  # fmt: skip
    yield from (f"{folder}/{name}" for folder in folders)
    yield from (
        line for line in _text(f"{home}/.conda/environments.txt", state).splitlines() if line.endswith(f"/{name}")
    )
