"""On a host with mixed cards, CUDA's numbers are not nvidia-smi's."""

import shlex
from collections.abc import Iterator, Sequence

from launchcheck.analysis.case import Assignment, Case
from launchcheck.analysis.visibility import ORDER_VARIABLE, has_mixed_cards, visible_gpus
from launchcheck.model.words import numbered
from launchcheck.rules.devices.phrases import predicted_table, visible_setting
from launchcheck.rules.diagnosis import Diagnosis, Impact, certain_if, diagnosis, fact


def differs_from_nvidia_smi(case: Case, assignments: Sequence[Assignment]) -> Iterator[Diagnosis]:
    first = assignments[0]
    as_nvidia_smi = visible_gpus(first.node, first.listed, "PCI_BUS_ID").gpus
    differs = {gpu.index for gpu in as_nvidia_smi} != {gpu.index for gpu in first.visible.gpus}
    chooses = first.listed is not None and 0 < len(as_nvidia_smi) < len(first.node.gpus)
    if chooses and has_mixed_cards(first.node) and (differs or first.visible.order_guessed):
        headline = fact(
            "{setting} {does} not mean nvidia-smi's {gpus} on {hosts}",
            setting=visible_setting(first.listed or ""),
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
            details=[predicted_table(assignments)],
            hosts=[first.node.host],
        )
