"""The walk through a program, from its first line and into the modules that it imports. Nothing of it is executed."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from launchcheck.program.certainty import ProgramEnded
from launchcheck.program.import_path import ImportPath
from launchcheck.program.imports import Imports
from launchcheck.program.sources import Source, Sources
from launchcheck.program.values import Class, Function, Known, Scope

_MOST_STEPS = 40_000  # after these no function is entered, so that the time grows with the source and no faster
_MOST_STEPS_AFTER_A_GAP = 10_000


class Walk(Imports):
    def __init__(self, main: Source, sources: Sources, path: ImportPath) -> None:
        super().__init__(main, sources, path)
        self.uses = []
        self.main = main
        self.realpath = sources.disk.realpath
        self._steps = 0

    def spend(self, steps: int) -> bool:
        self._steps += steps
        self.sources.check_deadline()
        return self._steps < (_MOST_STEPS_AFTER_A_GAP if self.gap else _MOST_STEPS)

    @property
    def is_large_and_uncertain(self) -> bool:
        return bool(self.gap) and self._steps > _MOST_STEPS_AFTER_A_GAP // 4

    def make_uncertain(self, since: int) -> None:
        self.uses[since:] = [replace(use, certain=False) for use in self.uses[since:]]
        self.imports = {name: replace(each, after=each.after or self.place()) for name, each in self.imports.items()}

    def defines(self, name: str) -> bool:
        """Whether a file that has been read so far has a function of this name."""
        return name in self.sources.function_names

    def run(self, packages: Sequence[str]) -> None:
        """`packages` are those that `python -m` imports first."""
        # Before Python 3.9 the main file's path stays as it was typed.
        scope = Scope({"__name__": Known("__main__"), "__file__": Known(self.main.path, not self.path.is_before_3_9)})
        with contextlib.suppress(ProgramEnded):
            self._load(packages, self.path.in_front)
            self._block(self.main.tree.body, scope)
        self.run_callbacks()
        if self.gap:  # what was not followed may call anything, as python-fire does
            self.speculating = True
            own = [each for each in scope.names.values() if isinstance(each, Function) and each.source is self.main]
            self.escape(*(each for each in own if each.node not in self.entered))
            self.escape(*(each for each in scope.names.values() if isinstance(each, Class)))
            self.run_callbacks()
