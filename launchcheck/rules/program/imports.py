"""Whether the job's packages are there."""

from collections.abc import Iterator, Sequence

from launchcheck.analysis.case import Case
from launchcheck.model.enums import CheckStatus
from launchcheck.model.program import Import, Program, ProgramKind, UseKind
from launchcheck.model.report import Check
from launchcheck.model.stages import Stage
from launchcheck.model.trial import Trial
from launchcheck.model.words import host_ranges, listed
from launchcheck.rules.diagnosis import CERTAIN, INFERRED, Diagnosis, Impact, certain_if, diagnosis
from launchcheck.rules.program.environment import about_the_other_python, with_the_other_python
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
    if program is None:
        return
    if program.source_read:
        yield from _missing_modules(case, program)
        yield from _absent_from_own_package(program)
    elif case.plan.ray:  # the driver may get its modules with the job
        return
    elif program.kind == ProgramKind.MODULE or (
        program.kind == ProgramKind.PACKAGED and case.surely_imports(program.name)
    ):
        yield from _missing_main_module(case, program)


def _missing_main_module(case: Case, program: Program) -> Iterator[Diagnosis]:
    """The one after `python -m`."""
    top_level = program.name.partition(".")[0]
    for package in case.packages:
        if package.name in (top_level, program.name) and not package.found:
            basis = certain_if(package.name == top_level and not (case.request.inventory or case.plan.left_out))
            lines = [f"the job's Python finds no module named {package.name}"]
            yield diagnosis("program-not-found", "command", basis, lines, "correct the name, or install it")


def _absent_from_own_package(program: Program) -> Iterator[Diagnosis]:
    """A warning, since an editable install may supply it from elsewhere."""
    for use in program.uses:
        if use.kind == UseKind.ABSENT_MODULE and not program.changes_import_path:
            lines = [f"{use.place} imports {use.value}, and the job's own package has no such file"]
            yield diagnosis("import-failed", "imports", INFERRED, lines, "add or build that file, or correct the name")


def _missing_modules(case: Case, program: Program) -> Iterator[Diagnosis]:
    """Modules that the program imports whatever happens, and that its interpreter does not find."""
    lacking = _hosts_lacking(case)
    imports = [each for each in program.imports if each.certain and "." not in each.module and each.module in lacking]
    if not imports:
        return
    if case.trial and {each.module for each in imports} <= {"torch", "horovod", "mpi4py"}:
        return  # the ranks import these themselves, and their failure is reported
    yield _not_found(case, program, imports, lacking[imports[0].module])


def _hosts_lacking(case: Case) -> dict[str, list[str]]:
    """By package, as the first trial found."""
    if not case.evidence.trials:
        return {}
    hosts: dict[str, list[str]] = {}
    for rank in case.evidence.trials[0].ranks:
        for package in rank.packages:
            if not package.found:
                hosts.setdefault(package.name, []).append(rank.host)
    return hosts


def _not_found(case: Case, program: Program, imports: Sequence[Import], hosts: Sequence[str]) -> Diagnosis:
    first, *others = imports
    lines = [f"{first.place} imports {first.module}, which the job's Python does not find on {host_ranges(hosts)}"]
    if others:
        lines.append(f"Nor does it find {listed([each.module for each in others])}.")
    python = program.interpreter[0] if program.interpreter else "that Python"
    lacking, fixes = set(hosts), [f"install it for {python}, or activate the job's environment"]
    if (other := program.other_python) and first.module in other.modules:
        lines.append(about_the_other_python(case.plan, other))
        fixes.insert(0, with_the_other_python(case.plan, other))
    return diagnosis(
        "import-failed",
        "imports",
        CERTAIN,
        lines,
        fixes,
        impact=Impact.NONE if _may_be_on_own_path(program, first) else Impact.STOPS,
        doubt=_doubt(case, program, first, hosts),
        ranks=[rank.rank for rank in case.plan.ranks if rank.host in lacking],
        hosts=hosts,
    )


def _may_be_on_own_path(program: Program, missing: Import) -> bool:
    return program.changes_import_path and bool(missing.after)


def _doubt(case: Case, program: Program, missing: Import, hosts: Sequence[str]) -> str | None:
    remote = case.plan.remote
    if _may_be_on_own_path(program, missing) or missing.module == "distutils":  # setuptools supplies that one
        return "the program may put it on the path itself"
    if missing.after:
        return case.plan.left_out or f"it comes after {missing.after}"
    if case.request.inventory:
        return "it was looked for here, not on the inventory's host"
    if remote and not remote.passes("PATH") and remote.origin not in hosts:
        return f"{case.plan.launcher} may find another Python there than a login does"
    return case.plan.left_out or case.files_doubt
