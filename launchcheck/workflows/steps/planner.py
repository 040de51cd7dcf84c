"""Makes the plan of one command, and reads its program. For a job in a container it does so more than once."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from launchcheck.analysis.gpu_expectation import has_only_other_gpus
from launchcheck.analysis.visibility import visible_gpus
from launchcheck.model.node import NodeFacts
from launchcheck.model.plan import UNKNOWN, VISIBLE, Plan, ScriptRun
from launchcheck.model.program import ProgramKind
from launchcheck.plan.command import make_plan
from launchcheck.plan.context import Context, Inside
from launchcheck.plan.watched_files import FileSystemHangs, WatchedFiles
from launchcheck.plan.within_script import within_the_script
from launchcheck.program.given import with_settings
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
        script: ScriptRun | None,
    ) -> None:
        """Without `ask_timeout_s`, no launcher is asked for its layout. `script` is the one that has come to this command."""
        self.env, self.cwd, self.node = env, cwd, node
        self._argv, self._ask_timeout_s, self._deadline = argv, ask_timeout_s, deadline
        self._script = script
        self._answers: dict[tuple[str, ...], Answer] = {}
        self._files, self._as_read = WatchedFiles(), Plan(())
        self._inside: Inside | None = None

    def plan(self, inside: Inside | None = None) -> Plan:
        self._inside = inside
        return self._watched(self._plan)

    def with_composed(self, values: Mapping[str, str]) -> Plan:
        """The last plan, with the values of the config that Hydra has composed."""
        return self._watched(lambda: self._completed(values))

    def _watched(self, work: Callable[[], Plan]) -> Plan:
        try:
            plan = self._files.run(work)
        except FileSystemHangs as error:
            return Plan(tuple(self._argv), hung_path=error.args[0])
        return within_the_script(plan, self._script) if self._script else plan

    def _plan(self) -> Plan:
        inside = self._inside
        plan = make_plan(self._argv, replace(self._context(), inside=inside))
        env, cwd, files = (inside.env, inside.cwd, inside.files) if inside else (self.env, self.cwd, self._files)
        self._as_read = replace(plan, program=read_program(plan, env, cwd, self._deadline, files))
        return self._completed({})

    def _completed(self, composed: Mapping[str, str]) -> Plan:
        plan = with_settings(self._as_read, self._inside.files if self._inside else self._files, composed)
        # What a script may write is a guess from its commands' words, which could hold a secret.
        plan, program = replace(plan, written=()), plan.program
        if plan.ray or (program and (program.ray or program.kind == ProgramKind.MODULE)):
            from launchcheck.plan.ray_jobs import with_ray

            return with_ray(plan, self._context())
        return plan

    def as_far_as_the_container(self) -> Plan:
        return make_plan(self._argv, replace(self._context(), stops_at_containers=True))

    def _context(self) -> Context:
        count_gpus, ask = functools.partial(self.count_gpus, self.node), self._ask if self._ask_timeout_s else None
        return Context(self.env, self.cwd, self.node, count_gpus, ask, files=self._files, deadline=self._deadline)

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
