"""Merges the options: a flag beats LAUNCHCHECK_<NAME>, which beats --config and the project, user and site files."""

import contextlib
import os
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from launchcheck.model import option_values as values
from launchcheck.model.errors import InputError
from launchcheck.model.settings import OPTIONS, Settings
from launchcheck.store.files import read_user_file

SITE_FILE = "/etc/launchcheck/config.toml"
_PROJECT_FILE = "launchcheck.toml"
_LARGEST_FILE_BYTES = 2**20
# A switch that a flag turns off has two names: `history = false`, and `no_history = true`.
_NAMES = {name: name for name in OPTIONS} | {f"no_{name}": name for name in OPTIONS if OPTIONS[name].turns_off}


class _Given(NamedTuple):
    name: str
    value: object
    where: str  # it was said, for a message


def load_settings(flags: Mapping[str, object], env: Mapping[str, str], cwd: str, site_only: bool = False) -> Settings:
    """Repeatable options add up over all sources. A flag whose value is None was not given.

    `site_only` is for root in a prolog: no variable, and no file but the site's and the one that a flag names.
    """
    flags = {name: value for name, value in flags.items() if value is not None}
    chosen = flags.pop("config", None)
    if site_only:
        env, files = {}, list(filter(os.path.isfile, [SITE_FILE]))
    else:
        files = list(_default_files(env, cwd))
    if chosen := chosen or env.get("LAUNCHCHECK_CONFIG"):
        files.append(str(chosen))
    flag_only = [name for name, option in OPTIONS.items() if option.is_flag_only]
    weakest_first = [each for each in (*_in_files(files), *_in_variables(env)) if each.name not in flag_only]
    weakest_first += [_Given(name, value, "--" + name.replace("_", "-")) for name, value in flags.items()]
    merged: dict[str, Any] = {}
    for given in weakest_first:
        name, value = _read(given)
        merged[name] = tuple(dict.fromkeys(merged.get(name, ()) + value)) if OPTIONS[name].is_repeatable else value
    return Settings(**merged)


def _in_files(paths: list[str]) -> Iterator[_Given]:
    for path in paths:
        for key, value in _read_toml(path).items():
            yield _Given(key.lower().replace("-", "_"), value, f"{path}: {key}")


def _in_variables(env: Mapping[str, str]) -> Iterator[_Given]:
    variables = [("ray_address", "RAY_ADDRESS"), *((name, f"LAUNCHCHECK_{name.upper()}") for name in _NAMES)]
    return (_Given(name, env[variable], variable) for name, variable in variables if env.get(variable))


def says_warn_only(flags: Mapping[str, object], env: Mapping[str, str], cwd: str) -> bool:
    """Asked when the options as a whole cannot be read. The line is looked for in files that are no TOML too."""
    chosen = flags.get("config") or env.get("LAUNCHCHECK_CONFIG")
    said: list[object] = []
    for path in filter(os.path.isfile, [*_default_files(env, cwd), str(chosen or "")]):
        with contextlib.suppress(InputError):
            said += re.findall(r"(?im)^\s*warn[-_]only\s*=\s*(\w+)", read_user_file(path, _LARGEST_FILE_BYTES))
    said += filter(None, [env.get("LAUNCHCHECK_WARN_ONLY"), flags.get("warn_only")])
    with contextlib.suppress(ValueError):
        return bool(said and values.switch(said[-1]))
    return False


def _read(given: _Given) -> tuple[str, Any]:
    """The field of `Settings`, and its value."""
    if given.name not in _NAMES:
        raise InputError(f"{given.where} is not an option; the options are {', '.join(_NAMES).replace('_', '-')}")
    name = _NAMES[given.name]
    try:
        value = OPTIONS[name].read(given.value)
    except ValueError as error:
        raise InputError(f"{given.where} {error}, not {given.value!r:.60}") from error
    return name, value if name == given.name else not value


def _default_files(env: Mapping[str, str], cwd: str) -> Iterator[str]:
    user = env.get("XDG_CONFIG_HOME") or os.path.join(env.get("HOME", "/"), ".config")
    yield from filter(os.path.isfile, (SITE_FILE, os.path.join(user, "launchcheck", "config.toml")))
    # The nearest project file. One above the working directory counts only if it is the user's: anyone can write /tmp.
    folder = cwd
    while True:
        path = os.path.join(folder, _PROJECT_FILE)
        if os.path.isfile(path) and (folder == cwd or os.stat(path).st_uid == os.getuid()):
            yield path
            return
        if folder == os.path.dirname(folder):
            return
        folder = os.path.dirname(folder)


def _read_toml(path: str) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        return tomllib.loads(read_user_file(path, _LARGEST_FILE_BYTES))
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error
    except RecursionError as error:
        raise InputError(f"{path} is nested too deeply") from error
