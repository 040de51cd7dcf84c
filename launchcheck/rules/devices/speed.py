"""GPUs that are slower than the other cards of their model."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median

from launchcheck.analysis.case import Case
from launchcheck.analysis.speed import FROM_GPU, MATMUL, TO_GPU, Card, Slow, Speeds
from launchcheck.analysis.visibility import find_gpu
from launchcheck.model.enums import CheckStatus
from launchcheck.model.measurements import Sensors
from launchcheck.model.report import Check
from launchcheck.model.stages import Stage
from launchcheck.model.words import count, listed
from launchcheck.rules.diagnosis import OBSERVED, Diagnosis, Impact, diagnosis
from launchcheck.rules.relaunch import without_hosts
from launchcheck.rules.stage_check import stage_check

_DOES = {MATMUL: "multiplies matrices", TO_GPU: "copies from the host", FROM_GPU: "copies to the host"}
_SLOWDOWNS = {
    0x2: "a clock setting", 0x4: "its power limit", 0x8: "hardware slowdown", 0x10: "sync boost", 0x20: "heat",
    0x40: "heat", 0x80: "the power brake",
}  # fmt: skip


def checks(case: Case) -> Iterator[Check]:
    speeds = Speeds(case)
    if not speeds.cards:
        unwanted = "one rank has none to be compared with" if len(case.plan.ranks) == 1 else "no rank was timed"
        check = stage_check(case, Stage.SPEED, lambda _: "its ranks share GPUs", unwanted)
        yield replace(check, status=CheckStatus.SKIPPED)
    elif unsettled := speeds.unsettled():
        detail = f"{device_of(case, unsettled[0].card)} seemed slow, and could not be timed again"
        yield Check("speed", CheckStatus.SKIPPED, detail)
    elif max(Counter(card.model for card in speeds.cards).values()) == 1:
        yield Check(
            "speed", CheckStatus.SKIPPED, f"{figures(speeds.cards)}. Not judged: there is no other of its model"
        )
    else:
        yield Check("speed", CheckStatus.PASS, f"{figures(speeds.cards)}; none of {len(speeds.cards)} is slow")


def figures(cards: Sequence[Card]) -> str:
    text = f"matmul at {_amount(MATMUL, median(card.speed.tflops for card in cards))}"
    for figure, way in ((TO_GPU, ", copies to the GPU at"), (FROM_GPU, " and back at")):
        if values := [value for card in cards if (value := getattr(card.speed, figure))]:
            text += f"{way} {_amount(figure, median(values))}"
    return text


def _amount(figure: str, value: float) -> str:
    if figure != MATMUL:
        return f"{value:.3g} GB/s"
    return f"{value:.0f} TFLOP/s" if value >= 10 else f"{value * 1000:.4g} GFLOP/s"


def device_of(case: Case, card: Card) -> str:
    node, device = case.evidence.node(card.host), card.result.device
    gpu = find_gpu(node, device) if node and device else None
    if gpu:
        return f"GPU {gpu.index} on {card.host}"
    return f"the {'GPU' if device else 'CPU'} of rank {card.rank} on {card.host}"


def findings(case: Case) -> Iterator[Diagnosis]:
    for first, second in Speeds(case).confirmed():
        again = f"Timed again, it gets {_amount(second.figure, second.value)} beside {_amount(second.figure, second.usual)}."
        yield slow_gpu(case, first, "speed", again, second.card.speed.sensors)


def slow_gpu(case: Case, slow: Slow, check: str, remark: str, sensors: Sensors | None) -> Diagnosis:
    card, figure = slow.card, slow.figure
    lines = [
        f"{device_of(case, card)} {_DOES[figure]} at {slow.value / slow.usual:.0%} of the usual speed",
        f"It gets {_amount(figure, slow.value)}, and {count(slow.peers, 'other')} of its model ({card.model[0]})"
        f" about {_amount(figure, slow.usual)}.",
        remark,
        under_load(sensors) if sensors else None,
    ]
    if card.result.device is None:
        fix = "see what else runs on that host, and whether its CPU is throttled"
    elif figure == MATMUL:
        fix = "have its cooling, power limit and clock settings examined, and see that nothing else runs on it"
    else:
        fix = "have its PCIe link examined, and bind each rank to the CPU socket of its GPU"
    fixes = [fix, *without_hosts(case.plan, [card.host])]
    return diagnosis(
        "slow-gpu", check, OBSERVED, lines, fixes, impact=Impact.HARMS, ranks=[card.rank], hosts=[card.host]
    )


def under_load(sensors: Sensors) -> str | None:
    def of(value: int | None, most: int | None, unit: str) -> str | None:
        return None if value is None else f"{value} of {most} {unit}" if most else f"{value} {unit}"

    readings = [
        of(sensors.clock_mhz, sensors.top_clock_mhz, "MHz"),
        of(sensors.power_w, sensors.power_limit_w, "W"),
        of(sensors.temperature_c, None, "°C"),
    ]
    if reasons := [text for bit, text in _SLOWDOWNS.items() if sensors.slowdown_reasons & bit]:
        readings.append(f"held back by {listed(list(dict.fromkeys(reasons)))}")
    return f"Under load: {', '.join(filter(None, readings))}." if any(readings) else None
