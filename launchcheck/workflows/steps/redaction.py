"""Keeps tokens, keys and passwords out of reports and their evidence, which are meant to be shared."""

from collections.abc import Mapping, Sequence

from launchcheck.model.report import Finding, Report
from launchcheck.model.secrets import secrets_of
from launchcheck.rules.judge import judge


def report_without_secrets(report: Report, env: Mapping[str, str]) -> Report:
    """The report is worded anew from evidence that holds no secret, so that no rule can cut one short or quote it."""
    secrets = secrets_of(report.evidence, env)
    evidence = secrets.hide(report.evidence)
    if evidence == report.evidence:
        return report
    again = judge(evidence)
    if again.verdict == report.verdict and agree(again.findings, report.findings):
        return again
    return secrets.hide(report)  # something that the rules go by looked like a secret, and the verdict must stand


def agree(some: Sequence[Finding], others: Sequence[Finding]) -> bool:
    """Whether they differ in nothing but their words."""
    return [(each.code, each.severity, each.ranks) for each in some] == [
        (each.code, each.severity, each.ranks) for each in others
    ]
