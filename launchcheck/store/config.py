"""Merges the options: a flag beats LAUNCHCHECK_<NAME>, which beats --config and the project, user and site files."""

import contextlib
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from launchcheck.model.errors import InputError
from launchcheck.model.settings import Settings
from launchcheck.store import values
from launchcheck.store.files import read_user_file

SITE_FILE = "/etc/launchcheck/config.toml"
_PROJECT_FILE = "launchcheck.toml"
_LARGEST_FILE_BYTES = 2**20
_READERS: dict[str, Callable[[object], object]] = {
    "level": values.one_of("static", "quick", "full"),
    "device": values.one_of("auto", "cuda", "cpu"),
    "engine": values.one_of("ray", "direct"),
    "ray_address": values.text,
    "inventory": values.text,
    "timeout": values.seconds,
    "gpu_memory": values.size_bytes,
    "host_memory": values.size_bytes,
    "min_busbw": values.gigabytes_per_second,
    "ignore": values.words,
    "stop_on": values.words,
    "warn_only": values.switch,
    "strict": values.switch,
    "output": values.text,
    "history": values.switch,
    "no_history": values.switch,
    "rehearse": values.switch,
    "rehearse_steps": values.whole_number,
}


def load_settings(flags: Mapping[str, object], env: Mapping[str, str], cwd: str, site_only: bool = False) -> Settings:
    """`ignore` and `stop_on` add up over all sources. A flag whose value is None was not given.

    `site_only` is for root in a prolog: no variable, and no file but the site's and the one that a flag names.
    """
    env = {} if site_only else env
    files = filter(os.path.isfile, [SITE_FILE]) if site_only else _default_files(env, cwd)
    flags = {name: value for name, value in flags.items() if value is not None}
    chosen = flags.get("config") or env.get("LAUNCHCHECK_CONFIG")
    given: list[tuple[str, object, str]] = []  # name, value, and where it was said, weakest first
    for path in [*files, *([str(chosen)] if chosen else [])]:
        given += [(key.lower().replace("-", "_"), value, f"{path}: {key}") for key, value in _read_toml(path).items()]
    variables = [("ray_address", "RAY_ADDRESS"), *((name, f"LAUNCHCHECK_{name.upper()}") for name in _READERS)]
    given += [(name, env[variable], variable) for name, variable in variables if env.get(variable)]
    given = [each for each in given if each[0] != "rehearse"]  # it runs the user's program, so only the flag may ask
    given += [(name, value, "--" + name.replace("_", "-")) for name, value in flags.items() if name != "config"]
    merged: dict[str, Any] = {}
    for name, value, where in given:
        read = _read(name, value, where)
        name, read = ("history", not read) if name == "no_history" else (name, read)
        merged[name] = tuple(dict.fromkeys(merged.get(name, ()) + read)) if name in ("ignore", "stop_on") else read
    return Settings(**merged)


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


def _read(name: str, value: object, where: str) -> Any:
    if name not in _READERS:
        raise InputError(f"{where} is not an option; the options are {', '.join(_READERS).replace('_', '-')}")
    try:
        return _READERS[name](value)
    except ValueError as error:
        raise InputError(f"{where} {error}, not {value!r:.60}") from error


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
