"""Arguments that the program's own parser refuses, and config files that cannot be parsed."""

import re
import shlex
from collections.abc import Iterator, Mapping

from launchcheck.analysis.case import Case
from launchcheck.analysis.uses import first_use, uses_of
from launchcheck.model.enums import Basis
from launchcheck.model.plan import Plan
from launchcheck.model.program import Program, UseKind
from launchcheck.rules.diagnosis import INFERRED, OBSERVED, Diagnosis, certain_if, diagnosis


def findings(case: Case) -> Iterator[Diagnosis]:
    plan, program = case.plan, case.plan.program
    if program is None:
        return
    for each in uses_of(program, UseKind.MALFORMED):
        lines = [f"{each.place}: {each.value}", f"It is given as {each.origin}."]
        yield diagnosis("bad-argument", "program", INFERRED, lines, "correct that line")
    answer = case.evidence.answers.parser if case.evidence.answers else None
    use = first_use(program, UseKind.REFUSES)
    if answer and answer.refusal:
        doubt = answer.doubt or plan.left_out or ("its environment may be another" if case.request.inventory else None)
        found = _local_rank(plan, program, answer.refusal, answer.place, INFERRED if doubt else OBSERVED)
        lines = [f"{answer.library} refuses the arguments of {answer.place}", f"| error: {answer.refusal}"]
        yield found or diagnosis(
            "bad-argument", "program", OBSERVED, lines, _fix(plan, answer.nearest, answer.refusal), doubt=doubt
        )
    elif use and not answer:  # the library's own answer replaces the reading
        found = _local_rank(plan, program, use.value, use.place, certain_if(use.certain))
        lines = [f"the parser at {use.place} refuses the arguments", f"| error: {use.value}"]
        fix = _fix(plan, dict(zip((use.flag or "").split(), (use.nearest or "").split(), strict=False)), use.value)
        yield found or diagnosis("bad-argument", "program", INFERRED, lines, fix)


def _local_rank(plan: Plan, program: Program, refusal: str, place: str, basis: Basis) -> Diagnosis | None:
    said = f"| error: {refusal}"
    if program.rank_flags and re.search(r"(unrecognized arguments|ambiguous option): --local[-_]rank=0", refusal):
        headline = f"the launcher passes {' or '.join(program.rank_flags)}, and the parser at {place} refuses it"
        return diagnosis("local-rank-argument", "program", basis, [headline, said])
    if re.search(r"are required:.*--local[-_]rank", refusal):
        headline = f"the parser at {place} requires a local rank that {plan.launcher} does not pass that way"
        fix = 'give it default=int(os.environ["LOCAL_RANK"]) in place of required=True'
        return diagnosis("local-rank-argument", "program", basis, [headline, said], fix)
    return None


def _fix(plan: Plan, nearest: Mapping[str, str], refusal: str) -> str:
    """The whole command, where the wrong words stand in it."""
    if choice := re.search(r"invalid choice: '([^']+)' \(choose from (.*)\)", refusal):
        import difflib

        close = difflib.get_close_matches(choice[1], re.findall(r"[^', ]+", choice[2]), 1, 0.7)
        nearest = {**nearest, **dict(zip([choice[1]], close, strict=False))}

    def corrected(word: str) -> str:
        return "=".join(nearest.get(part, part) for part in word.split("=", 1))

    words = list(map(corrected, plan.argv))
    if words != list(plan.argv):
        return shlex.join(words)
    return "; ".join(f"write {right} for {wrong}" for wrong, right in nearest.items())
