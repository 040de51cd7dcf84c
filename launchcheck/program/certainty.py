"""How certain the walk is of the line that it has come to, and what names hold after a branch that may not be taken.

Every value that the walk loses track of must go through `escape`, which assumes at once the worst that could later be
done with it. That is why a later call of an unknown value need not lower the certainty again.
"""

import ast
import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from launchcheck.program.arguments import Parser
from launchcheck.program.harmless import Effect, effect_of, effect_of_method, writes
from launchcheck.program.sources import Source
from launchcheck.program.syntax import asks_for_the_rank
from launchcheck.program.values import (
    ByRank,
    Class,
    Container,
    External,
    Function,
    Known,
    Member,
    Scope,
    methods_of,
    uncertain,
)

_UNBOUND = object()
# What a branch has assigned: for each name, the value before it and then each new one.
Changes = dict[tuple[Scope, str], list[Any]]


class ProgramEnded(Exception):
    """The program is sure to end here."""


class Certainty:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.line = 0
        self.gap: str | None = None  # the first thing that was not followed, and that could have any effect
        self.files_gap: str | None = None  # the first that could have made any file
        self.import_gap: str | None = None  # the first change to where modules are found
        self.source_may_change = False  # something that runs before the program may rewrite it
        self.may_have_ended = False
        self.branched_on_input = False  # an argument or a variable has decided a condition
        self.out_of_order = False  # in a loop or a callback, where the values seen need not be those of every run
        self.speculating = False  # in a method that nothing is seen to call
        self.catches_errors = False  # in a `try` that may go on after one
        self.expects_missing_files = False  # in one that does so for FileNotFoundError
        self.is_on_some_ranks = False  # behind `if rank == 0`
        self.callbacks: list[Function] = []  # functions that may be called at any time, and have yet to be walked
        self.escaped_names: set[str] = set()  # installed functions and methods that were handed on as values
        self.set_on_unknown_objects: set[str] = set()  # names of attributes
        self._branches: list[Changes] = []
        self._callback_from: int | None = None  # how many of the branches lie outside the callback that is walked
        self._expected = 0
        self.skips_asserts = False
        self.iterated: set[ast.AST] = set()  # expressions whose value is looped over at once
        self.asserted: ast.AST | None = None  # the test of the `assert` that is being walked

    def place(self, node: ast.AST | None = None) -> str:
        return self.source.place(getattr(node, "lineno", self.line))

    @property
    def branch(self) -> Changes | None:
        return self._branches[-1] if self._branches else None

    def has_left(self, branch: object) -> bool:
        return branch is not None and all(each is not branch for each in self._branches)

    @property
    def always_runs(self) -> bool:
        """Whether every run comes here, going by the code that was followed."""
        return not (self._branches or self.may_have_ended)

    def record_effect(self, what: Effect, by: str) -> None:
        """Keeps the first cause of each kind of doubt, for the report."""
        if what is not Effect.NOTHING and self.files_gap is None:
            self.files_gap = f"{by} ({self.place()}), which may make files"
        if what is Effect.ANYTHING and self.gap is None:
            self.gap = f"{by} ({self.place()}), which was not followed"

    def doubt_imports(self, by: str) -> None:
        """From here on, an import may find a module that is missing now."""
        if self.import_gap is None:
            self.import_gap = f"{by} ({self.place()})"

    def end(self, may_succeed: bool) -> None:
        """The program exits. An exit with an error in a branch is ignored, as the job fails in that case too."""
        if not self._branches:
            raise ProgramEnded
        self.may_have_ended |= may_succeed

    def new_scope(self, names: dict[str, Any], parent: Scope | None = None) -> Scope:
        return Scope(names, parent, self.branch)

    def bind(self, scope: Scope, name: str, value: Any) -> None:
        if self._branches and scope.branch is not self._branches[-1]:
            self._branches[-1].setdefault((scope, name), [scope.names.get(name, _UNBOUND)]).append(value)
        # A callback that has been walked with the old value may call or change the new one.
        if scope.escaped or name in scope.volatile or name in scope.read_later:
            self.escape(value)
        scope.names[name] = value

    def look_up(self, scope: Scope, name: str) -> Any:
        if self._callback_from is not None:
            is_its_own = any(scope.branch is each for each in self._branches[self._callback_from :])
            if not is_its_own:
                scope.read_later.add(name)
        value = scope.get(name)
        is_code = isinstance(value, Function | Class)
        return None if is_code and scope.escaped and name in self.set_on_unknown_objects else value

    @contextlib.contextmanager
    def catching(self, missing_files: bool) -> Iterator[None]:
        before = self.catches_errors, self.expects_missing_files
        self.catches_errors = True
        self.expects_missing_files |= missing_files
        try:
            with self.maybe():
                yield
        finally:
            self.catches_errors, self.expects_missing_files = before

    @contextlib.contextmanager
    def behind(self, test: ast.expr) -> Iterator[None]:
        """Around the branches of a condition that is not decided."""
        before = self.is_on_some_ranks
        self.is_on_some_ranks |= asks_for_the_rank(test)
        try:
            yield
        finally:
            self.is_on_some_ranks = before

    @contextlib.contextmanager
    def alternative(self) -> Iterator[Changes]:
        """One of several branches. What it assigns is undone, until `join` merges them."""
        changes: Changes = {}
        self._branches.append(changes)
        try:
            yield changes
        finally:
            self._branches.pop()
            for (scope, name), (before, *_) in changes.items():
                scope.names[name] = before
                if before is _UNBOUND:
                    del scope.names[name]

    def join(self, alternatives: Sequence[Changes]) -> None:
        for key in dict.fromkeys(key for alternative in alternatives for key in alternative):
            scope, name = key
            options = [value for alternative in alternatives for value in alternative.get(key, ())[1:]]
            skipped = any(key not in alternative for alternative in alternatives)
            if skipped and name in scope.names:
                options.append(scope.names[name])
            value = self.one_of(options)
            if skipped and name not in scope.names:
                hides_another = scope.would_hide(name) and not isinstance(value, Known | ByRank)
                value = self.unknown_from(value) if hides_another else uncertain(value)
            self.bind(scope, name, value)

    @contextlib.contextmanager
    def maybe(self) -> Iterator[Changes]:
        """Code that may not run, or may stop halfway."""
        with self.alternative() as changes:
            yield changes
        self.join([changes, {}])

    @contextlib.contextmanager
    def any_number_of_times(self) -> Iterator[Changes]:
        before, self.out_of_order = self.out_of_order, True
        with self.maybe() as changes:
            yield changes
        self.out_of_order = before
        for scope, name in changes:  # what one round has left as it was, the next may change
            if isinstance(scope.names.get(name), Known | ByRank | Function | Class):
                self.bind(scope, name, self.unknown_from(scope.names[name]))

    @contextlib.contextmanager
    def at_any_time(self) -> Iterator[None]:
        """A callback or a generator. It is walked once, now, for all the times that it may run."""
        before, self._callback_from = self._callback_from, len(self._branches)
        with self.any_number_of_times() as changes:
            yield
        self._callback_from = before
        for scope, name in changes:
            scope.volatile.add(name)

    @contextlib.contextmanager
    def expected(self) -> Iterator[None]:
        """Around a branch that is uncertain only because code that was not followed leads into it."""
        self._expected += 1
        try:
            yield
        finally:
            self._expected -= 1

    @property
    def is_expected(self) -> bool:
        """Whether no condition or `try` of the program's own stands between its start and here."""
        return len(self._branches) <= self._expected and not self.may_have_ended

    def one_of(self, options: Sequence[Any]) -> Any:
        """The value that stands for all of these."""
        kinds = {type(each.value) for each in options if isinstance(each, Known)}  # 1 equals 1.0, but prints otherwise
        if len(kinds) <= 1 and all(each == options[0] for each in options):
            return options[0]
        self.escape(*options)
        if all(isinstance(each, Known) for each in options):
            on_gpu = [each for each in options if str(each.value).startswith("cuda")]
            if len({each.value for each in options}) == 1 or len({each.value for each in on_gpu}) == 1:
                return uncertain((on_gpu or options)[0])  # of a GPU and the CPU, the GPU is worth a warning
        return None

    def escape(self, *values: Any) -> None:
        """Code that is not followed has these. It may change the objects, and call the functions."""
        waiting = list(values)
        while waiting:
            waiting += self._escape_one(waiting.pop())

    def _escape_one(self, value: Any) -> Sequence[Any]:
        """Returns the values that can be reached through this one."""
        match value:
            case Function():
                self.callbacks.append(value)
            case External():
                self.escaped_names.add(value.name)
                self.record_effect(effect_of(value.name), value.name)
            case Member():
                return self._escape_member(value)
            case Parser():
                value.is_complete = False
            case Container(escaped=False, items=list(items)):
                if value.kind is tuple:  # immutable, so its constants stay known
                    value.items = [each if isinstance(each, Known) else None for each in items]
                else:
                    value.escaped = True
                return [*value.keys, *items]
            case Scope(escaped=False):
                value.escaped = True
                if value.of_class:
                    self.callbacks += methods_of(value.of_class, value)
                return list(value.names.values())
            case Class():
                return _escape_class(value)
        return ()

    def _escape_member(self, member: Member) -> Sequence[Any]:
        self.escaped_names.add(member.name)
        if isinstance(member.owner, Parser | Container | Scope):
            return [member.owner]
        effect = effect_of_method(None, member.name)
        if writes(member.name) or effect is Effect.ANYTHING:
            self.record_effect(effect, member.name)
        return ()

    def unknown_from(self, *values: Any) -> Any:
        """The unknown result of an operation on these values, which escape into it."""
        self.escape(*values)
        return None

    def escape_contents(self, value: Any) -> None:
        """A container's items escape, and the container does not. Any other value escapes whole."""
        if isinstance(value, Container):
            self.escape(*value.keys, *(value.items or ()))
        else:
            self.escape(value)

    def patch(self, value: Any) -> None:
        """Attributes are set whose names are not known."""
        self.escape(value)
        if isinstance(value, Scope) and not value.is_module:
            value.is_patched = True
        elif isinstance(value, Scope | Class | Function):
            self.record_effect(Effect.ANYTHING, "the change of a module, class or function")

    def change(self, value: Any) -> None:
        """The value is changed in place, in a way that is not followed."""
        self.escape(value)
        if isinstance(value, Container):
            value.items = None


def _escape_class(kind: Class) -> Sequence[Any]:
    """Whoever has a class can make an instance of it, and reach its bases and attributes."""
    if kind.members.escaped:
        return ()
    kind.members.escaped = True
    attributes = [each for each in kind.members.names.values() if not isinstance(each, Function)]
    return [Scope(of_class=kind), *map(External, kind.external_bases), *attributes]
