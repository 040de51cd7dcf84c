"""Whether the job's packages are there."""

from collections.abc import Iterator

from launchcheck.model.report import Check, Finding
from launchcheck.model.trial import Trial
from launchcheck.rules.case import Case
from launchcheck.rules.findings import finding
from launchcheck.rules.stages import stage_check


def checks(case: Case) -> Iterator[Check]:
    inspected = next((trial for trial in case.evidence.trials if trial.passed("import")), None)
    if inspected and case.trial is None:
        yield Check("imports", "pass", _loaded(inspected))
    else:
        yield stage_check(case, "import", _loaded)


def _loaded(trial: Trial) -> str:
    torch = trial.ranks[0].torch
    return f"torch {torch.version if torch else ''} loads"


def findings(case: Case) -> Iterator[Finding]:
    program = case.plan.program
    if program is None or program.kind != "module" or program.source_read:
        return
    names = (program.name.partition(".")[0], program.name)
    for package in case.packages:
        if package.name in names and not package.found:
            certain = package.name == names[0] and not (case.request.inventory or case.plan.left_out)
            lines = [f"the job's Python finds no module named {package.name}"]
            yield finding("program-not-found", "command", lines, "correct the name, or install it", certain=certain)
