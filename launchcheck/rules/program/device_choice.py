"""The program picks a GPU that the job does not have, hides the job's GPUs, or puts every rank on one."""

import sys
from collections.abc import Iterator, Sequence

from launchcheck.analysis.case import Assignment, Case
from launchcheck.analysis.group import why_several_groups
from launchcheck.analysis.uses import surely_uses, uses_of
from launchcheck.analysis.visibility import visible_gpus
from launchcheck.model.enums import Device
from launchcheck.model.plan import UNKNOWN, VISIBLE
from launchcheck.model.program import DEVICE_KINDS, Program, Use, UseKind
from launchcheck.model.words import count
from launchcheck.rules.diagnosis import CERTAIN, INFERRED, Diagnosis, Impact, certain_if, diagnosis, fact
from launchcheck.rules.program.source import doubt_of, source_of

# Packages that never pick a rank's GPU, and those that do.
_LEAVE_THE_DEVICE = frozenset({
    "torch", "torchvision", "torchaudio", "numpy", "scipy", "pandas", "sklearn", "PIL", "cv2", "tqdm", "yaml", "matplotlib",
    "wandb", "tensorboardX", "horovod", "mpi4py", "timm", "einops", "filelock", "packaging", *sys.stdlib_module_names,
})  # fmt: skip
_PICK_THE_DEVICE = ("lightning", "pytorch_lightning", "accelerate", "deepspeed", "transformers", "ignite", "mmengine", "mmcv", "detectron2", "fastai", "trl", "megatron", "colossalai", "torch.distributed.device_mesh", "torch.distributed.fsdp")  # fmt: skip


def findings(case: Case) -> Iterator[Diagnosis]:
    program = case.plan.program
    if program is None:
        return
    for assignments in case.assignments.values():
        if not assignments[0].visible.gpus:
            continue
        found = (
            _sets_visible_devices(case, program, assignments)
            or _out_of_range(case, program, assignments)
            or _one_gpu_for_all(case, program, assignments)
        )
        if found:
            yield found
    yield from _gpu_on_a_cpu_host(case, program)


def _gpu_on_a_cpu_host(case: Case, program: Program) -> Iterator[Diagnosis]:
    node = case.evidence.nodes[0]
    if case.device != Device.CPU or node.gpus or case.plan.static_because:
        return
    use = next((each for each in uses_of(program, UseKind.DEVICE) if each.value != "0"), None)
    if use and use.certain and not use.guarded:
        facts = [f"{use.place} uses cuda:{use.value}, and {node.host} has no GPU", source_of(use)]
        yield diagnosis("device-ordinal-out-of-range", "program", INFERRED, facts, _use_another(use), hosts=[node.host])


def _use_another(use: Use, visible: int = 1) -> str:
    if use.is_trainers_device and "{}" in use.flag:  # a setting
        return use.flag.replace("{}", str(visible))
    if use.is_trainers_device:
        return f"give Lightning no more devices than are visible, at {use.place}"
    if not use.flag.startswith("-"):
        return f"change {use.place} to a GPU that is visible: they are numbered from 0"
    return f"{use.flag} {'cuda:0' if use.spelled_out else 0}"


def _gpus_visible_at(use: Use, assignment: Assignment) -> int:
    """How many GPUs that line can see, at most."""
    if use.visible is None:
        return len(assignment.visible.gpus)
    return len(assignment.node.gpus if UNKNOWN in use.visible else visible_gpus(assignment.node, use.visible).gpus)


def _out_of_range(case: Case, program: Program, assignments: Sequence[Assignment]) -> Diagnosis | None:
    uses = [use for use in uses_of(program, UseKind.DEVICE) if use.value.isdecimal()]
    for use in sorted(uses, key=lambda use: not use.certain):
        if lacking := [each for each in assignments if int(use.value) >= _gpus_visible_at(use, each) > 0]:
            return _no_such_gpu(case, use, lacking)
    return None


def _no_such_gpu(case: Case, use: Use, lacking: Sequence[Assignment]) -> Diagnosis:
    first = lacking[0]
    listed = first.listed if use.visible is None else use.visible
    doubt = first.visible.count_doubt or case.fence_doubt(first.node, listed, int(use.value))
    headline = fact(
        "{place} uses cuda:{index}, and the job sees {gpus} on {hosts}{through}",
        place=use.place,
        index=use.value,
        gpus=count(_gpus_visible_at(use, first), "GPU"),
        through=f" through {VISIBLE}={listed}" if listed and UNKNOWN not in listed else "",
    )
    return diagnosis(
        "device-ordinal-out-of-range",
        "program",
        CERTAIN,
        [headline, source_of(use)],
        _use_another(use, _gpus_visible_at(use, first)),
        doubt=doubt if use.certain else doubt_of(use),
        ranks=[assignment.rank.rank for assignment in lacking],
        hosts=[first.node.host],
    )


def _sets_visible_devices(case: Case, program: Program, assignments: Sequence[Assignment]) -> Diagnosis | None:
    settings = uses_of(program, UseKind.VISIBLE)
    if len(settings) != 1 or settings[0].value.strip() in ("", "-1"):
        return None
    use, first, node = settings[0], assignments[0], assignments[0].node
    gpus, said = visible_gpus(node, use.value).gpus, f"{use.place} sets {VISIBLE}={use.value}"
    fix = f"remove that line, and set {VISIBLE} in front of the command"
    is_kept = any(each.visible == use.value for each in uses_of(program, *DEVICE_KINDS))
    takes_effect = use.certain and use.visible != UNKNOWN and is_kept
    takes_effect &= not case.fence_doubt(node, use.value, len(gpus))
    if not gpus:
        headline = fact(
            "{said}, which shows none of the {gpus} of {hosts}", said=said, gpus=count(len(node.gpus), "GPU")
        )
        basis = certain_if(takes_effect and _needs_a_gpu(program))
        return diagnosis("no-visible-gpu", "program", basis, [headline, source_of(use)], fix, hosts=[node.host])
    if len(gpus) < len(assignments) and _see_the_same_gpus(assignments):
        ranks = [assignment.rank.rank for assignment in assignments[len(gpus) :]]
        facts = [fact("{said}, which leaves {ranks} on {hosts} without a GPU", said=said), source_of(use)]
        basis = certain_if(takes_effect and surely_uses(program, UseKind.RANK_DEVICE))
        return diagnosis("device-ordinal-out-of-range", "program", basis, facts, fix, ranks=ranks, hosts=[node.host])
    if first.listed is not None and not set(gpus) <= set(first.visible.gpus):
        lines = [f"{said}, in place of the job's {first.listed}", "It would run on GPUs that it was not given."]
        basis = certain_if(use.certain)
        return diagnosis("device-order", "program", basis, lines, fix, impact=Impact.HARMS, hosts=[node.host])
    return None


def _needs_a_gpu(program: Program) -> bool:
    return any(use.certain and not use.guarded for use in uses_of(program, *DEVICE_KINDS))


def _see_the_same_gpus(assignments: Sequence[Assignment]) -> bool:
    return len({assignment.listed for assignment in assignments}) == 1


def _one_gpu_for_all(case: Case, program: Program, assignments: Sequence[Assignment]) -> Diagnosis | None:
    if len(assignments) < 2 or case.plan.binds_gpus or not _see_the_same_gpus(assignments):
        return None
    use = _only_device(program)
    if use is None:
        return None
    certain = use.certain and _cannot_share_a_gpu(program) and not case.plan.layout_guessed
    doubt = None if certain else "the ranks may be able to share it, or a package may move them"
    headline = fact(
        "{place} leaves all {number} ranks of {hosts} on cuda:{index}",
        place=use.place,
        number=len(assignments),
        index=use.value or "0",
    )
    return diagnosis(
        "duplicate-gpu",
        "program",
        CERTAIN,
        [headline, source_of(use) or "No line picks a GPU by the local rank."],
        f"before that line: torch.cuda.set_device({case.plan.traits.local_rank_code}), and use that device",
        doubt=why_several_groups(case.plan) or doubt,
        ranks=[assignment.rank.rank for assignment in assignments],
        hosts=[assignments[0].node.host],
    )


def _only_device(program: Program) -> Use | None:
    """The surest line that picks a GPU, if all of them pick the same one whatever the rank."""
    uses = uses_of(program, *DEVICE_KINDS)
    if len({use.value or "0" for use in uses}) != 1 or not program.follows_devices:
        return None
    if any(use.visible == UNKNOWN or use.kind == UseKind.RANK_DEVICE for use in uses):
        return None
    return None if program.imports_any(_PICK_THE_DEVICE) else max(uses, key=lambda use: use.certain)


def _cannot_share_a_gpu(program: Program) -> bool:
    """NCCL refuses two ranks on one GPU, unless a package that launchcheck does not know moves them first."""
    all_known = all(found.module.partition(".")[0] in _LEAVE_THE_DEVICE for found in program.imports)
    return surely_uses(program, UseKind.NCCL) and not program.gap and all_known
