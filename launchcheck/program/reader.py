"""Adds to a plan's program what its source shows."""

import ast
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from launchcheck.model.enums import Device
from launchcheck.model.plan import UNKNOWN, VISIBLE, Plan
from launchcheck.model.program import (
    DEVICE_KINDS,
    GPU_FRAMEWORKS,
    PATH_KINDS,
    Import,
    Program,
    ProgramKind,
    TorchGroup,
    Use,
    UseKind,
    Workers,
)
from launchcheck.program.devices import index_named_by
from launchcheck.program.environment import FOR_THE_PROBE
from launchcheck.program.import_path import ImportPath
from launchcheck.program.outside import Observer
from launchcheck.program.sources import OutOfTime, Source, Sources
from launchcheck.program.walk import Walk

_MOST_USES = 200
_START_WORKERS = (
    "vllm",
    "sglang",
    "verl",
    "ray",
    "lmdeploy",
    "openrlhf",
    "llamafactory",
    "axolotl",
    "torchtune",
    "lm_eval",
)
_ON_A_GPU = re.compile("cuda|gpu|nccl|device|accelerator", re.IGNORECASE)
_DO_AS_THEY_ARE_TOLD = ("torch", "torchvision", "torchaudio", "horovod")  # they use no GPU and make no group unasked


def read_program(plan: Plan, env: Mapping[str, str], cwd: str, deadline: float = float("inf")) -> Program | None:
    program = plan.program
    if program is None or program.kind in (ProgramKind.OTHER, ProgramKind.UNSEEN):
        return program
    try:
        return _read(plan, program, env, program.cwd or cwd, Sources(deadline))
    except OutOfTime:
        return replace(program, unread_because="the time ran out")
    except RecursionError:
        return replace(program, unread_because="it is nested too deeply")


def _entry(program: Program, sources: Sources, folders: Sequence[str]) -> tuple[Source | None, list[str]]:
    """The main file, and the packages that are imported before it."""
    if program.kind == ProgramKind.CODE:
        return sources.of_text("-c", program.name) if program.name else None, []
    if program.kind == ProgramKind.SCRIPT:
        is_folder = os.path.isdir(program.name)
        return sources.of_file(os.path.join(program.name, "__main__.py") if is_folder else program.name), []
    parts = program.name.split(".")
    for part in parts:
        path, folders = sources.locate(part, folders)
    if folders:
        path, parts = sources.locate("__main__", folders)[0], [*parts, "__main__"]
    return sources.of_file(path) if path else None, parts[:-1]


def _unread(program: Program) -> Program:
    """An installed module, or a file that could not be parsed."""
    is_module = program.kind == ProgramKind.MODULE
    is_a_server = is_module and program.name.partition(".")[0] in _START_WORKERS
    return replace(
        program,
        imports=(Import(program.name, certain=True),) if is_module else (),
        workers=Workers(program.name, "python -m", one_a_gpu=False) if is_a_server else None,
        arguments_unread="its source was not read" if program.arguments else None,
    )


def _read(plan: Plan, program: Program, env: Mapping[str, str], cwd: str, sources: Sources) -> Program:
    variables = {**env, **plan.env, **(plan.ranks[0].env if plan.ranks else {})}
    main, packages = _entry(program, sources, ImportPath(program, variables, cwd, sources).in_front)
    if main is None:
        return _unread(program)

    def follow(has_gpus: bool) -> tuple[Walk, Observer]:
        walk = Walk(main, sources, ImportPath(program, variables, cwd, sources))
        walk.skips_asserts = "-O" in program.interpreter or bool(variables.get("PYTHONOPTIMIZE"))
        walk.observer = observer = Observer(walk, plan, program, env, cwd, has_gpus)
        # What comes before the launch may change the source itself.
        changes_source = any(path.endswith((".py", ".pth", ".so")) for path in plan.written)
        walk.files_gap = "what the script does first" if plan.left_out or changes_source else None
        walk.is_stale = walk.files_gap is not None
        for path in plan.written:
            observer.paths.cope_with(os.path.realpath(path))
        walk.run(packages)
        return walk, observer

    walk, observer = follow(has_gpus=True)
    uses, imports = walk.notes, walk.imports
    if observer.asked_for_gpus:  # whether there are any is not known yet
        on_cpu = follow(has_gpus=False)[0]
        uses = _on_either(uses, on_cpu.notes)
        imports = {name: _on_both(each, on_cpu.imports.get(name)) for name, each in imports.items()}
    gap, walk.imports = walk.gap, imports
    walk.list_other_imports()
    uses = [*uses, *_named_by_arguments(program, observer, uses)]
    program = replace(
        program,
        imports=tuple(walk.imports.values()),
        uses=tuple(sorted(dict.fromkeys(uses), key=lambda use: not use.certain))[:_MOST_USES],
        source_read=True,
        gap=gap,
        device_choice=observer.devices.choice,
        follows_devices=observer.devices.are_all_followed and not (gap and "set_device" in sources.words),
        changes_import_path=observer.changes_import_path,
        group=_group(program, observer, sources, gap),
        workers=observer.parallel.workers,
        variables=_variables(observer, sources, gap),
        arguments_unread=observer.command_line.unread if program.arguments else None,
    )
    only_imports = all(isinstance(node, ast.Import | ast.ImportFrom) for node in main.tree.body)
    if only_imports and len(sources.files) == 1:
        return _as_a_stand_in(program)
    return _with_conclusions(program, observer, sources)


def _as_a_stand_in(program: Program) -> Program:
    """A file of nothing but imports does no work of its own. It is there to try a launch, as a job would use them."""
    makes_a_group = program.imports_any(("torch.distributed",))
    return replace(
        program,
        group=TorchGroup("default", os.path.basename(program.name)) if makes_a_group else None,
        needs_a_gpu_a_rank=makes_a_group or program.imports_any(("horovod.torch",)),
    )


def _group(program: Program, observer: Observer, sources: Sources, gap: str | None) -> TorchGroup | None:
    group = observer.parallel.group
    names_gloo = any("gloo" in word.lower() for word in (*sources.words, *program.arguments))
    if group is None and gap and "init_process_group" in sources.words:  # on a line that the walk did not come to
        group = TorchGroup("default", os.path.basename(program.name), reached=False)
    if group and group.backend == "default" and names_gloo:
        return replace(group, certain=False)
    return group


def _on_either(on_gpus: Sequence[Use], on_cpu: Sequence[Use]) -> list[Use]:
    """What it does with GPUs counts only where there are some. The rest is certain if it is so either way."""

    def key(use: Use) -> tuple[object, ...]:
        return use.kind, use.value, use.trainer, use.place

    others, own = {key(use): use for use in on_cpu}, set(map(key, on_gpus))
    merged = []
    for use in on_gpus:
        other = others.get(key(use))
        if use.kind in DEVICE_KINDS or use.kind in (UseKind.NCCL, UseKind.VISIBLE, UseKind.TRAINER):
            merged.append(use)
        else:
            certain = use.certain and bool(other and other.certain)
            merged.append(replace(use, certain=certain, only_on=None if other else Device.CUDA))
    return merged + [
        replace(use, only_on=Device.CPU) for use in on_cpu if key(use) not in own and use.kind in PATH_KINDS
    ]


def _on_both(found: Import, other: Import | None) -> Import:
    if other and other.certain:
        return replace(found, after=found.after or other.after)
    return replace(found, after=found.after or "torch.cuda.is_available()")


def _named_by_arguments(program: Program, observer: Observer, uses: Sequence[Use]) -> Iterator[Use]:
    """What the arguments say by their names alone, where the program was not seen to use them."""
    seen, place = {use.flag for use in uses}, os.path.basename(program.name)
    may_pick = observer.env.visible is None and (observer.devices.lost_one or not observer.command_line.parsed)
    for value in (each for each in observer.command_line.named_values() if each.flag not in seen):
        if may_pick and (index := index_named_by(value.flag, str(value.value))):
            yield Use(
                UseKind.DEVICE, index, place, False, value.origin, value.flag, spelled_out=index != str(value.value)
            )
        elif path := observer.paths.named_by(value):
            yield Use(UseKind.NAMED_PATH, path, place, False, value.origin, value.flag)


def _variables(observer: Observer, sources: Sources, gap: str | None) -> dict[str, str | None]:
    """A variable that is named in code which was not followed may be set there."""
    at_the_end = observer.env.changes()
    at_the_start = at_the_end if observer.parallel.variables is None else observer.parallel.variables
    named = filter(FOR_THE_PROBE.fullmatch, sorted(sources.words)) if gap or observer.env.visible == UNKNOWN else ()
    variables = {**dict.fromkeys([*named, *at_the_end], UNKNOWN), **at_the_start}
    return variables | {name: value for name, value in at_the_end.items() if name == VISIBLE}


def _with_conclusions(program: Program, observer: Observer, sources: Sources) -> Program:
    sure = [use for use in program.uses if use.certain and use.visible is None]
    kinds = {use.kind for use in sure}
    choice = program.device_choice
    is_alone = getattr(observer.env.local_rank, "value", None) == 0  # one rank a host
    on_one = bool(choice and choice.ordinals and UseKind.DEVICE in kinds) or (
        UseKind.DEFAULT_DEVICE in kinds and not choice
    )
    has_one_choice = choice is None or choice.by_local_rank
    by_nccl = UseKind.NCCL in kinds and has_one_choice and VISIBLE not in program.variables
    others = tuple(GPU_FRAMEWORKS - {*_DO_AS_THEY_ARE_TOLD, "horovod.torch"})
    is_whole = not program.gap and not program.imports_any(others)
    names_no_gpu = not any(map(_ON_A_GPU.search, [*sources.words, *program.arguments]))
    return replace(
        program,
        needs_a_gpu_a_rank=UseKind.RANK_DEVICE in kinds or by_nccl or (is_alone and on_one),
        stays_on_cpu=is_whole and names_no_gpu and (observer.computes or not program.imports_any(("torch", "horovod"))),
        makes_no_group=is_whole and observer.computes and program.group is None,
    )
