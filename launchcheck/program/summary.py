"""Turns a finished walk into the facts of a Program."""

import ast
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from launchcheck.model.plan import UNKNOWN, VISIBLE
from launchcheck.model.program import (
    DEVICE_KINDS,
    GPU_FRAMEWORKS,
    JAX_USERS,
    TORCH_USERS,
    JaxStart,
    Program,
    RayUse,
    TorchGroup,
    Use,
    UseKind,
)
from launchcheck.model.questions import Questions
from launchcheck.program import hydra_app
from launchcheck.program.devices import index_named_by
from launchcheck.program.environment import FOR_THE_PROBE
from launchcheck.program.harmless import is_known_package
from launchcheck.program.installed import names_not_found
from launchcheck.program.libraries import has_an_old_lightning
from launchcheck.program.observer import Observer
from launchcheck.program.settings import WANTED
from launchcheck.program.sources import Sources
from launchcheck.program.values import Known
from launchcheck.program.walk import Walk

_MOST_USES = 200
_A_GPU = re.compile("cuda|gpu|nccl|accelerator", re.IGNORECASE)
_ON_A_GPU = re.compile(f"{_A_GPU.pattern}|device", re.IGNORECASE)
_EXPLICIT_FRAMEWORKS = ("torch", "torchvision", "torchaudio", "horovod")  # they use no GPU and make no group unasked
_JAX_SETTING = re.compile("JAX_|XLA_|jax_(platform|cuda|cpu)|CUDA_VISIBLE")
_TASK_NUMBERS = frozenset({"SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK"})
_MPI_SENDS = re.compile(r"i?(all(reduce|gather|toall)|bcast|barrier|scatter|sendrecv|recv)v?", re.IGNORECASE)
_MAY_USE_TORCH = (*TORCH_USERS, "transformers", "diffusers", "sentence_transformers", "sglang", "keras", "ray", "triton", "kornia", "monai", "open_clip", "ignite", "dgl", "fairscale", "xformers", "bitsandbytes", "transformer_engine")  # fmt: skip
_TAKE_GPUS_UNASKED = (*JAX_USERS, "tensorflow", "cupy", "cudf", "pycuda", "vllm", "sglang")
_AUTOMATIC_FRAMEWORKS = tuple(GPU_FRAMEWORKS - {*_EXPLICIT_FRAMEWORKS, "horovod.torch"})


def summarize(program: Program, walk: Walk, observer: Observer, sources: Sources) -> Program:
    gap = walk.gap
    uses = [*walk.uses, *_named_by_arguments(program, observer, walk.uses)]
    if observer.env.replaces_its_visible:
        uses = [use for use in uses if use.kind != UseKind.VISIBLE]
    if observer.parallel.hides_slurm_from_lightning:  # its sizes then need not match Slurm's tasks
        uses = [replace(use, trainer=None) for use in uses]
    elif any(use.trainer for use in uses) and has_an_old_lightning(program, sources):
        uses = [replace(use, certain=False) if use.trainer else use for use in uses]
    questions = _questions(program, walk, observer)
    if questions.hydra:
        uses += hydra_app.unknown_overrides(questions.hydra, program.arguments, sources.disk)
    program = replace(
        program,
        imports=tuple(walk.imports.values()),
        uses=tuple(sorted(dict.fromkeys(uses), key=lambda use: not use.certain))[:_MOST_USES],
        source_read=True,
        gap=gap,
        device_choice=observer.devices.choice,
        shares_gpus_out=observer.devices.are_shared_out,
        follows_devices=observer.devices.are_all_followed and not (gap and "set_device" in sources.words),
        changes_import_path=observer.changes_import_path,
        group=_group(program, observer, sources, gap),
        workers=observer.parallel.workers,
        collectives=tuple(sorted(observer.parallel.collectives)),
        jax=_jax(program, observer, sources, gap),
        variables=_variables(observer, sources, gap),
        gpu_start_doubt=_gpu_start_doubt(observer, sources, gap),
        arguments_unread=observer.command_line.unread if program.arguments else None,
        outputs=tuple(
            replace(each, certain=each.certain and not observer.asked_for_gpus) for each in observer.paths.outputs
        ),
        questions=questions,
    )
    is_empty = not walk.main.tree.body  # it is there to try a launch with whatever is installed
    program = replace(
        program,
        ray=_ray(program, observer, sources),
        does_without_torch=not is_empty and _does_without_torch(program, sources),
    )
    only_imports = all(isinstance(node, ast.Import | ast.ImportFrom) for node in walk.main.tree.body)
    if only_imports and len(sources.files) == 1:
        return _as_a_stand_in(program)
    return _with_conclusions(program, observer, sources)


def _questions(program: Program, walk: Walk, observer: Observer) -> Questions:
    # With these, the program itself adds to what Hydra composes.
    adds_configs = any("config_store" in name or name.startswith("hydra_zen") for name in walk.imports)
    rank_flags = [f"{flag}=0" for flag in program.rank_flags] if len(program.rank_flags) == 1 else []
    return Questions(
        observer.command_line.parser,
        None if adds_configs else observer.command_line.hydra,
        tuple(names_not_found(walk.names, walk.path, walk.sources)),
        (*rank_flags, *program.arguments),
        WANTED.pattern,
        tuple(walk.known_packages),
        own_folders=tuple(filter(None, (program.cwd, *walk.path.in_front))),
    )


def _as_a_stand_in(program: Program) -> Program:
    """A file of nothing but imports is there to try a launch, so it counts as a job that uses what it imports."""
    makes_a_group = program.imports_any(("torch.distributed",))
    return replace(
        program,
        group=TorchGroup("default", os.path.basename(program.name)) if makes_a_group else None,
        needs_a_gpu_a_rank=makes_a_group or program.imports_any(("horovod.torch",)),
    )


def _does_without_torch(program: Program, sources: Sources) -> bool:
    """A JAX program may import torch for its data loader alone."""
    if program.imports_any(JAX_USERS):
        return program.group is None and not program.imports_any(("torch.distributed", "torch.nn", "horovod.torch"))
    if program.imports_any(_MAY_USE_TORCH) or "torch" in sources.words:
        return False
    is_another_frameworks = program.imports_any(("tensorflow", "mxnet", "paddle", "cupy"))
    packages = {each.module.partition(".")[0] for each in program.imports}
    return is_another_frameworks or all(is_known_package(name) and "torch" not in name for name in packages)


def _ray(program: Program, observer: Observer, sources: Sources) -> RayUse | None:
    use = observer.stacks.ray
    if use and any(re.match("RAY_(AUTH|ADDRESS|USE_TLS|TLS|IGNORE)", word) for word in sources.words):
        use = replace(
            use, certain=False, address=use.address or (None if "RAY_ADDRESS" in sources.words else use.address)
        )
    names_a_gpu = any(map(_ON_A_GPU.search, [*sources.words, *program.arguments]))
    has_only_ray = not program.imports_any(tuple(GPU_FRAMEWORKS))
    return replace(use, uses_gpus=False) if use and has_only_ray and not names_a_gpu else use


def _jax(program: Program, observer: Observer, sources: Sources, gap: str | None) -> JaxStart | None:
    start = observer.stacks.jax
    if (
        start is None and gap and {"distributed", "initialize"} <= sources.words
    ):  # on a line that the walk did not come to
        return JaxStart(os.path.basename(program.name), certain=False)
    changes_settings = any(_JAX_SETTING.match(word) for word in sources.words)
    return replace(start, certain=False) if start and changes_settings else start


def _group(program: Program, observer: Observer, sources: Sources, gap: str | None) -> TorchGroup | None:
    group = observer.parallel.group
    names_gloo = any("gloo" in word.lower() for word in (*sources.words, *program.arguments))
    if group is None and gap and "init_process_group" in sources.words:  # on a line that the walk did not come to
        group = TorchGroup("default", os.path.basename(program.name), reached=False)
    if group and observer.parallel.has_own_rendezvous:
        group = replace(group, has_own_rendezvous=True)
    if group and observer.parallel.stated_size:
        group = replace(group, size=observer.parallel.stated_size)
    if group and observer.parallel.has_own_timeout:
        group = replace(group, has_own_timeout=True)
    if group and not (observer.env.has_peers or observer.parallel.uses_the_group):
        group = replace(group, is_used=False)
    if group and group.backend == "default" and names_gloo:
        return replace(group, certain=False)
    return group


def _named_by_arguments(program: Program, observer: Observer, uses: Sequence[Use]) -> Iterator[Use]:
    """What the arguments say by their names alone, where the program was not seen to use them."""
    seen, place = {use.flag for use in uses}, os.path.basename(program.name)
    may_pick = observer.env.visible is None and (
        observer.devices.has_unknown_device or not observer.command_line.has_parsed_values
    )
    for value in observer.command_line.named_values():
        if value.flag in seen:
            continue
        if may_pick and (index := index_named_by(value.flag, str(value.value))):
            spelled_out = index != str(value.value)
            yield Use(UseKind.DEVICE, index, place, False, value.origin, value.flag, spelled_out=spelled_out)
        elif path := observer.paths.named_by(value):
            yield Use(UseKind.NAMED_PATH, path, place, False, value.origin, value.flag)


def _variables(observer: Observer, sources: Sources, gap: str | None) -> dict[str, str | None]:
    """A variable that is named in code which was not followed may be set there."""
    at_the_end = observer.env.changes()
    at_the_start = at_the_end if observer.parallel.variables is None else observer.parallel.variables
    may_set_others = gap or observer.env.visible == UNKNOWN
    named = filter(FOR_THE_PROBE.fullmatch, sorted(sources.words)) if may_set_others else ()
    variables = {**dict.fromkeys([*named, *at_the_end], UNKNOWN), **at_the_start}
    if any(word.startswith("jax_platform") for word in sources.words):
        variables["JAX_PLATFORMS"] = UNKNOWN
    return variables | {name: value for name, value in at_the_end.items() if name == VISIBLE}


def _gpu_start_doubt(observer: Observer, sources: Sources, gap: str | None) -> str | None:
    if name := observer.env.replaced_for_the_gpu(sources.words if gap else set()):
        return f"the program may set {name}, which the probe did not"
    if observer.has_changed_its_process:
        return "the program changes its limits or loads a library, which the probe did not"
    return "the program catches an error in its first use of a GPU" if observer.catches_first_gpu_use else None


def _with_conclusions(program: Program, observer: Observer, sources: Sources) -> Program:
    is_fully_followed = not program.gap and not program.imports_any(_AUTOMATIC_FRAMEWORKS)
    telltale = _A_GPU if observer.devices.are_all_the_cpu else _ON_A_GPU
    names_no_gpu = not any(map(telltale.search, [*sources.words, *program.arguments]))
    names_no_gpu &= not any(use.kind in DEVICE_KINDS for use in program.uses)  # as in `.to(rank)`
    # A program that imports torch and never calls it may be a stand-in for one that does.
    shows_its_work = observer.computes or not program.imports_any(("torch", "horovod"))
    has_one_rank_a_host = getattr(observer.env.local_rank, "value", None) == 0
    return replace(
        program,
        needs_a_gpu_a_rank=_needs_a_gpu_a_rank(program, has_one_rank_a_host),
        stays_on_cpu=is_fully_followed and names_no_gpu and shows_its_work,
        may_do_without_gpus=not _is_expected_on_a_gpu(program, observer)
        and (shows_its_work or observer.calls_other_packages),
        only_all_reduces=is_fully_followed and not observer.parallel.may_use_other_collectives,
        makes_no_group=is_fully_followed and observer.computes and program.group is None,
        only_asks_mpi=program.imports_any(("mpi4py",)) and not _may_send_through_mpi(observer, sources),
        never_asks_mpi=program.imports_any(("mpi4py",)) and not _may_ask_mpi(observer, sources),
        names_its_task_number=not _TASK_NUMBERS.isdisjoint(sources.words),
        may_not_start=tuple(_stacks_that_may_not_start(program, observer)),
    )


def _is_expected_on_a_gpu(program: Program, observer: Observer) -> bool:
    is_seen = observer.devices.is_expected_on_a_gpu or observer.parallel.is_expected_on_gpus
    return is_seen or program.imports_any(_TAKE_GPUS_UNASKED)


def _may_send_through_mpi(observer: Observer, sources: Sources) -> bool:
    """The walk may have lost track of the communicator, so the names of its methods count too."""
    return observer.stacks.sends_through_mpi or any(map(_MPI_SENDS.fullmatch, sources.words))


def _may_ask_mpi(observer: Observer, sources: Sources) -> bool:
    return "COMM_WORLD" in sources.words or _may_send_through_mpi(observer, sources)


def _stacks_that_may_not_start(program: Program, observer: Observer) -> Iterator[str]:
    if program.imports_any(("horovod.torch",)) and not observer.stacks.starts_horovod:
        yield "horovod"
    # It is the import of mpi4py.MPI that starts MPI.
    is_configured = observer.configures_mpi or observer.env.item(Known("MPI4PY_RC_INITIALIZE"))
    starts_mpi = program.imports_any(("mpi4py.MPI",), certainly=True) and not is_configured
    if program.imports_any(("mpi4py",)) and not starts_mpi:
        yield "mpi4py"


def _needs_a_gpu_a_rank(program: Program, has_one_rank_a_host: bool) -> bool:
    kinds = {use.kind for use in program.uses if use.certain and use.visible is None}
    choice = program.device_choice
    if UseKind.RANK_DEVICE in kinds:
        return True
    keeps_the_mapping = (choice is None or choice.by_local_rank) and VISIBLE not in program.variables
    if UseKind.NCCL in kinds and keeps_the_mapping:
        return True
    if not has_one_rank_a_host:
        return False
    if choice is None:
        return UseKind.DEFAULT_DEVICE in kinds
    return bool(choice.ordinals) and UseKind.DEVICE in kinds
