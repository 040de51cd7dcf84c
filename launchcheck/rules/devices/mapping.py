"""Which GPU each rank lands on: predicted, then confirmed by the rank."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence

from launchcheck.analysis.case import Assignment, Case
from launchcheck.analysis.visibility import ORDER_VARIABLE, has_mixed_cards, visible_gpus
from launchcheck.model.enums import CheckStatus, Device
from launchcheck.model.node import Gpu, NodeFacts
from launchcheck.model.plan import VISIBLE
from launchcheck.model.report import Check, Placement
from launchcheck.model.stages import Stage
from launchcheck.model.words import count, listed, numbered
from launchcheck.rules.diagnosis import (
    CERTAIN,
    OBSERVED,
    Diagnosis,
    Impact,
    Line,
    certain_if,
    diagnosis,
    fact,
)
from launchcheck.rules.stage_check import stage_check

_MOST_RANKS_SHOWN = 16
_ON_CPU = "--device cpu, if the job is to run on the CPU"


def table(pairs: Sequence[tuple[int, int | None]]) -> str:
    """Ranks and their GPUs' indexes."""
    cells = [
        f"rank {rank} → {'none' if index is None else f'GPU {index}'}" for rank, index in pairs[:_MOST_RANKS_SHOWN]
    ]
    cells += ["…"] * (len(pairs) > _MOST_RANKS_SHOWN)
    return "\n".join("    ".join(cells[start : start + 4]) for start in range(0, len(cells), 4))


def _assignment_table(assignments: Sequence[Assignment]) -> str:
    return table(
        [(assignment.rank.rank, assignment.gpu.index if assignment.gpu else None) for assignment in assignments]
    )


def checks(case: Case) -> Iterator[Check]:
    if case.device == Device.CPU:
        other = next((node.other_gpus for node in case.evidence.nodes if node.other_gpus), None)
        yield Check(
            "devices", CheckStatus.SKIPPED, f"{other} GPUs cannot be checked" if other else "the job has no GPUs"
        )
        return
    placed = case.placements
    shown = table([(place.rank, place.index) for place in placed if place.host == placed[0].host])
    if case.trial and case.leaves_gpus_alone:
        yield Check("devices", CheckStatus.SKIPPED, "the program is seen to use no GPU")
    elif case.trial is None and placed:
        yield Check("devices", CheckStatus.PASS, f"{shown}  (predicted)")
    else:
        confirmed = all(place.confirmed for place in placed)
        yield stage_check(
            case,
            Stage.DEVICE,
            lambda _: shown + ("" if confirmed else "  (predicted)") if placed else "each rank has a GPU",
        )


def findings(case: Case) -> Iterator[Diagnosis]:
    if case.device == Device.CPU:
        yield from _gpus_hidden(case)
        return
    if case.plan.gpu_flag and not (case.plan.ranks or case.plan.static_because) and case.evidence.nodes[0].gpus_known:
        node = case.evidence.nodes[0]
        yield _no_gpu(case, node, case.plan.env.get(VISIBLE), None, [])
    for assignments in case.assignments.values():
        blind = [assignment for assignment in assignments if not assignment.visible.gpus]
        if len(blind) == len(assignments):
            first = blind[0]
            yield _no_gpu(case, first.node, first.listed, first.visible.surprise, blind)
        elif case.leaves_gpus_alone:
            continue
        elif any(assignment.gpu is None for assignment in assignments):
            yield _out_of_range(case, assignments)
        elif assignments[0].visible.surprise and assignments[0].listed is not None:
            yield _cut_short(assignments)
        yield from _other_order(case, assignments)
    yield from _shared_gpus(case)


def _gpus_hidden(case: Case) -> Iterator[Diagnosis]:
    value = case.plan.env.get(VISIBLE)
    if value is None or case.request.device != Device.AUTO or "SLURM_JOB_ID" in case.plan.env:
        return
    for node, _ in case.hosts:
        if node.gpus and case.plan.uses("torch"):
            setting, gpus = f"{VISIBLE}={shlex.quote(value)}", count(len(node.gpus), "GPU")
            headline = fact(
                "{setting} hides the {gpus} of {hosts}, so the job runs on the CPU", setting=setting, gpus=gpus
            )
            fixes = [f"unset {VISIBLE}", f"launchcheck {_ON_CPU}"]
            yield diagnosis(
                "no-visible-gpu", "devices", CERTAIN, [headline], fixes, impact=Impact.HARMS, hosts=[node.host]
            )


def _no_gpu(
    case: Case, node: NodeFacts, value: str | None, surprise: str | None, assignments: list[Assignment]
) -> Diagnosis:
    if node.gpus:
        cause = f"{'CUDA' if value is None else f'{VISIBLE}={shlex.quote(value)}'} shows none of the host's {count(len(node.gpus), 'GPU')}"
        cause += f": {surprise}." if surprise else "."
        usable = [gpu for gpu in node.gpus if gpu.mig is None and not gpu.health.lost] or [
            gpu for gpu in node.gpus if gpu.mig
        ][:1]
        fix = (
            f"{_showing(usable[: len(assignments) or None], node)} {shlex.join(case.plan.argv)}"
            if usable
            else "have MIG instances made, or MIG turned off"
        )
        if len(usable) < len(assignments):
            fix = (
                f"{_showing(usable, node)} {_with_ranks(case, len(usable))}" if usable and case.plan.rank_count else fix
            )
    elif node.nvidia_pci_devices or node.driver:
        cause = f"The host has NVIDIA hardware, but no driver shows it to this process (NVML: {node.nvml_error or 'no GPUs'})."
        fix = "make nvidia-smi work here: load the driver, or give the container its GPUs"
    else:
        cause = f"GPUs are expected because of {case.gpu_reason}, and the host has no NVIDIA GPU or driver."
        fix = "run on a host with GPUs"
    return diagnosis(
        "no-visible-gpu",
        "devices",
        CERTAIN,
        [fact("no GPU is visible on {hosts}"), cause],
        [fix, f"launchcheck {_ON_CPU}"],
        doubt=case.mapping_doubt if node.gpus and case.own_visible is not None else case.gpu_doubt,
        details=[_assignment_table(assignments)],
        ranks=[assignment.rank.rank for assignment in assignments],
        hosts=[node.host],
    )


def _showing(gpus: Sequence[Gpu], node: NodeFacts) -> str:
    """The variables that show just these GPUs on this host."""
    indexes = {gpu.index for gpu in gpus}
    numbers = ",".join(str(position) for position, gpu in enumerate(node.gpus) if gpu.index in indexes)
    return f"{ORDER_VARIABLE}=PCI_BUS_ID " * has_mixed_cards(node) + f"{VISIBLE}={numbers}"


def _with_ranks(case: Case, ranks: int) -> str:
    where = case.plan.rank_count
    if where is None or where.index >= len(case.plan.argv) or not (where.per_host or len(case.plan.hosts) == 1):
        return f"start at most {count(ranks, 'rank')} there"
    return shlex.join([*case.plan.argv[: where.index], f"{where.prefix}{ranks}", *case.plan.argv[where.index + 1 :]])


def _out_of_range(case: Case, assignments: list[Assignment]) -> Diagnosis:
    lost = [assignment for assignment in assignments if assignment.gpu is None]
    first, plan = lost[0], case.plan
    node, visible = first.node, first.visible.gpus
    shows = f"The host has {count(len(visible), 'GPU')}"
    if visible and visible[0].mig:
        shows = "A process sees one MIG instance"
    elif first.listed is not None:
        shows = (
            f"{VISIBLE}={shlex.quote(first.listed)} shows {len(visible)} of the host's {count(len(node.gpus), 'GPU')}"
        )
    asked = (
        f"{plan.rank_count.words if plan.rank_count else 'the command'} puts {count(len(assignments), 'rank')} there"
    )
    fixes = list(_fewer_ranks_or_more_gpus(case, assignments))
    if first.ordinal and (
        plan.task_of or plan.binds_gpus or len({assignment.listed for assignment in assignments}) == len(assignments)
    ):
        asked = f"the program asks for cuda:{first.ordinal}, its local rank"
        fixes = [
            "use cuda:0 where each task has its own GPU",
            "show every task all GPUs (in Slurm, --gpus-per-node for --gpus-per-task)",
        ]
    lines: list[Line | None] = [
        fact("{ranks} {have} no GPU on {hosts}"),
        f"{shows}, and {asked}.",
        first.visible.surprise and f"That is because {first.visible.surprise}.",
    ]
    return diagnosis(
        "device-ordinal-out-of-range",
        "devices",
        CERTAIN,
        lines,
        fixes,
        doubt=case.mapping_doubt or first.visible.count_doubt,
        details=[_assignment_table(assignments)],
        ranks=[assignment.rank.rank for assignment in lost],
        hosts=[node.host],
    )


def _fewer_ranks_or_more_gpus(case: Case, assignments: list[Assignment]) -> Iterator[str]:
    node, visible = assignments[0].node, assignments[0].visible.gpus
    yield _with_ranks(case, len(visible))
    if "SLURM_JOB_ID" in case.plan.env or case.plan.gpus_per_host:
        yield f"ask Slurm for --gpus-per-node={len(assignments)}"
        return
    whole = [gpu for gpu in visible if gpu.mig is None]
    spare = [gpu for gpu in node.gpus if gpu not in whole and gpu.mig is None and not gpu.health.lost][
        : len(assignments) - len(whole)
    ]
    if spare and len(whole) + len(spare) >= len(assignments):
        names = listed([str(gpu.index) for gpu in spare], most=16)
        yours = f"GPU {names} is" if len(spare) == 1 else f"GPUs {names} are"
        yield f"{_showing([*whole, *spare], node)}, if {yours} yours to use"


def _other_order(case: Case, assignments: list[Assignment]) -> Iterator[Diagnosis]:
    first = assignments[0]
    as_nvidia_smi = visible_gpus(first.node, first.listed, "PCI_BUS_ID").gpus
    differs = {gpu.index for gpu in as_nvidia_smi} != {gpu.index for gpu in first.visible.gpus}
    chooses = first.listed is not None and 0 < len(as_nvidia_smi) < len(first.node.gpus)
    if chooses and has_mixed_cards(first.node) and (differs or first.visible.order_guessed):
        headline = fact(
            "{setting} {does} not mean nvidia-smi's {gpus} on {hosts}",
            setting=f"{VISIBLE}={shlex.quote(first.listed or '')}",
            does="may" if first.visible.order_guessed else "does",
            gpus=numbered("GPU", [gpu.index for gpu in as_nvidia_smi]),
        )
        yield diagnosis(
            "device-order",
            "devices",
            certain_if(not first.visible.order_guessed),
            [headline, "The cards differ, and CUDA numbers them fastest first."],
            f"{ORDER_VARIABLE}=PCI_BUS_ID {shlex.join(case.plan.argv)}",
            impact=Impact.HARMS,
            details=[_assignment_table(assignments)],
            hosts=[first.node.host],
        )


def _cut_short(assignments: list[Assignment]) -> Diagnosis:
    first = assignments[0]
    setting, gpus = f"{VISIBLE}={shlex.quote(first.listed or '')}", count(len(first.visible.gpus), "GPU")
    return diagnosis(
        "device-ordinal-out-of-range",
        "devices",
        CERTAIN,
        [
            fact("{setting} shows {gpus} on {hosts}", setting=setting, gpus=gpus),
            f"Every rank has one, but {first.visible.surprise}.",
        ],
        f"list just the GPUs that are meant; as it stands it is {_showing(first.visible.gpus, first.node)}",
        impact=Impact.HARMS,
        details=[_assignment_table(assignments)],
        hosts=[first.node.host],
    )


def _shared_gpus(case: Case) -> Iterator[Diagnosis]:
    if case.leaves_gpus_alone or len(case.chosen_ordinals) == 1:
        return  # one GPU for all is the program's own doing, and reported with its line
    placed = case.placements
    sharers: dict[object, list[Placement]] = defaultdict(list)
    for place in placed:
        if place.uuid or place.index is not None:
            sharers[place.host, place.uuid if place.index is None else place.index].append(place)
    # Where ranks outnumber GPUs the probe doubles them up, and that is reported as out of range.
    if any(mistake.code == "duplicate-gpu" for mistake in case.plan.mistakes):
        return  # its cause has been named
    wrapped = {
        assignment.node.host
        for assignments in case.assignments.values()
        for assignment in assignments
        if assignment.gpu is None
    }
    for places in (each for each in sharers.values() if len(each) > 1):
        host, ranks = places[0].host, [place.rank for place in places]
        if host in wrapped or (case.plan.binds_gpus and not places[0].confirmed):
            continue
        doubt = "their all-reduce works" if case.trial and case.trial.passed(Stage.ALLREDUCE) else case.mapping_doubt
        if len({place.uuid for place in places}) == len(places):
            doubt = "each has a MIG instance of its own, which serves unless the job uses NCCL"
        gpu = places[0].uuid if places[0].index is None else places[0].index
        confirmed = all(place.confirmed for place in places)
        yield diagnosis(
            "duplicate-gpu",
            "devices",
            OBSERVED if confirmed else CERTAIN,
            [fact("{ranks} share GPU {gpu} on {hosts}", gpu=gpu)],
            None if confirmed else f"name each host once, and give no two ranks the same {VISIBLE} and local rank",
            doubt=doubt,
            details=[table([(place.rank, place.index) for place in placed if place.host == host])],
            ranks=ranks,
            hosts=[host],
        )
