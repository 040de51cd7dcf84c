"""Which GPU each rank lands on: predicted, then confirmed by the rank."""

from collections.abc import Iterator, Sequence

from launchcheck.analysis.case import Assignment, Case
from launchcheck.model.enums import CheckStatus, Device
from launchcheck.model.report import Check, Placement
from launchcheck.model.stages import Stage
from launchcheck.rules.devices import device_order, no_gpu, out_of_range
from launchcheck.rules.devices.phrases import rank_table
from launchcheck.rules.diagnosis import Diagnosis
from launchcheck.rules.stage_check import stage_check


def checks(case: Case) -> Iterator[Check]:
    if case.device == Device.CPU:
        maker = next((node.other_gpus for node in case.evidence.nodes if node.other_gpus), None)
        yield Check(
            "devices", CheckStatus.SKIPPED, f"{maker} GPUs cannot be checked" if maker else "the job has no GPUs"
        )
    elif case.trial and case.leaves_gpus_alone:
        yield Check("devices", CheckStatus.SKIPPED, "the program is seen to use no GPU")
    elif case.placements and (case.trial is None or case.is_a_jax_job):
        yield Check("devices", CheckStatus.PASS, _first_host(case.placements))
    else:
        # A cluster's bad hosts have had no rank in that trial.
        places = [each for each in case.placements if each.confirmed or not case.plan.cluster_hosts]
        yield stage_check(case, Stage.DEVICE, lambda _: _first_host(places))


def _first_host(places: Sequence[Placement]) -> str:
    if not places:
        return "each rank has a GPU"
    table = rank_table([place for place in places if place.host == places[0].host])
    return table if all(place.confirmed for place in places) else f"{table}  (predicted)"


def findings(case: Case) -> Iterator[Diagnosis]:
    plan = case.plan
    if case.device == Device.CPU:
        yield from no_gpu.hidden_by_variable(case)
        return
    # A flag that asks for one rank a GPU gives no rank where there is no GPU.
    if plan.gpu_flag and not (plan.ranks or plan.static_because) and case.evidence.nodes[0].gpus_known:
        yield no_gpu.none_visible(case, case.evidence.nodes[0], [])
    for assignments in case.assignments.values():
        yield from _on_host(case, assignments)


def _on_host(case: Case, assignments: Sequence[Assignment]) -> Iterator[Diagnosis]:
    first = assignments[0]
    if not any(assignment.visible.gpus for assignment in assignments):
        yield no_gpu.none_visible(case, first.node, assignments)
    elif case.leaves_gpus_alone:
        return
    elif any(assignment.gpu is None for assignment in assignments):
        yield out_of_range.too_few_gpus(case, assignments)
    elif first.visible.why_fewer and first.listed is not None:
        yield out_of_range.list_cut_short(assignments)
    yield from device_order.differs_from_nvidia_smi(case, assignments)
