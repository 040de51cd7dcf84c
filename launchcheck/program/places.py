"""Where the job's settings tell it to write, and where an offline job would find what it names by a hub's id."""

import os
import re
from collections.abc import Iterator, Mapping

from launchcheck.model.plan import UNKNOWN
from launchcheck.model.program import Program, UseKind
from launchcheck.model.storage import HubItem, Output
from launchcheck.plan.models import hub_cache, hugging_face_home
from launchcheck.program.settings import CACHES, DATA_SETS, MODELS, OUTPUTS

_MOST = 8
_NO_PLAIN_PATH = re.compile(rf"://|[{UNKNOWN}$~{{\0]|^(none|null|true|false|)$", re.IGNORECASE)
_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_BUILDERS = ("json", "csv", "text", "parquet", "arrow", "pandas", "sql", "webdataset", "generator", "xml", "imagefolder", "audiofolder", "videofolder")  # fmt: skip


def outputs(program: Program, env: Mapping[str, str]) -> tuple[Output, ...]:
    """Those that the program is seen to make come first."""
    found = list(program.outputs)
    for each in {setting.name: setting for setting in program.settings}.values():
        if re.fullmatch(f"{OUTPUTS}|{CACHES}", each.name) and not _NO_PLAIN_PATH.search(each.value):
            path = os.path.normpath(os.path.join(program.cwd, each.value))
            found.append(Output(path, str(each), is_cache="cache" in each.name))
    if program.imports_any(("datasets",), certainly=True) and not any(each.is_cache for each in found):
        found.append(Output(_data_sets_cache(env), "the cache of `datasets`", is_cache=True))
    by_path = {each.path: each for each in reversed(found) if UNKNOWN not in each.path and each.path.startswith("/")}
    return tuple(reversed(by_path.values()))[:_MOST]


def _data_sets_cache(env: Mapping[str, str]) -> str:
    return env.get("HF_DATASETS_CACHE") or os.path.join(hugging_face_home(env), "datasets")


def hub_items(program: Program, env: Mapping[str, str]) -> tuple[HubItem, ...]:
    """Source of the variables and of the cache's layout: huggingface_hub/constants.py and datasets/config.py."""
    items = {item.name: item for name, is_data_set, origin in _named(program) for item in _item(name, is_data_set, origin, program, env)}  # fmt: skip
    return tuple(items.values())[:_MOST]


def _named(program: Program) -> Iterator[tuple[str, bool, str]]:
    for use in program.uses:
        if use.kind in (UseKind.HUB_MODEL, UseKind.HUB_DATA_SET):
            yield use.value, use.kind == UseKind.HUB_DATA_SET, use.origin or use.place
    for each in {setting.name: setting for setting in program.settings}.values():
        if re.fullmatch(f"{MODELS}|{DATA_SETS}", each.name):
            yield each.value, bool(re.fullmatch(DATA_SETS, each.name)), str(each)


def _item(name: str, is_data_set: bool, origin: str, program: Program, env: Mapping[str, str]) -> Iterator[HubItem]:
    switches = ("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE" if is_data_set else "TRANSFORMERS_OFFLINE")
    switch = next((each for each in switches if env.get(each, "").lower() in ("1", "on", "yes", "true")), None)
    if switch is None or not _HUB_ID.fullmatch(name) or name in _BUILDERS:
        return
    caches = [each.value for each in program.settings if each.name == "cache_dir"]
    caches += filter(None, [env.get("TRANSFORMERS_CACHE") if not is_data_set else None, hub_cache(env)])
    folder = ("datasets--" if is_data_set else "models--") + name.replace("/", "--")
    paths = [name, *(os.path.join(cache, folder) for cache in caches)]
    if is_data_set:
        owner, _, own_name = name.rpartition("/")
        snake_case = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", own_name).lower()
        paths += [os.path.join(cache, f"{owner}___" * bool(owner) + snake_case) for cache in (*caches[:-1], _data_sets_cache(env))]  # fmt: skip
    paths = [os.path.normpath(os.path.join(program.cwd, path)) for path in paths]
    if not re.search(f"[{UNKNOWN}$~]", "".join(paths)):
        yield HubItem(name, is_data_set, origin, f"{switch}={env[switch]}", caches[0], tuple(paths))
