"""The program's calls that make a device mesh, compile an extension, or take something from Hugging Face's hub."""

import glob
import os
import re
from collections.abc import Iterator

from launchcheck.model.program import Program, Use, UseKind
from launchcheck.program.calls import Call, RecordUse
from launchcheck.program.certainty import Certainty
from launchcheck.program.import_path import site_packages
from launchcheck.program.sources import Sources
from launchcheck.program.values import Container, Known, count_in, text_of, texts_in

_MESH = re.compile(r"torch\.distributed\.(\w+\.)?init_device_mesh")
_COMPILES = re.compile(r"torch\.utils\.cpp_extension\.load(_inline)?")
_PRETRAINED = re.compile(r"(transformers|diffusers|peft)\..+\.from_pretrained")


def see_library(call: Call, walk: Certainty, record: RecordUse, group_has_own_size: bool) -> None:
    if _MESH.fullmatch(call.name):
        if not group_has_own_size:
            _mesh(call, record)
    elif _COMPILES.fullmatch(call.name) and walk.is_expected:
        sources = texts_in(call.given("sources", 1))
        has_cuda = any(name.endswith(".cu") for name in sources) or "cuda_sources" in call.keywords
        record(UseKind.COMPILES, "cuda" if has_cuda else "c++")
    elif (_PRETRAINED.fullmatch(call.name) or call.name == "datasets.load_dataset") and walk.is_expected:
        name = call.first("pretrained_model_name_or_path", "path")
        if text_of(name) and call.given("cache_dir") == Known(None):
            record(UseKind.HUB_MODEL if "pretrained" in call.name else UseKind.HUB_DATA_SET, name.value, name)


def _mesh(call: Call, record: RecordUse) -> None:
    shape = call.given("mesh_shape", 1)
    sizes = (shape.items or []) if isinstance(shape, Container) else []
    if sizes and all(map(count_in, sizes)):
        is_certain = not shape.escaped and all(each.certain for each in sizes)
        origin = " and ".join(each.origin for each in sizes if each.origin)
        record(UseKind.MESH, " ".join(str(count_in(each)) for each in sizes), Known(None, is_certain, origin))


def has_an_old_lightning(program: Program, sources: Sources) -> bool:
    """Before 2.1 it does not compare its sizes with Slurm's."""
    folders = map(glob.escape, site_packages(program.interpreter, sources))
    patterns = (f"{folder}/*lightning-{old}.*-info" for folder in folders for old in ("[01]", "2.0"))
    return any(map(sources.disk.matching, patterns))


def deepspeeds_operators(program: Program, sources: Sources) -> Iterator[Use]:
    """It compiles its optimizer as the job starts, unless it was installed with that built. Source: its runtime/engine.py."""
    optimizer = program.setting("deepspeed.optimizer.type")
    offload = program.setting("deepspeed.zero_optimization.offload_optimizer.device")
    if optimizer is None or optimizer.value.lower() not in ("adam", "adamw"):
        return
    if program.setting("deepspeed.optimizer.params.torch_adam"):
        return
    name, language = ("cpu_adam", "c++") if offload and offload.value in ("cpu", "nvme") else ("fused_adam", "cuda")
    folders = [os.path.join(each, "deepspeed/ops/adam") for each in site_packages(program.interpreter, sources)]
    is_built = any(sources.disk.matching(f"{glob.escape(folder)}/{name}_op*.so") for folder in folders)
    if any(map(sources.disk.isdir, folders)) and not is_built:
        yield Use(UseKind.COMPILES, language, f"DeepSpeed ({name})", False, str(optimizer))
