"""A host that shows fewer GPUs than the job has ranks there, or fewer than CUDA_VISIBLE_DEVICES lists."""

from collections.abc import Iterator, Sequence

from launchcheck.analysis.case import Assignment, Case
from launchcheck.model.node import NodeFacts
from launchcheck.model.plan import Plan
from launchcheck.model.words import count, listed
from launchcheck.rules.devices.phrases import command_with_ranks, predicted_table, variables_showing, visible_setting
from launchcheck.rules.diagnosis import CERTAIN, Diagnosis, Impact, Line, diagnosis, fact


def too_few_gpus(case: Case, assignments: Sequence[Assignment]) -> Diagnosis:
    lacking = [assignment for assignment in assignments if assignment.gpu is None]
    first, plan = lacking[0], case.plan
    if plan.server and len(assignments) <= len(first.visible.gpus):
        asked = f"the server's options put a worker on cuda:{first.ordinal}"
        fixes = [f"name only GPUs 0 to {len(first.visible.gpus) - 1}"]
    elif first.ordinal and _each_task_has_its_own(plan, assignments):
        asked = f"the program asks for cuda:{first.ordinal}, its local rank"
        fixes = [
            "use cuda:0 where each task has its own GPU",
            "show every task all GPUs (in Slurm, --gpus-per-node for --gpus-per-task)",
        ]
    else:
        asked = f"{plan.rank_count.words if plan.rank_count else 'the command'} puts {count(len(assignments), 'rank')} there"
        fixes = [command_with_ranks(case, len(assignments[0].visible.gpus)), *_more_gpus(case, assignments)]
    lines: list[Line | None] = [
        fact("{ranks} {have} no GPU on {hosts}"),
        f"{_what_is_visible(first, plan)}, and {asked}.",
        first.visible.why_fewer and f"That is because {first.visible.why_fewer}.",
    ]
    doubt = case.mapping_doubt or first.visible.count_doubt
    if all(each.listed in ("", "-1") for each in lacking) and len(lacking) < len(assignments):
        doubt = doubt or "a task that is shown no GPU may be meant for the CPU"
    return diagnosis(
        "device-ordinal-out-of-range",
        "devices",
        CERTAIN,
        lines,
        fixes,
        doubt=doubt or case.fence_doubt(first.node, first.listed, first.ordinal),
        details=[predicted_table(assignments)],
        ranks=[assignment.rank.rank for assignment in lacking],
        hosts=[first.node.host],
    )


def _each_task_has_its_own(plan: Plan, assignments: Sequence[Assignment]) -> bool:
    return bool(plan.task_of or plan.binds_gpus or len({each.listed for each in assignments}) == len(assignments))


def _what_is_visible(assignment: Assignment, plan: Plan) -> str:
    visible, on_host = assignment.visible.gpus, count(len(assignment.node.gpus), "GPU")
    if visible and visible[0].mig:
        return "A process sees one MIG instance"
    if assignment.listed is None and plan.container_run and plan.container_run.gpus:
        return f"{plan.container_run.gpu_option} gives the container {count(len(visible), 'GPU')}"
    if assignment.listed is None:
        return f"The host has {count(len(visible), 'GPU')}"
    return f"{visible_setting(assignment.listed)} shows {len(visible)} of the host's {on_host}"


def _gpus_of_the_whole_host(case: Case, node: NodeFacts) -> int:
    """Slurm may hide those that are not the job's. Few hosts have more than eight."""
    if case.request.inventory:
        return len(node.gpus)
    return max(len(node.gpus), node.nvidia_pci_devices or 8)


def _more_gpus(case: Case, assignments: Sequence[Assignment]) -> Iterator[str]:
    plan = case.plan
    if plan.container_run and plan.container_run.gpus:
        yield f"{plan.container_run.gpu_fix} in place of {plan.container_run.gpu_option}, if the others are yours to use"
        return
    if "SLURM_JOB_ID" in plan.env or plan.gpus_per_host:
        if len(assignments) <= _gpus_of_the_whole_host(case, assignments[0].node):
            yield f"ask Slurm for --gpus-per-node={len(assignments)}"
        return
    node = assignments[0].node
    whole = [gpu for gpu in assignments[0].visible.gpus if gpu.mig is None]
    unused = [gpu for gpu in node.gpus if gpu not in whole and gpu.mig is None and not gpu.health.lost]
    added = unused[: len(assignments) - len(whole)]
    if added and len(whole) + len(added) >= len(assignments):
        names = listed([str(gpu.index) for gpu in added], most=16)
        yours = f"GPU {names} is" if len(added) == 1 else f"GPUs {names} are"
        yield f"{variables_showing([*whole, *added], node)}, if {yours} yours to use"


def list_cut_short(assignments: Sequence[Assignment]) -> Diagnosis:
    first = assignments[0]
    setting, gpus = visible_setting(first.listed or ""), count(len(first.visible.gpus), "GPU")
    return diagnosis(
        "device-ordinal-out-of-range",
        "devices",
        CERTAIN,
        [
            fact("{setting} shows {gpus} on {hosts}", setting=setting, gpus=gpus),
            f"Every rank has one, but {first.visible.why_fewer}.",
        ],
        f"list just the GPUs that are meant; as it stands it is {variables_showing(first.visible.gpus, first.node)}",
        impact=Impact.HARMS,
        details=[predicted_table(assignments)],
        hosts=[first.node.host],
    )
