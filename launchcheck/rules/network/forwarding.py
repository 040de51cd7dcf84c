"""Variables that are set here, and that the launcher does not take to the other hosts."""

import re
from collections.abc import Iterator, Sequence

from launchcheck.analysis.case import Case
from launchcheck.model.enums import Device
from launchcheck.model.plan import VISIBLE, Plan, Rank
from launchcheck.model.words import host_ranges, listed
from launchcheck.rules.diagnosis import CERTAIN, Diagnosis, Impact, diagnosis

_NEEDED_ON_EVERY_HOST = re.compile(
    r"NCCL_(?!VERSION|HOME|ROOT|LIB|INC|DIR)\w+|(GLOO|TORCH_NCCL|PYTORCH_CUDA|MASTER)_\w+|CUDA_(VISIBLE_DEVICES|DEVICE_ORDER)"
    r"|PYTHONPATH|LD_LIBRARY_PATH"
)


def findings(case: Case) -> Iterator[Diagnosis]:
    plan, remote = case.plan, case.plan.remote
    if remote is None or case.request.inventory:
        return
    names = [name for name in plan.env if _matters(case, name) and not remote.passes(name)]
    lacking = {node.host: own for node, ranks in case.hosts if (own := _lacked_by(plan, ranks[0], names))}
    if not lacking:
        return
    left = [name for name in names if any(name in own for own in lacking.values())]
    lines = [
        f"{plan.launcher} does not take {listed(left)} to {host_ranges(lacking)}",
        *(f"Here {name}={plan.env[name][:200]}" for name in left[:4]),
    ]
    fix = "; ".join(map(remote.forward_option.format, left)).replace("; add ", " ")
    yield diagnosis("variable-not-forwarded", "hosts", CERTAIN, lines, fix, impact=Impact.HARMS, hosts=lacking)


def _matters(case: Case, name: str) -> bool:
    return bool(_NEEDED_ON_EVERY_HOST.fullmatch(name)) and (name != VISIBLE or case.device == Device.CUDA)


def _lacked_by(plan: Plan, rank: Rank, names: Sequence[str]) -> list[str]:
    return [name for name in names if plan.variable(rank, name) != plan.env[name] and name not in rank.env]
