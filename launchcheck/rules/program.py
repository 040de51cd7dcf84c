"""What the program's source shows: its devices, its arguments, and Lightning against Slurm."""

import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence

from launchcheck.model.plan import UNKNOWN, VISIBLE
from launchcheck.model.program import Program, Use
from launchcheck.model.report import Check
from launchcheck.model.words import count
from launchcheck.rules.case import Case, Landing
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
from launchcheck.rules.visibility import visible_gpus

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
        yield Check("program", "skipped", f"it was not read: {program.unread_because}", unfinished=True)
    elif program and program.arguments_unread:
        yield Check("program", "skipped", f"its arguments were not read: {program.arguments_unread}")
    elif program and program.source_read:
        devices, paths = sum(use.kind == "device" for use in program.uses), len(program.paths)
        yield Check(
            "program", "pass", f"read, not run: {count(devices, 'GPU number')} and {count(paths, 'path')} followed"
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
    for landings in case.landings.values():
        if landings[0].visible.gpus:
            found = list(_own_variable(case, program, landings)) or list(_unseen_device(program, landings))
            yield from found or _one_gpu_for_all(case, program, landings)
    node = case.evidence.nodes[0]
    wanted = next((use for use in program.uses if use.kind == "device" and use.value != "0"), None)
    if (
        wanted
        and wanted.certain
        and not wanted.guarded
        and case.device == "cpu"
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
    if use.origin.startswith("devices="):
        return f"give Lightning no more devices than are visible, at {use.place}"
    if not use.flag.startswith("-"):
        return f"change {use.place} to a GPU that is visible: they are numbered from 0"
    return f"{use.flag} {'cuda:0' if use.spelled_out else 0}"


def _shown(use: Use, landing: Landing) -> int:
    """How many GPUs that line can see, at most."""
    if use.visible is None:
        return len(landing.visible.gpus)
    return len(landing.node.gpus if UNKNOWN in use.visible else visible_gpus(landing.node, use.visible).gpus)


def _unseen_device(program: Program, landings: Sequence[Landing]) -> Iterator[Diagnosis]:
    uses = [use for use in program.uses if use.kind == "device" and use.value.isdecimal()]
    for use in sorted(uses, key=lambda use: not use.certain):
        lost = [landing for landing in landings if int(use.value) >= _shown(use, landing) > 0]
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
                ranks=[landing.rank.rank for landing in lost],
                hosts=[first.node.host],
            )
            return


def _own_variable(case: Case, program: Program, landings: Sequence[Landing]) -> Iterator[Diagnosis]:
    settings = [use for use in program.uses if use.kind == "visible"]
    first, node = landings[0], landings[0].node
    if len(settings) != 1 or settings[0].value.strip() in ("", "-1"):
        return
    use = settings[0]
    gpus, said = visible_gpus(node, use.value).gpus, f"{use.place} sets {VISIBLE}={use.value}"
    fix = f"remove that line, and set {VISIBLE} in front of the command"
    on_gpu = any(each.kind.endswith("device") and each.certain and not each.guarded for each in program.uses)
    if not gpus:
        headline = fact(
            "{said}, which shows none of the {gpus} of {hosts}", said=said, gpus=count(len(node.gpus), "GPU")
        )
        basis = certain_if(use.certain and on_gpu and use.visible != UNKNOWN)
        yield diagnosis("no-visible-gpu", "program", basis, [headline, source_of(use)], fix, hosts=[node.host])
    elif len(gpus) < len(landings) and len({landing.listed for landing in landings}) == 1:
        ranks = [landing.rank.rank for landing in landings[len(gpus) :]]
        by_rank = any(each.kind == "rank-device" and each.certain for each in program.uses)
        facts = [fact("{said}, which leaves {ranks} on {hosts} without a GPU", said=said), source_of(use)]
        basis = certain_if(use.certain and by_rank and use.visible != UNKNOWN)
        yield diagnosis("device-ordinal-out-of-range", "program", basis, facts, fix, ranks=ranks, hosts=[node.host])
    elif first.listed is not None and not set(gpus) <= set(first.visible.gpus):
        lines = [f"{said}, in place of the job's {first.listed}", "It would run on GPUs that it was not given."]
        yield diagnosis(
            "device-order", "program", certain_if(use.certain), lines, fix, impact=Impact.HARMS, hosts=[node.host]
        )


def _one_gpu_for_all(case: Case, program: Program, landings: Sequence[Landing]) -> Iterator[Diagnosis]:
    uses = [use for use in program.uses if use.kind.endswith("device")]
    same_view = len({landing.listed for landing in landings}) == 1 and not case.plan.binds_gpus
    if (
        len(landings) < 2
        or not (uses and same_view and program.follows_devices)
        or program.imports_any(_PICK_THE_DEVICE)
    ):
        return
    indexes = {use.value or "0" for use in uses}
    if len(indexes) > 1 or any(use.visible == UNKNOWN or use.kind == "rank-device" for use in uses):
        return
    use, host = max(uses, key=lambda use: use.certain), landings[0].node.host
    with_nccl = any(each.kind == "nccl" and each.certain for each in program.uses) and not program.gap
    all_known = all(found.module.partition(".")[0] in _LEAVE_THE_DEVICE for found in program.imports)
    certain = use.certain and with_nccl and all_known and not case.plan.layout_guessed
    headline = fact(
        "{place} leaves all {number} ranks of {hosts} on cuda:{index}",
        place=use.place,
        number=len(landings),
        index=indexes.pop(),
    )
    local_rank = {"horovodrun": "hvd.local_rank()", "srun": 'int(os.environ["SLURM_LOCALID"])', "mpirun": "local_rank"}
    fix = f"before that line: torch.cuda.set_device({local_rank.get(case.plan.launcher or '', _FROM_THE_VARIABLE)}), and use that device"
    yield diagnosis(
        "duplicate-gpu",
        "program",
        CERTAIN,
        [headline, source_of(use) or "No line picks a GPU by the local rank."],
        fix,
        doubt=None if certain else "the ranks may be able to share it, or a package may move them",
        ranks=[landing.rank.rank for landing in landings],
        hosts=[host],
    )


def _arguments(case: Case, program: Program) -> Iterator[Diagnosis]:
    for use in [use for use in program.uses if use.kind == "refuses"][:1]:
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
    alone_in_batch = plan.launcher == "python" and not plan.task_of and "SLURM_NTASKS" in plan.env
    if (
        not (plan.launcher == "srun" or alone_in_batch)
        or plan.env.get("SLURM_JOB_NAME") in ("bash", "interactive")
        or case.evidence.absent
    ):
        return
    tasks = Counter(rank.host for rank in plan.ranks)
    for use in [use for use in program.uses if use.kind == "trainer"][:1] if tasks else ():
        devices, hosts = map(int, use.value.split())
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
