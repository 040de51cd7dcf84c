"""Asks the job's own Python about its libraries, where the program's source has left a question."""

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from launchcheck.model.enums import Level
from launchcheck.model.evidence import Evidence
from launchcheck.model.plan import UNKNOWN, Plan
from launchcheck.model.program import SURROUNDINGS, Program
from launchcheck.model.questions import Answers, Questions
from launchcheck.rules.judge import stopping_codes

if TYPE_CHECKING:
    from launchcheck.model.messages import AskPython

_SHARE, _LONGEST_S = 0.3, 35.0


def ask_about_the_libraries(
    evidence: Evidence, env: Mapping[str, str], deadline: float, ask: "Callable[[AskPython], Answers] | None" = None
) -> Answers | None:
    """None where there is nothing to ask, or no way to. `ask` is for a Python that is not on this host."""
    plan, program = evidence.plan, evidence.plan.program
    if program is None or evidence.request.level == Level.PLAN or not _can_be_asked(plan, program):
        return None
    questions = _questions(plan, program)
    has_a_question = questions.parser or questions.hydra or questions.names or questions.modules
    if not (has_a_question or questions.needs_toolchain) or stopping_codes(evidence):
        return None
    from launchcheck.agent.process.asking import ask_python
    from launchcheck.model.messages import AskPython

    others = {name: value for name, value in env.items() if not SURROUNDINGS.fullmatch(name)}
    first_ranks = (
        {name: value for name, value in plan.ranks[0].env.items() if UNKNOWN not in value} if plan.ranks else {}
    )
    timeout_s = min(_LONGEST_S, (deadline - time.monotonic()) * _SHARE)
    env = {**others, **program.surroundings, **first_ranks}
    return (ask or ask_python)(AskPython(program.interpreter, env, program.cwd, questions, timeout_s))


def _can_be_asked(plan: Plan, program: Program) -> bool:
    """Whether the interpreter and its variables are known. Of the tasks on a host, one asks."""
    is_unknown = plan.script_because or UNKNOWN in program.surroundings.get("PYTHONPATH", "")
    is_elsewhere = plan.ray or (plan.container and not plan.is_inside_a_container)
    is_another_task = plan.task_of and plan.ranks[0].local_rank
    is_missing = any(mistake.code == "program-not-found" for mistake in plan.mistakes)
    has_a_python = os.path.isabs("".join(program.interpreter[:1]))
    return has_a_python and not (is_unknown or is_elsewhere or is_another_task or is_missing)


def _questions(plan: Plan, program: Program) -> Questions:
    """Before the queue no inspection follows, so the modules are looked for here."""
    questions = program.questions or Questions()
    if not (plan.static_because and program.source_read) or plan.left_out or program.changes_import_path:
        return questions
    wanted = [each for each in program.imports if each.certain and not (each.file or each.after or "." in each.module)]
    return replace(questions, modules=tuple(each.module for each in wanted))


def without_questions(plan: Plan) -> Plan:
    return replace(plan, program=replace(plan.program, questions=None, surroundings={})) if plan.program else plan
