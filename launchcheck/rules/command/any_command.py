"""What can be said of a command whose ranks are not known: how this host's GPUs, driver and memory stand.

The command may use no GPU at all, so none of this is more than a warning.
"""

from collections.abc import Iterator
from dataclasses import replace

from launchcheck.analysis.case import Case
from launchcheck.analysis.visibility import ORDER_VARIABLE, Visible, visible_gpus
from launchcheck.model.enums import CheckStatus, Device
from launchcheck.model.node import NodeFacts
from launchcheck.model.plan import UNKNOWN, VISIBLE
from launchcheck.model.report import Check
from launchcheck.model.words import count, size
from launchcheck.rules.devices import health
from launchcheck.rules.devices.phrases import variables_showing, visible_setting
from launchcheck.rules.diagnosis import CERTAIN, INFERRED, Diagnosis, Impact, diagnosis
from launchcheck.rules.memory.gpu_memory import free_bytes, gpu_state, is_busy
from launchcheck.rules.memory.limits import small_shm

_DOUBT = "it is not known what the command uses"


def applies(case: Case) -> bool:
    plan = case.plan
    runs_elsewhere = plan.ray or plan.static_because or (plan.container and not plan.is_inside_a_container)
    is_known = UNKNOWN not in plan.env.get(VISIBLE, "")
    return (
        not plan.ranks and bool(plan.not_understood) and not runs_elsewhere and is_known and bool(case.evidence.nodes)
    )


def _visible(case: Case, node: NodeFacts) -> Visible:
    return visible_gpus(node, case.plan.env.get(VISIBLE), case.plan.env.get(ORDER_VARIABLE))


def checks(case: Case) -> Iterator[Check]:
    """They take the place of the checks of these names, which go by ranks."""
    if not applies(case):
        return
    node = case.evidence.nodes[0]
    gpus = _visible(case, node).gpus if case.device == Device.CUDA else ()
    amounts = {
        "of host memory": node.memory.room_bytes,
        "free in /dev/shm": node.memory.shm_bytes,
        "or more free on each GPU": min((free_bytes(gpu, unknown=0) for gpu in gpus), default=None),
    }
    if known := [f"{size(amount)} {what}" for what, amount in amounts.items() if amount]:
        yield Check("memory", CheckStatus.PASS, "; ".join(known))
    if gpus:
        yield Check("devices", CheckStatus.PASS, f"{count(len(gpus), 'GPU')} visible, with driver {node.driver}")
        yield health.health_check(case, gpus, [node])


def findings(case: Case) -> Iterator[Diagnosis]:
    if not applies(case):
        return
    node = case.evidence.nodes[0]
    found = [*(() if case.request.inventory else small_shm(node, None)), *_host_memory(case, node)]
    if case.device == Device.CUDA:
        found += _on_the_gpus(case, node, _visible(case, node))
    yield from (replace(each, basis=INFERRED, doubt=_DOUBT) if each.stops_the_job else each for each in found)


def _host_memory(case: Case, node: NodeFacts) -> Iterator[Diagnosis]:
    wanted, room = case.request.host_memory_bytes, node.memory.room_bytes
    if wanted and room and wanted > room:
        lines = [f"--host-memory asks for {size(wanted)}, and {node.host} has {size(room)}"]
        yield diagnosis("host-out-of-memory", "memory", CERTAIN, lines, hosts=[node.host])


def _on_the_gpus(case: Case, node: NodeFacts, visible: Visible) -> Iterator[Diagnosis]:
    hosts, listed = [node.host], case.plan.env.get(VISIBLE)
    yield from health.node_findings(node, visible.gpus, stale=case.request.inventory)
    if listed is not None and node.gpus_known and (visible.why_fewer or not visible.gpus):
        code = "device-ordinal-out-of-range" if visible.gpus else "no-visible-gpu"
        shown = (
            f"{visible_setting(listed)} shows {len(visible.gpus)} of the {count(len(node.gpus), 'GPU')} of {node.host}"
        )
        lines = [shown, visible.why_fewer and f"That is because {visible.why_fewer}."]
        fix = variables_showing(visible.gpus or node.gpus, node) if node.gpus else None
        yield diagnosis(code, "devices", CERTAIN, lines, fix, hosts=hosts)
    wanted = case.request.gpu_memory_bytes or 0
    if short := [gpu for gpu in visible.gpus if free_bytes(gpu, unknown=wanted) < wanted]:
        lines = [f"{node.host} has GPUs with less free than --gpu-memory {size(wanted)}", *map(gpu_state, short[:8])]
        yield diagnosis("gpu-out-of-memory", "memory", CERTAIN, lines, hosts=hosts)
    elif busy := list(filter(is_busy, visible.gpus)):
        lines = [f"other work holds GPUs of {node.host}", *map(gpu_state, busy[:8])]
        yield diagnosis("gpu-busy", "memory", INFERRED, lines, impact=Impact.HARMS, hosts=hosts)
