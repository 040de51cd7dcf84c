"""Makes the plan of one command, and reads its program. For a job in a container it does so more than once."""

import functools
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from launchcheck.analysis.gpu_expectation import has_only_other_gpus
from launchcheck.analysis.visibility import visible_gpus
from launchcheck.model.node import NodeFacts
from launchcheck.model.plan import UNKNOWN, VISIBLE, Plan
from launchcheck.model.program import ProgramKind
from launchcheck.plan.command import make_plan
from launchcheck.plan.context import Context, Inside
from launchcheck.program.reader import read_program

Answer = tuple[int, str] | None


class Planner:
    def __init__(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        cwd: str,
        node: NodeFacts,
        ask_timeout_s: float | None,
        deadline: float,
    ) -> None:
        """Without `ask_timeout_s`, no launcher is asked for its layout."""
        self.env, self.cwd, self.node = env, cwd, node
        self._argv, self._ask_timeout_s, self._deadline = argv, ask_timeout_s, deadline
        self._answers: dict[tuple[str, ...], Answer] = {}

    def plan(self, inside: Inside | None = None) -> Plan:
        plan = make_plan(self._argv, replace(self._context(), inside=inside))
        if inside:
            program = read_program(plan, inside.env, inside.cwd, self._deadline, inside.files)
        else:
            program = read_program(plan, self.env, self.cwd, self._deadline)
        # What a script may write is a guess from its commands' words, which could hold a secret.
        plan = replace(plan, program=program, written=())
        if plan.ray or (program and (program.ray or program.kind == ProgramKind.MODULE)):
            from launchcheck.plan.ray_jobs import with_ray

            return with_ray(plan, self._context())
        return plan

    def as_far_as_the_container(self) -> Plan:
        return make_plan(self._argv, replace(self._context(), stops_at_containers=True))

    def _context(self) -> Context:
        count_gpus, ask = functools.partial(self.count_gpus, self.node), self._ask if self._ask_timeout_s else None
        return Context(self.env, self.cwd, self.node, count_gpus, ask, deadline=self._deadline)

    def count_gpus(self, node: NodeFacts, variables: Mapping[str, str]) -> int | None:
        if has_only_other_gpus(node):
            return None
        listed = variables.get(VISIBLE)
        if listed and "SLURM_PROCID" in variables and listed != self.env.get(VISIBLE):
            return len(listed.split(","))  # as Slurm would set it, perhaps on another host
        return len(visible_gpus(node, listed).gpus) if node.gpus_known else None

    def _ask(self, words: Sequence[str], launchers_env: Mapping[str, str], folder: str) -> Answer:
        from launchcheck.workflows.steps.ask_launcher import ask_launcher

        # What a script sets to a value that is not known keeps the value that it has now.
        known = {name: self.env.get(name, "") if UNKNOWN in value else value for name, value in launchers_env.items()}
        question = (*words, folder, *map("=".join, known.items()))
        if question not in self._answers:
            folder = folder if os.path.isdir(folder) else self.cwd
            self._answers[question] = ask_launcher(words, known, folder, self._ask_timeout_s or 0)
        return self._answers[question]
