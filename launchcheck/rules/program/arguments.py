"""Arguments that the program's own parser refuses."""

import re
from collections.abc import Iterator

from launchcheck.analysis.case import Case
from launchcheck.analysis.uses import first_use
from launchcheck.model.program import UseKind
from launchcheck.rules.diagnosis import INFERRED, Diagnosis, certain_if, diagnosis


def findings(case: Case) -> Iterator[Diagnosis]:
    program = case.plan.program
    use = first_use(program, UseKind.REFUSES)
    if program is None or use is None:
        return
    said, basis = f"| error: {use.value}", certain_if(use.certain)
    if program.rank_flags and re.search(r"(unrecognized arguments|ambiguous option): --local[-_]rank=0", use.value):
        headline = f"the launcher passes {' or '.join(program.rank_flags)}, and the parser at {use.place} refuses it"
        yield diagnosis("local-rank-argument", "program", basis, [headline, said])
    elif re.search(r"are required:.*--local[-_]rank", use.value):
        headline = f"the parser at {use.place} requires a local rank that {case.plan.launcher} does not pass that way"
        fix = 'give it default=int(os.environ["LOCAL_RANK"]) in place of required=True'
        yield diagnosis("local-rank-argument", "program", basis, [headline, said], fix)
    else:
        yield diagnosis("bad-argument", "program", INFERRED, [f"the parser at {use.place} refuses the arguments", said])
