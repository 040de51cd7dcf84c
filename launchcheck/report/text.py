"""The report for a terminal or a log."""

import re
from collections.abc import Iterator, Sequence

from launchcheck.model.enums import CheckStatus, Device, Level, Severity, Verdict
from launchcheck.model.report import Finding, Report
from launchcheck.model.stages import Stage
from launchcheck.model.words import count, listed
from launchcheck.report.hosts import list_lines
from launchcheck.report.matrix import matrix

_STYLES = {
    Severity.ERROR: "1;31",
    Severity.WARNING: "1;33",
    Severity.NOTE: "1;36",
    "pass": "32",
    "dim": "2",
    "bold": "1",
}
_VERDICTS = {
    Verdict.PASS: "Check passed",
    Verdict.WARN: "Check passed with warnings",
    Verdict.FAIL: "Check failed",
    Verdict.INCONCLUSIVE: "Check inconclusive",
}
_WITHOUT_A_LAUNCH = dict.fromkeys((Verdict.PASS, Verdict.WARN), "No failure found.\n")
_MOST_FINDINGS = 12
_DETAIL_INDENT = " " * 19  # past a check's status and name


def printable(text: str) -> str:
    """Host names, paths and quoted output must not drive the terminal."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", text)
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], text)


class Painter:
    def __init__(self, colour: bool) -> None:
        self._colour = colour

    def __call__(self, style: str, text: str) -> str:
        return f"\x1b[{_STYLES[style]}m{printable(text)}\x1b[0m" if self._colour and style else printable(text)


def render(report: Report, colour: bool = False, ending: str | None = None, body: str = "") -> str:
    """`ending` replaces the last line's verdict, and `body` the list of checks."""
    paint = Painter(colour)
    if not report.evidence.plan.argv:
        return render_findings(report.findings, colour) + _WITHOUT_A_LAUNCH.get(report.verdict, "")
    lines = [paint("bold", "launchcheck") + "  " + paint("", " · ".join(heading(report)))]
    if body:
        lines += ["", body]
    elif report.verdict != Verdict.FAIL or (report.hosts and report.hosts.good):
        lines += _checks(report, paint)
    if report.pairs and (report.hosts or report.evidence.request.level == Level.FULL):
        lines += ["", *(paint("", line) for line in matrix(report.evidence.plan.hosts, report.pairs))]
    for finding in report.findings[:_MOST_FINDINGS]:
        lines += ["", *_finding(finding, paint)]
    if len(report.findings) > _MOST_FINDINGS:
        lines += ["", f"{len(report.findings) - _MOST_FINDINGS} more findings are in the JSON report."]
    if report.hosts:
        lines += ["", *(paint("", line) for line in list_lines(report.hosts))]
    elif report.findings or body:
        lines.append("")
    return "\n".join([*lines, paint("bold", ending or summary(report) + ".")]) + "\n"


def render_findings(findings: Sequence[Finding], colour: bool) -> str:
    return "".join(line + "\n" for finding in findings for line in _finding(finding, Painter(colour)))


def summary(report: Report, words: str | None = None) -> str:
    place = f", {_on_cpu(report)}" if _is_on_cpu(report) else ""
    left_out = _left_out(report)
    rest = f", but for {listed(left_out)}" if left_out else ""
    return f"{words or _VERDICTS[report.verdict]}{rest} ({report.evidence.seconds:.1f} s{place})"


def _left_out(report: Report) -> list[str]:
    """What bears on the job and was not checked."""
    if report.verdict not in (Verdict.PASS, Verdict.WARN):
        return []
    plan = report.evidence.plan
    skipped = {check.name for check in report.checks if check.status == CheckStatus.SKIPPED}
    parts = {
        "the program's arguments": plan.program and plan.program.arguments_unread and "program" in skipped,
        "what was assumed": plan.assumptions,
        "its ranks": plan.script_because,
        "its workers": "workers" in skipped,
        "the container": plan.container and not plan.is_inside_a_container,
        "the image's entry point": plan.container_run and plan.container_run.entry_point,
        "its Ray cluster": "cluster" in skipped,
        "its runtime environment": plan.ray and plan.ray.left_out,
        "the model": "model" in skipped,
        "the script's other launches": plan.other_launches,
    }
    return [name for name, is_left_out in parts.items() if is_left_out]


def _is_on_cpu(report: Report) -> bool:
    """Of a Ray cluster that was not looked at, nothing is known."""
    plan = report.evidence.plan
    return report.device == Device.CPU and bool(plan.launcher) and bool(plan.ranks or not plan.ray)


def _on_cpu(report: Report) -> str:
    trial = report.evidence.job_trial
    if trial is None or Stage.ALLREDUCE in trial.stages or report.evidence.plan.controller == "gloo":
        return "on CPU with Gloo"
    if Stage.JAX in trial.stages:
        return "on CPU with JAX"
    return "on CPU" + (" with MPI" if trial.collective_stages else "")


def heading(report: Report) -> Iterator[str]:
    evidence, plan, torch = report.evidence, report.evidence.plan, report.evidence.torch
    yield "cluster" if plan.cluster_hosts else plan.launcher or "unknown launcher"
    if plan.ranks:
        yield f"{count(len(plan.ranks), 'rank')} on {count(len(plan.hosts), 'host')}"
    if plan.container_run and plan.container_run.is_entered:
        yield f"in a container ({plan.container_run.name})"
    if torch:
        yield f"torch {torch.version}"
    if _is_on_cpu(report):
        yield _on_cpu(report)
    elif torch:
        yield from (f"{name} {version}" for name, version in (("CUDA", torch.cuda), ("NCCL", torch.nccl)) if version)
    if evidence.engine:
        yield f"engine {evidence.engine}"


def _checks(report: Report, paint: Painter) -> Iterator[str]:
    skipped: dict[str, list[str]] = {}
    for check in report.checks:
        if check.status == CheckStatus.PASS and check.name not in ("command", "program"):
            text = f"{check.name:<10} {check.detail}".replace("\n", "\n" + _DETAIL_INDENT)
            yield f"  {paint('pass', 'pass')}  {paint('', text)}"
        elif check.status == CheckStatus.SKIPPED:
            skipped.setdefault(check.detail, []).append(check.name)
    for reason, names in skipped.items():
        yield paint("dim", f"  skip  {listed(names, 20)}: {reason}")


def _finding(finding: Finding, paint: Painter) -> Iterator[str]:
    headline, *details = finding.message.split("\n")
    yield paint(finding.severity, f"{finding.severity}[{finding.code}]") + paint("bold", f": {headline}")
    yield from ("  " + paint("", line) for line in details)
    for number, fix in enumerate(finding.fix.split("\n")):
        yield f"  {paint('pass', ' or:' if number else 'fix:')} {paint('', fix)}"
