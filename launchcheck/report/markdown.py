"""The report for a bug tracker."""

import re
import shlex

from launchcheck.model.report import Report
from launchcheck.report.hosts import list_lines
from launchcheck.report.matrix import matrix
from launchcheck.report.tables import tables
from launchcheck.report.text import heading, printable, render_findings, summary


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _block(text: str) -> str:
    fence = _ticks(text, 3)
    return f"{fence}text\n{printable(text).rstrip()}\n{fence}"


def _inline(text: str) -> str:
    """What is not plainly harmless goes in a code span, where no link, mention or tag is made of it."""
    text = " ".join(printable(text).split())
    if re.fullmatch(r"([^\W_]|[ ,;:()×→·'%=-]|\.(?![^\W\d]))*", text):
        return text
    ticks = _ticks(text, 1)
    return f"{ticks} {text} {ticks}".replace("|", "\\|")


def as_markdown(report: Report) -> str:
    plan = report.evidence.plan
    parts = [f"## launchcheck: {summary(report) if plan.argv else report.verdict}"]
    parts += [_block(shlex.join(plan.argv)), _inline(" · ".join(heading(report)))] if plan.argv else []
    parts += [_block(render_findings([finding], colour=False)) for finding in report.findings]
    parts += [_block("\n".join(list_lines(report.hosts)))] if report.hosts else []
    for title, headings, rows in tables(report):
        lines = [headings, ["---"] * len(headings), *([_inline(cell) for cell in row] for row in rows)]
        parts += [f"### {title}", "\n".join(f"| {' | '.join(line)} |" for line in lines)]
    parts += ["### Pairs of hosts", _block("\n".join(matrix(plan.hosts, report.pairs)))] if report.pairs else []
    return "\n\n".join(parts) + "\n"
