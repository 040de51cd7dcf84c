"""The job's environment is not the one that its program was written for."""

import os
import shlex
from collections.abc import Iterator

from launchcheck.analysis.case import Case
from launchcheck.model.plan import Plan
from launchcheck.model.program import OtherPython
from launchcheck.model.questions import AbsentName
from launchcheck.model.words import listed
from launchcheck.rules.diagnosis import INFERRED, OBSERVED, Diagnosis, diagnosis


def findings(case: Case) -> Iterator[Diagnosis]:
    program, answers = case.plan.program, case.evidence.answers
    if program is None:
        return
    for absent in answers.absent_names[:3] if answers else ():
        yield _absent_name(case, absent)
    if case.evidence.trials:  # the inspection has looked for the modules
        return
    if other := program.other_python:
        lines = [
            f"the launcher's Python seems to lack {listed(other.modules)}",
            about_the_other_python(case.plan, other),
        ]
        yield diagnosis("import-failed", "imports", INFERRED, lines, with_the_other_python(case.plan, other))
    elif answers and answers.absent_modules:
        lines = [f"the job's Python does not find {listed(answers.absent_modules)}"]
        fix = f"install it for {program.interpreter[0]}, or activate the job's environment"
        yield diagnosis(
            "import-failed", "imports", OBSERVED, lines, fix, doubt="it was looked for here, not on the job's hosts"
        )


def _absent_name(case: Case, absent: AbsentName) -> Diagnosis:
    imported, plan = absent.imported, case.plan
    package = imported.module.partition(".")[0]
    lines = [
        f"{imported.place} imports {imported.name} from {imported.module}, which {package} {absent.version} does not have"
    ]
    fixes = [f"write {absent.nearest} for {imported.name}"] * bool(absent.nearest)
    is_elsewhere = case.request.inventory or plan.static_because or case.evidence.nodes[0].host not in plan.hosts
    doubt = (
        imported.doubt or plan.left_out or ("it was looked for here, not on the job's hosts" if is_elsewhere else None)
    )
    fixes.append(f"install the release of {package} that the program was written for")
    return diagnosis("import-failed", "imports", OBSERVED, lines, fixes, doubt=doubt)


def about_the_other_python(plan: Plan, other: OtherPython) -> str:
    own = plan.program.interpreter[0] if plan.program else ""
    return f"{plan.launcher} runs the program with {own}. The `python` on PATH is {other.path}, which has {listed(other.modules)}."


def with_the_other_python(plan: Plan, other: OtherPython) -> str:
    at = next((at for at, word in enumerate(plan.argv) if os.path.basename(word) == plan.launcher), None)
    if at is None:
        return f"write {other.launcher_words} for {plan.launcher}"
    rest = plan.argv[at + (2 if plan.argv[at + 1 : at + 2] == ("launch",) else 1) :]
    return shlex.join([*plan.argv[:at], *other.launcher_words.split(), *rest])
