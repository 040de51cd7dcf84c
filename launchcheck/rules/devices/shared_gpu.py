"""Ranks that land on the same physical GPU."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from launchcheck.analysis.case import Case
from launchcheck.analysis.group import why_several_groups
from launchcheck.model.enums import Device
from launchcheck.model.plan import VISIBLE
from launchcheck.model.report import Placement
from launchcheck.model.stages import Stage
from launchcheck.rules.devices.phrases import command_with_ranks, rank_table
from launchcheck.rules.diagnosis import CERTAIN, OBSERVED, Diagnosis, diagnosis, fact


def findings(case: Case) -> Iterator[Diagnosis]:
    if case.device == Device.CPU or case.leaves_gpus_alone or _is_reported_elsewhere(case):
        return
    if case.shares_gpus_out and case.torch_backend == "gloo":  # it means to, and Gloo allows it
        return
    # Where ranks outnumber GPUs the probe doubles them up, and that is reported as out of range.
    overfull = {host for host, assignments in case.assignments.items() if any(each.gpu is None for each in assignments)}
    for places in _sharing(case.placements):
        is_guess = case.plan.binds_gpus and not places[0].confirmed
        if places[0].host not in overfull and not is_guess:
            yield _shared(case, places)


def _is_reported_elsewhere(case: Case) -> bool:
    """Where the program picks one GPU for all, or the command has the mistake, that finding names the cause."""
    return len(case.chosen_ordinals) == 1 or any(mistake.code == "duplicate-gpu" for mistake in case.plan.mistakes)


def _gpu_of(place: Placement) -> int | str | None:
    return place.uuid if place.index is None else place.index


def _sharing(places: Sequence[Placement]) -> list[list[Placement]]:
    by_gpu: dict[object, list[Placement]] = defaultdict(list)
    for place in places:
        if place.uuid or place.index is not None:
            by_gpu[place.host, _gpu_of(place)].append(place)
    return [group for group in by_gpu.values() if len(group) > 1]


def _shared(case: Case, places: Sequence[Placement]) -> Diagnosis:
    host, confirmed = places[0].host, all(place.confirmed for place in places)
    return diagnosis(
        "duplicate-gpu",
        "devices",
        OBSERVED if confirmed else CERTAIN,
        [fact("{ranks} share GPU {gpu} on {hosts}", gpu=_gpu_of(places[0]))],
        _fix(case, host, confirmed),
        doubt=_doubt(case, places),
        details=[rank_table([place for place in case.placements if place.host == host])],
        ranks=[place.rank for place in places],
        hosts=[host],
    )


def _fix(case: Case, host: str, confirmed: bool) -> str | None:
    assignments = case.assignments.get(host, [])
    if case.shares_gpus_out and assignments and len(assignments) > len(assignments[0].visible.gpus):
        return command_with_ranks(case, len(assignments[0].visible.gpus))
    return None if confirmed else f"name each host once, and give no two ranks the same {VISIBLE} and local rank"


def _doubt(case: Case, places: Sequence[Placement]) -> str | None:
    if case.is_a_jax_job:
        return "they can share it if each takes only a part of its memory"
    if len({place.uuid for place in places}) == len(places):
        return "each has a MIG instance of its own, which serves unless the job uses NCCL"
    if case.trial and case.trial.passed(Stage.ALLREDUCE):
        return "their all-reduce works"
    return case.mapping_doubt or why_several_groups(case.plan)
