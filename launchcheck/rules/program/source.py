"""What the program's source shows: its devices, its arguments, and Lightning against Slurm."""

import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence

from launchcheck.analysis.case import Assignment, Case
from launchcheck.analysis.visibility import visible_gpus
from launchcheck.model.enums import CheckStatus, Device
from launchcheck.model.plan import UNKNOWN, VISIBLE
from launchcheck.model.program import DEVICE_KINDS, Program, Use, UseKind
from launchcheck.model.report import Check
from launchcheck.model.words import count
from launchcheck.rules.diagnosis import (
    CERTAIN,
    INFERRED,
    OBSERVED,
    Diagnosis,
    Impact,
    certain_if,
    diagnosis,
    fact,
    incomplete,
)

# Packages that never pick a rank's GPU, and those that do.
_LEAVE_THE_DEVICE = frozenset({
    "torch", "torchvision", "torchaudio", "numpy", "scipy", "pandas", "sklearn", "PIL", "cv2", "tqdm", "yaml", "matplotlib",
    "wandb", "tensorboardX", "horovod", "mpi4py", "timm", "einops", "filelock", "packaging", *sys.stdlib_module_names,
})  # fmt: skip
_PICK_THE_DEVICE = ("lightning", "pytorch_lightning", "accelerate", "deepspeed", "transformers", "ignite", "mmengine", "mmcv", "detectron2", "fastai", "trl", "megatron", "colossalai", "torch.distributed.device_mesh", "torch.distributed.fsdp")  # fmt: skip
_FROM_THE_VARIABLE = 'int(os.environ["LOCAL_RANK"])'


def checks(case: Case) -> Iterator[Check]:
    program = case.plan.program
    if program and program.unread_because:
        yield Check("program", CheckStatus.SKIPPED, f"it was not read: {program.unread_because}", unfinished=True)
    elif program and program.arguments_unread:
        yield Check("program", CheckStatus.SKIPPED, f"its arguments were not read: {program.arguments_unread}")
    elif program and program.source_read:
        devices, paths = sum(use.kind == UseKind.DEVICE for use in program.uses), len(program.paths)
        yield Check(
            "program",
            CheckStatus.PASS,
            f"read, not run: {count(devices, 'GPU number')} and {count(paths, 'path')} followed",
        )


def findings(case: Case) -> Iterator[Diagnosis]:
    program = case.plan.program
    if program is None:
        return
    if program.unread_because:
        yield incomplete("program", [f"the program was not read: {program.unread_because}"], "raise --timeout")
    for rank in [rank for trial in case.evidence.trials[:1] for rank in trial.ranks if rank.syntax_error][:1]:
        lines = [f"Python {rank.python} cannot parse {rank.syntax_error}"]
        yield diagnosis("syntax-error", "program", OBSERVED, lines, doubt=case.plan.left_out)
    yield from _arguments(case, program)
    yield from _lightning(case, program)
    for assignments in case.assignments.values():
        if assignments[0].visible.gpus:
            found = list(_own_variable(case, program, assignments)) or list(_unseen_device(program, assignments))
            yield from found or _one_gpu_for_all(case, program, assignments)
    node = case.evidence.nodes[0]
    wanted = next((use for use in program.uses if use.kind == UseKind.DEVICE and use.value != "0"), None)
    if (
        wanted
        and wanted.certain
        and not wanted.guarded
        and case.device == Device.CPU
        and not (node.gpus or case.plan.static_because)
    ):
        facts = [f"{wanted.place} uses cuda:{wanted.value}, and {node.host} has no GPU", source_of(wanted)]
        yield diagnosis(
            "device-ordinal-out-of-range", "program", INFERRED, facts, _use_another(wanted), hosts=[node.host]
        )


def doubt_of(use: Use) -> str:
    """For one that is not certain."""
    if use.after:
        return f"it comes after {use.after}"
    return "that line may not be reached with this value"


def source_of(use: Use) -> str | None:
    return (
        f"The value is {use.origin}."
        if use.origin.startswith("the ")
        else f"The value comes from {use.origin}."
        if use.origin
        else None
    )


def _use_another(use: Use) -> str:
    if use.is_trainers_device:
        return f"give Lightning no more devices than are visible, at {use.place}"
    if not use.flag.startswith("-"):
        return f"change {use.place} to a GPU that is visible: they are numbered from 0"
    return f"{use.flag} {'cuda:0' if use.spelled_out else 0}"


def _shown(use: Use, assignment: Assignment) -> int:
    """How many GPUs that line can see, at most."""
    if use.visible is None:
        return len(assignment.visible.gpus)
    return len(assignment.node.gpus if UNKNOWN in use.visible else visible_gpus(assignment.node, use.visible).gpus)


def _unseen_device(program: Program, assignments: Sequence[Assignment]) -> Iterator[Diagnosis]:
    uses = [use for use in program.uses if use.kind == UseKind.DEVICE and use.value.isdecimal()]
    for use in sorted(uses, key=lambda use: not use.certain):
        lost = [assignment for assignment in assignments if int(use.value) >= _shown(use, assignment) > 0]
        if lost:
            first, listed = lost[0], lost[0].listed if use.visible is None else use.visible
            through = f" through {VISIBLE}={listed}" if listed and UNKNOWN not in listed else ""
            headline = fact(
                "{place} uses cuda:{index}, and the job sees {gpus} on {hosts}{through}",
                place=use.place,
                index=use.value,
                gpus=count(_shown(use, first), "GPU"),
                through=through,
            )
            yield diagnosis(
                "device-ordinal-out-of-range",
                "program",
                CERTAIN,
                [headline, source_of(use)],
                _use_another(use),
                doubt=first.visible.count_doubt if use.certain else doubt_of(use),
                ranks=[assignment.rank.rank for assignment in lost],
                hosts=[first.node.host],
            )
            return


def _own_variable(case: Case, program: Program, assignments: Sequence[Assignment]) -> Iterator[Diagnosis]:
    settings = [use for use in program.uses if use.kind == UseKind.VISIBLE]
    first, node = assignments[0], assignments[0].node
    if len(settings) != 1 or settings[0].value.strip() in ("", "-1"):
        return
    use = settings[0]
    gpus, said = visible_gpus(node, use.value).gpus, f"{use.place} sets {VISIBLE}={use.value}"
    fix = f"remove that line, and set {VISIBLE} in front of the command"
    on_gpu = any(each.kind in DEVICE_KINDS and each.certain and not each.guarded for each in program.uses)
    if not gpus:
        headline = fact(
            "{said}, which shows none of the {gpus} of {hosts}", said=said, gpus=count(len(node.gpus), "GPU")
        )
        basis = certain_if(use.certain and on_gpu and use.visible != UNKNOWN)
        yield diagnosis("no-visible-gpu", "program", basis, [headline, source_of(use)], fix, hosts=[node.host])
    elif len(gpus) < len(assignments) and len({assignment.listed for assignment in assignments}) == 1:
        ranks = [assignment.rank.rank for assignment in assignments[len(gpus) :]]
        by_rank = any(each.kind == UseKind.RANK_DEVICE and each.certain for each in program.uses)
        facts = [fact("{said}, which leaves {ranks} on {hosts} without a GPU", said=said), source_of(use)]
        basis = certain_if(use.certain and by_rank and use.visible != UNKNOWN)
        yield diagnosis("device-ordinal-out-of-range", "program", basis, facts, fix, ranks=ranks, hosts=[node.host])
    elif first.listed is not None and not set(gpus) <= set(first.visible.gpus):
        lines = [f"{said}, in place of the job's {first.listed}", "It would run on GPUs that it was not given."]
        yield diagnosis(
            "device-order", "program", certain_if(use.certain), lines, fix, impact=Impact.HARMS, hosts=[node.host]
        )


def _one_gpu_for_all(case: Case, program: Program, assignments: Sequence[Assignment]) -> Iterator[Diagnosis]:
    uses = [use for use in program.uses if use.kind in DEVICE_KINDS]
    same_view = len({assignment.listed for assignment in assignments}) == 1 and not case.plan.binds_gpus
    if (
        len(assignments) < 2
        or not (uses and same_view and program.follows_devices)
        or program.imports_any(_PICK_THE_DEVICE)
    ):
        return
    indexes = {use.value or "0" for use in uses}
    if len(indexes) > 1 or any(use.visible == UNKNOWN or use.kind == UseKind.RANK_DEVICE for use in uses):
        return
    use, host = max(uses, key=lambda use: use.certain), assignments[0].node.host
    with_nccl = any(each.kind == UseKind.NCCL and each.certain for each in program.uses) and not program.gap
    all_known = all(found.module.partition(".")[0] in _LEAVE_THE_DEVICE for found in program.imports)
    certain = use.certain and with_nccl and all_known and not case.plan.layout_guessed
    headline = fact(
        "{place} leaves all {number} ranks of {hosts} on cuda:{index}",
        place=use.place,
        number=len(assignments),
        index=indexes.pop(),
    )
    fix = f"before that line: torch.cuda.set_device({case.plan.traits.local_rank_code}), and use that device"
    yield diagnosis(
        "duplicate-gpu",
        "program",
        CERTAIN,
        [headline, source_of(use) or "No line picks a GPU by the local rank."],
        fix,
        doubt=None if certain else "the ranks may be able to share it, or a package may move them",
        ranks=[assignment.rank.rank for assignment in assignments],
        hosts=[host],
    )


def _arguments(case: Case, program: Program) -> Iterator[Diagnosis]:
    for use in [use for use in program.uses if use.kind == UseKind.REFUSES][:1]:
        said = f"| error: {use.value}"
        if program.rank_flags and re.search(r"(unrecognized arguments|ambiguous option): --local[-_]rank=0", use.value):
            lines = [
                f"the launcher passes {' or '.join(program.rank_flags)}, and the parser at {use.place} refuses it",
                said,
            ]
            yield diagnosis("local-rank-argument", "program", certain_if(use.certain), lines)
        elif re.search(r"are required:.*--local[-_]rank", use.value):
            lines = [
                f"the parser at {use.place} requires a local rank that {case.plan.launcher} does not pass that way",
                said,
            ]
            fix = f"give it default={_FROM_THE_VARIABLE} in place of required=True"
            yield diagnosis("local-rank-argument", "program", certain_if(use.certain), lines, fix)
        else:
            yield diagnosis(
                "bad-argument", "program", INFERRED, [f"the parser at {use.place} refuses the arguments", said]
            )


def _lightning(case: Case, program: Program) -> Iterator[Diagnosis]:
    """Under Slurm it starts no process itself, and expects a task for each device. Source: its SLURMEnvironment."""
    plan = case.plan
    alone_in_batch = plan.traits.is_plain_python and not plan.task_of and "SLURM_NTASKS" in plan.env
    if (
        not (plan.traits.is_scheduler or alone_in_batch)
        or plan.env.get("SLURM_JOB_NAME") in ("bash", "interactive")
        or case.evidence.absent
    ):
        return
    tasks = Counter(rank.host for rank in plan.ranks)
    for use in [use for use in program.uses if use.kind == UseKind.TRAINER][:1] if tasks else ():
        devices, hosts = (use.trainer.devices, use.trainer.hosts) if use.trainer else (0, 0)
        most = max(tasks.values())
        if (devices and devices != most) or (hosts and hosts != len(tasks)):
            asked = ", ".join([f"devices={devices}"] * bool(devices) + [f"num_nodes={hosts}"] * bool(hosts))
            lines = [
                f"{use.place} gives Lightning {asked}, and Slurm starts {count(most, 'task')} on each of {count(len(tasks), 'host')}",
                "Under Slurm, Lightning starts no process by itself.",
            ]
            fix = f"srun --nodes={hosts or len(tasks)} --ntasks-per-node={devices or most} …\ndevices={most}, num_nodes={len(tasks)}"
            too_few = (devices or most) * (hosts or len(tasks)) > len(plan.ranks)
            basis = certain_if(use.certain and too_few and not (alone_in_batch or plan.layout_guessed))
            yield diagnosis("not-enough-slots", "program", basis, lines, fix)
