"""Whether the program's source could be read, and how to cite a value that was followed in it."""

from collections.abc import Iterator

from launchcheck.analysis.case import Case
from launchcheck.model.enums import CheckStatus
from launchcheck.model.program import Use, UseKind
from launchcheck.model.report import Check
from launchcheck.model.words import count
from launchcheck.rules.diagnosis import OBSERVED, Diagnosis, diagnosis, incomplete


def checks(case: Case) -> Iterator[Check]:
    program, answers = case.plan.program, case.evidence.answers
    if program and program.unread_because:
        yield Check("program", CheckStatus.SKIPPED, f"it was not read: {program.unread_because}", unfinished=True)
    elif answers and answers.parser:
        yield Check("program", CheckStatus.PASS, f"read, not run; {answers.parser.library} takes its arguments")
    elif program and program.arguments_unread:
        more = f", and {answers.why_not_parsed}" if answers and answers.why_not_parsed else ""
        yield Check("program", CheckStatus.SKIPPED, f"its arguments were not read: {program.arguments_unread}{more}")
    elif program and program.source_read:
        devices, paths = sum(use.kind == UseKind.DEVICE for use in program.uses), len(program.paths)
        yield Check(
            "program",
            CheckStatus.PASS,
            f"read, not run: {count(devices, 'GPU number')} and {count(paths, 'path')} followed",
        )


def findings(case: Case) -> Iterator[Diagnosis]:
    program, trials = case.plan.program, case.evidence.trials
    if program is None:
        return
    if program.unread_because:
        yield incomplete("program", [f"the program was not read: {program.unread_because}"], "raise --timeout")
    if trials and (rank := next((each for each in trials[0].ranks if each.syntax_error), None)):
        lines = [f"Python {rank.python} cannot parse {rank.syntax_error}"]
        yield diagnosis("syntax-error", "program", OBSERVED, lines, doubt=case.plan.left_out)


def doubt_of(use: Use) -> str:
    """Why a use is not certain."""
    if use.after:
        return f"it comes after {use.after}"
    return "that line may not be reached with this value"


def source_of(use: Use) -> str | None:
    if not use.origin:
        return None
    return f"The value is {use.origin}." if use.origin.startswith("the ") else f"The value comes from {use.origin}."
