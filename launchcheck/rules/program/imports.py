"""Whether the job's packages are there."""

from collections.abc import Iterator

from launchcheck.analysis.case import Case
from launchcheck.model.enums import CheckStatus
from launchcheck.model.program import Program, ProgramKind, UseKind
from launchcheck.model.report import Check
from launchcheck.model.stages import Stage
from launchcheck.model.trial import Trial
from launchcheck.model.words import host_ranges, listed
from launchcheck.rules.diagnosis import (
    CERTAIN,
    INFERRED,
    Diagnosis,
    Impact,
    certain_if,
    diagnosis,
)
from launchcheck.rules.stage_check import stage_check


def checks(case: Case) -> Iterator[Check]:
    inspected = next((trial for trial in case.evidence.trials if trial.passed(Stage.IMPORT)), None)
    if inspected and case.trial is None:
        yield Check("imports", CheckStatus.PASS, _loaded(inspected))
    else:
        yield stage_check(case, Stage.IMPORT, _loaded)


def _loaded(trial: Trial) -> str:
    torch = trial.ranks[0].torch
    return f"torch {torch.version if torch else ''} loads"


def findings(case: Case) -> Iterator[Diagnosis]:
    program = case.plan.program
    if program and program.source_read:
        yield from _missing_modules(case, program)
        yield from _absent_from_own_package(program)
    if program is None or program.kind != ProgramKind.MODULE or program.source_read:
        return
    names = (program.name.partition(".")[0], program.name)
    for package in case.packages:
        if package.name in names and not package.found:
            certain = package.name == names[0] and not (case.request.inventory or case.plan.left_out)
            lines = [f"the job's Python finds no module named {package.name}"]
            yield diagnosis(
                "program-not-found", "command", certain_if(certain), lines, "correct the name, or install it"
            )


def _absent_from_own_package(program: Program) -> Iterator[Diagnosis]:
    """A warning, since an editable install may supply it from elsewhere."""
    for use in program.uses:
        if use.kind == UseKind.ABSENT_MODULE and not program.changes_import_path:
            lines = [f"{use.place} imports {use.value}, and the job's own package has no such file"]
            yield diagnosis("import-failed", "imports", INFERRED, lines, "add or build that file, or correct the name")


def _missing_modules(case: Case, program: Program) -> Iterator[Diagnosis]:
    """A module that the program imports whatever happens, and that its interpreter does not find."""
    hosts: dict[str, list[str]] = {}
    for rank in case.evidence.trials[0].ranks if case.evidence.trials else ():
        for package in rank.packages:
            hosts.setdefault(package.name, []).extend([rank.host] * (not package.found))
    imports = [each for each in program.imports if each.certain and "." not in each.module and hosts.get(each.module)]
    if not imports or (case.trial and {each.module for each in imports} <= {"torch", "horovod", "mpi4py"}):
        return
    first, remote = imports[0], case.plan.remote
    lacking = hosts[first.module]
    doubt = case.plan.left_out
    on_own_path = program.changes_import_path and bool(first.after)
    if on_own_path or first.module == "distutils":
        doubt = "the program may put it on the path itself"
    elif first.after:
        doubt = case.plan.left_out or f"it comes after {first.after}"
    elif case.request.inventory:
        doubt = "it was looked for here, not on the inventory's host"
    elif remote and not remote.passes("PATH") and remote.origin not in lacking:
        doubt = f"{case.plan.launcher} may find another Python there than a login does"
    lines = [
        f"{first.place} imports {first.module}, which the job's Python does not find on {host_ranges(lacking)}",
        f"Nor does it find {listed([each.module for each in imports[1:]])}." if imports[1:] else None,
    ]
    fix = f"install it for {program.interpreter[0] if program.interpreter else 'that Python'}, or activate the job's environment"
    ranks = [rank.rank for rank in case.plan.ranks if rank.host in set(lacking)]
    impact = Impact.NONE if on_own_path else Impact.STOPS
    yield diagnosis(
        "import-failed", "imports", CERTAIN, lines, fix, impact=impact, doubt=doubt, ranks=ranks, hosts=lacking
    )
