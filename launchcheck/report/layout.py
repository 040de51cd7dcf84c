"""The table of rank, host, GPU and variables that `launchcheck plan` prints."""

import shlex

from launchcheck.model.enums import Device
from launchcheck.model.report import Report
from launchcheck.report.text import printable

_MOST_ROWS = 64


def render_layout(report: Report) -> str:
    ranks, program = report.evidence.plan.ranks, report.evidence.plan.program
    if not ranks:
        return ""
    common = {name: value for name, value in ranks[0].env.items() if all(rank.env.get(name) == value for rank in ranks)}
    gpus = {
        place.rank: f"cuda:{place.ordinal} = "
        + ("none" if place.index is None else f"GPU {place.index} {place.pci or ''}")
        for place in report.placements
    }
    rows = [("rank", "host", "local", "device", "variables")]
    for rank in ranks[:_MOST_ROWS]:
        own = _assignments({name: value for name, value in rank.env.items() if name not in common})
        rows.append(
            (
                str(rank.rank),
                rank.host,
                str(rank.local_rank),
                gpus.get(rank.rank, "cpu" if report.device == Device.CPU else "?"),
                own,
            )
        )
    widths = [max(len(row[column]) for row in rows) for column in range(5)]
    lines = ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows]
    if len(ranks) > _MOST_ROWS:
        lines.append(f"… and {len(ranks) - _MOST_ROWS} more ranks, which --json lists")
    if report.evidence.plan.layout_guessed:
        lines.append("Slurm may spread the tasks over the hosts another way.")
    if common:
        lines.append(f"every rank: {_assignments(common)}")
    if program and program.interpreter:
        lines.append(f"interpreter: {shlex.join(program.interpreter)}")
    return printable("\n".join(lines))


def _assignments(env: dict[str, str]) -> str:
    return " ".join(f"{name}={shlex.quote(value)}" for name, value in env.items())
