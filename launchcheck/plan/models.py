"""A model in Hugging Face's layout that is on this host: in a folder, or in the hub's cache. Nothing is downloaded."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from launchcheck.model.files import Files
from launchcheck.model.plan import UNKNOWN
from launchcheck.plan.context import Context

_LARGEST_JSON_BYTES = 32 * 2**20
_HUB_ID = re.compile(r"[\w.-]+(/[\w.-]+)?")


@dataclass(frozen=True)
class LocalModel:
    config_path: str
    architecture: str
    heads: int | None
    kv_heads: int | None
    weights_bytes: int | None
    is_half_precision: bool  # or quantized: a server loads it as it is
    has_experts: bool


def hugging_face_home(env: Mapping[str, str]) -> str:
    """Source: huggingface_hub/constants.py."""
    cache = env.get("XDG_CACHE_HOME") or os.path.join(env.get("HOME", "/"), ".cache")
    return env.get("HF_HOME") or os.path.join(cache, "huggingface")


def hub_cache(env: Mapping[str, str]) -> str:
    return env.get("HF_HUB_CACHE") or env.get("HUGGINGFACE_HUB_CACHE") or os.path.join(hugging_face_home(env), "hub")


def find_model(name: str, context: Context, revision: str = "main", cache: str = "") -> LocalModel | None:
    if context.container or UNKNOWN in name + revision or not name:
        return None
    files, folder = context.files, context.path(name)
    if not files.isdir(folder) and _HUB_ID.fullmatch(name):
        repository = os.path.join(context.path(cache or hub_cache(context.env)), "models--" + name.replace("/", "--"))
        commit = os.fsdecode(files.beginning(os.path.join(repository, "refs", revision), 100)).strip()
        folder = os.path.join(repository, "snapshots", commit or revision)
    path = os.path.join(folder, "config.json")
    config = _json(files, path)
    if not config:
        return None
    text = config["text_config"] if isinstance(config.get("text_config"), dict) else config
    architectures, precision = config.get("architectures"), text.get("dtype") or text.get("torch_dtype")
    return LocalModel(
        path,
        str(architectures[0]) if isinstance(architectures, list) and architectures else "",
        _count(text.get("num_attention_heads")),
        _count(text.get("num_key_value_heads")),
        _weights_bytes(files, folder),
        precision in ("bfloat16", "float16"),
        any("expert" in key or "moe" in key for key in text),
    )


def _json(files: Files, path: str) -> dict[str, Any]:
    try:
        value = json.loads(files.beginning(path, _LARGEST_JSON_BYTES))
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def _count(value: object) -> int | None:
    return value if type(value) is int and 0 < value < 2**60 else None


def _weights_bytes(files: Files, folder: str) -> int | None:
    """The index counts each weight once, where a folder may hold them in several formats."""
    metadata = _json(files, os.path.join(folder, "model.safetensors.index.json")).get("metadata")
    stated = _count(metadata.get("total_size")) if isinstance(metadata, dict) else None
    return stated or files.info(os.path.join(folder, "model.safetensors")).size_bytes or None
