"""The table of rank, host, GPU and variables that `launchcheck plan` prints."""

import shlex
from collections.abc import Iterator, Sequence

from launchcheck.model.enums import Device
from launchcheck.model.report import Placement, Report
from launchcheck.report.text import printable

_MOST_ROWS = 64


def render_layout(report: Report) -> str:
    plan, ranks = report.evidence.plan, report.evidence.plan.ranks
    if not ranks:
        return ""
    common = {name: value for name, value in ranks[0].env.items() if all(rank.env.get(name) == value for rank in ranks)}
    lines = _aligned([("rank", "host", "local", "device", "variables"), *_rows(report, common)])
    if len(ranks) > _MOST_ROWS:
        lines.append(f"… and {len(ranks) - _MOST_ROWS} more ranks, which --json lists")
    if plan.layout_guessed:
        who = "MPI or the scheduler" if plan.traits.implies_mpi else "Slurm"
        lines.append(f"{who} may spread the tasks over the hosts another way.")
    if common:
        lines.append(f"every rank: {_assignments(common)}")
    if plan.program and plan.program.interpreter:
        lines.append(f"interpreter: {shlex.join(plan.program.interpreter)}")
    return printable("\n".join(lines))


def _rows(report: Report, common: dict[str, str]) -> Iterator[tuple[str, ...]]:
    placed = {place.rank: place for place in report.placements}
    for rank in report.evidence.plan.ranks[:_MOST_ROWS]:
        own = {name: value for name, value in rank.env.items() if name not in common}
        yield str(rank.rank), rank.host, str(rank.local_rank), _device(report, placed.get(rank.rank)), _assignments(own)


def _device(report: Report, place: Placement | None) -> str:
    if place is None:
        return "cpu" if report.device == Device.CPU else "?"
    gpu = "none" if place.index is None else f"GPU {place.index} {place.pci or ''}"
    return f"cuda:{place.ordinal} = {gpu}"


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _assignments(env: dict[str, str]) -> str:
    return " ".join(f"{name}={shlex.quote(value)}" for name, value in env.items())
