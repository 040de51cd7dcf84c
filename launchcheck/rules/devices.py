"""Which GPU each rank lands on: predicted, then confirmed by the rank."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence

from launchcheck.model.node import NodeFacts
from launchcheck.model.report import Check, Finding, Placement
from launchcheck.model.trial import DeviceSeen
from launchcheck.model.words import count, listed, numbered
from launchcheck.rules.case import Case, Landing, finding
from launchcheck.rules.stages import stage_check
from launchcheck.rules.visibility import VARIABLE

_MOST_RANKS_SHOWN = 16
_ON_CPU = "--device cpu, if the job is to run on the CPU"


def placements(case: Case) -> list[Placement]:
    """What a rank saw for itself takes the place of the prediction."""
    placed = {}
    for landing in (landing for landings in case.landings.values() for landing in landings):
        rank, gpu = landing.rank, landing.gpu
        identity = (gpu.index, gpu.uuid, gpu.pci) if gpu else (None, None, None)
        placed[rank.rank] = Placement(rank.rank, rank.host, landing.ordinal, *identity)
    for result in case.trial.ranks if case.trial else ():
        seen = result.device
        if seen and (seen.uuid or seen.pci):
            index = _index_of(seen, case.evidence.node(result.host))
            placed[result.rank] = Placement(result.rank, result.host, seen.ordinal, index, seen.uuid, seen.pci, True)
    return [placed[rank] for rank in sorted(placed)]


def _index_of(seen: DeviceSeen, node: NodeFacts | None) -> int | None:
    gpus = node.gpus if node else ()
    matches = [gpu for gpu in gpus if gpu.uuid == seen.uuid] or [gpu for gpu in gpus if gpu.pci and gpu.pci == seen.pci]
    return matches[0].index if matches else None


def table(pairs: Sequence[tuple[int, int | None]]) -> str:
    """Ranks and their GPUs' indexes."""
    cells = [
        f"rank {rank} → {'none' if index is None else f'GPU {index}'}" for rank, index in pairs[:_MOST_RANKS_SHOWN]
    ]
    cells += ["…"] * (len(pairs) > _MOST_RANKS_SHOWN)
    return "\n".join("    ".join(cells[start : start + 4]) for start in range(0, len(cells), 4))


def _landing_table(landings: Sequence[Landing]) -> str:
    return table([(landing.rank.rank, landing.gpu.index if landing.gpu else None) for landing in landings])


def checks(case: Case) -> Iterator[Check]:
    if case.device == "cpu":
        other = next((node.other_gpus for node in case.evidence.nodes if node.other_gpus), None)
        yield Check("devices", "skipped", f"{other} GPUs cannot be checked" if other else "the job has no GPUs")
        return
    placed = placements(case)
    shown = table([(place.rank, place.index) for place in placed if place.host == placed[0].host])
    if case.trial is None and placed:
        yield Check("devices", "pass", f"{shown}  (predicted)")
    else:
        confirmed = all(place.confirmed for place in placed)
        yield stage_check(
            case,
            "device",
            lambda _: shown + ("" if confirmed else "  (predicted)") if placed else "each rank has a GPU",
        )


def findings(case: Case) -> Iterator[Finding]:
    if case.device == "cpu":
        yield from _gpus_hidden(case)
        return
    if case.plan.gpu_flag and not case.plan.ranks and case.evidence.nodes[0].gpus_known:
        node = case.evidence.nodes[0]
        yield _no_gpu(case, node, case.plan.env.get(VARIABLE), None, [])
    for landings in case.landings.values():
        blind = [landing for landing in landings if not landing.visible.gpus]
        if len(blind) == len(landings):
            first = blind[0]
            yield _no_gpu(case, first.node, first.listed, first.visible.surprise, blind)
        elif any(landing.gpu is None for landing in landings):
            yield _out_of_range(case, landings)
        elif landings[0].visible.surprise:
            yield _cut_short(landings)
    yield from _shared_gpus(case)


def _gpus_hidden(case: Case) -> Iterator[Finding]:
    value = case.plan.env.get(VARIABLE)
    if value is None or case.request.device != "auto" or "SLURM_JOB_ID" in case.plan.env:
        return
    for node, _ in case.hosts:
        if node.gpus and case.plan.uses("torch"):
            lines = [
                f"{VARIABLE}={shlex.quote(value)} hides the {count(len(node.gpus), 'GPU')} of {node.host}, so the job runs on the CPU"
            ]
            yield finding(
                "no-visible-gpu",
                "devices",
                lines,
                f"unset {VARIABLE}\nlaunchcheck {_ON_CPU}",
                certain=False,
                hosts=[node.host],
            )


def _no_gpu(case: Case, node: NodeFacts, value: str | None, surprise: str | None, landings: list[Landing]) -> Finding:
    if node.gpus:
        cause = f"{VARIABLE}={shlex.quote(value or '')} shows none of the host's {count(len(node.gpus), 'GPU')}"
        cause += f": {surprise}." if surprise else "."
        fix = _with_devices(case, [gpu.index for gpu in node.gpus][: len(landings) or None], node)
    elif node.nvidia_pci_devices or node.driver:
        cause = f"The host has NVIDIA hardware, but no driver shows it to this process (NVML: {node.nvml_error or 'no GPUs'})."
        fix = "make nvidia-smi work here: load the driver, or give the container its GPUs"
    else:
        cause = f"GPUs are expected because of {case.gpu_reason}, and the host has no NVIDIA GPU or driver."
        fix = "run on a host with GPUs"
    lines = [f"no GPU is visible on {node.host}", cause, _landing_table(landings)]
    ranks = [landing.rank.rank for landing in landings]
    return finding("no-visible-gpu", "devices", lines, f"{fix}\nlaunchcheck {_ON_CPU}", ranks=ranks, hosts=[node.host])


def _with_devices(case: Case, indexes: Sequence[int], node: NodeFacts) -> str:
    numbers = [position for position, gpu in enumerate(node.gpus) if gpu.index in indexes]
    return f"{VARIABLE}={','.join(map(str, numbers))} {shlex.join(case.plan.argv)}"


def _out_of_range(case: Case, landings: list[Landing]) -> Finding:
    lost = [landing for landing in landings if landing.gpu is None]
    first, plan = lost[0], case.plan
    node, visible = first.node, first.visible.gpus
    shows = f"The host has {count(len(visible), 'GPU')}"
    if first.listed is not None:
        shows = (
            f"{VARIABLE}={shlex.quote(first.listed)} shows {len(visible)} of the host's {count(len(node.gpus), 'GPU')}"
        )
    asked = f"{plan.rank_count.words if plan.rank_count else 'the command'} puts {count(len(landings), 'rank')} there"
    fixes = list(_fewer_ranks_or_more_gpus(case, landings))
    if first.ordinal and (plan.task_of or len({landing.listed for landing in landings}) > 1):
        asked = f"the program asks for cuda:{first.ordinal}, its local rank"
        fixes = [
            "use cuda:0 where each task has its own GPU",
            "show every task all GPUs (in Slurm, --gpus-per-node for --gpus-per-task)",
        ]
    ranks = [landing.rank.rank for landing in lost]
    lines = [
        f"{numbered('rank', ranks)} {'has' if len(ranks) == 1 else 'have'} no GPU on {node.host}",
        f"{shows}, and {asked}.",
        first.visible.surprise and f"In that value, {first.visible.surprise}.",
        _landing_table(landings),
        case.mapping_doubt and f"Only a warning: {case.mapping_doubt}.",
    ]
    return finding(
        "device-ordinal-out-of-range",
        "devices",
        lines,
        "\n".join(fixes),
        certain=not case.mapping_doubt,
        ranks=ranks,
        hosts=[node.host],
    )


def _fewer_ranks_or_more_gpus(case: Case, landings: list[Landing]) -> Iterator[str]:
    node, visible, where = landings[0].node, landings[0].visible.gpus, case.plan.rank_count
    if where and (where.per_host or len(case.plan.hosts) == 1):
        argv = list(case.plan.argv)
        argv[where.index] = f"{where.prefix}{len(visible)}"
        yield shlex.join(argv)
    else:
        yield f"start at most {count(len(visible), 'rank')} on {node.host}"
    spare = [gpu for gpu in node.gpus if gpu not in visible][: len(landings) - len(visible)]
    if len(visible) + len(spare) >= len(landings) and spare:
        numbers = ",".join(str(position) for position, gpu in enumerate(node.gpus) if gpu in visible or gpu in spare)
        names = listed([str(gpu.index) for gpu in spare], most=16)
        yield (
            f"{VARIABLE}={numbers}, if "
            + (f"GPU {names} is" if len(spare) == 1 else f"GPUs {names} are")
            + " yours to use"
        )


def _cut_short(landings: list[Landing]) -> Finding:
    first = landings[0]
    lines = [
        f"{VARIABLE}={shlex.quote(first.listed or '')} shows {count(len(first.visible.gpus), 'GPU')} on {first.node.host}",
        f"Every rank has one, but {first.visible.surprise}.",
        _landing_table(landings),
    ]
    fix = f"{VARIABLE}={','.join(str(first.node.gpus.index(gpu)) for gpu in first.visible.gpus)} says the same plainly"
    return finding("device-ordinal-out-of-range", "devices", lines, fix, certain=False, hosts=[first.node.host])


def _shared_gpus(case: Case) -> Iterator[Finding]:
    placed = placements(case)
    sharers: dict[object, list[Placement]] = defaultdict(list)
    for place in placed:
        if place.uuid or place.index is not None:
            sharers[place.host, place.uuid, place.index].append(place)
    # Where ranks outnumber GPUs the probe doubles them up, and that is reported as out of range.
    wrapped = {landing.node.host for landings in case.landings.values() for landing in landings if landing.gpu is None}
    for places in sharers.values():
        host, ranks = places[0].host, [place.rank for place in places]
        if len(ranks) < 2 or host in wrapped:
            continue
        doubt = "their all-reduce works" if case.trial and case.trial.passed("allreduce") else case.mapping_doubt
        lines = [
            f"{numbered('rank', ranks)} share GPU {places[0].uuid if places[0].index is None else places[0].index} on {host}",
            table([(place.rank, place.index) for place in placed if place.host == host]),
            doubt and f"Only a warning: {doubt}.",
        ]
        by_command = not all(place.confirmed for place in places)
        fix = f"name each host once, and give no two ranks the same {VARIABLE} and local rank" if by_command else None
        yield finding("duplicate-gpu", "devices", lines, fix, certain=not doubt, ranks=ranks, hosts=[host])
