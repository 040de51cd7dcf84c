"""How certain the walk is of the line that it has come to, and what names hold after a branch that may not be taken.

One rule keeps it sound: a value is never dropped in silence. What the walk loses track of goes through `forget`, which
accounts at once for all that could later be done with it. So a call of an unknown value needs no further doubt.
"""

import ast
import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from launchcheck.program.arguments import Parser
from launchcheck.program.harmless import Touches, touched_by, touched_by_method, writes
from launchcheck.program.sources import Source
from launchcheck.program.values import Box, ByRank, Known, Member, Outside, Own, OwnClass, Scope, doubted

_UNBOUND = object()
# What a branch has assigned: for each name, the value before it and then each new one.
Changes = dict[tuple[Scope, str], list[Any]]


class Ended(Exception):
    """The program is sure to end here."""


class Certainty:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.line = 0
        self.gap: str | None = None  # the first thing that was not followed, and that could touch anything
        self.files_gap: str | None = None  # the first that could have made any file
        self.import_gap: str | None = None  # the first change to where modules are found
        self.is_stale = False  # something that runs before the program may rewrite it
        self.may_have_ended = False
        self.branched_on_input = False  # an argument or a variable has decided a condition
        self.out_of_order = False  # in a loop or a callback, where the values seen need not be those of every run
        self.callbacks: list[Own] = []  # functions that may be called at any time, and have yet to be walked
        self.escaped_names: set[str] = set()  # installed functions and methods that were handed on as values
        self._branches: list[Changes] = []
        self._expected = 0
        self.skips_asserts = False
        self.iterated: set[ast.AST] = set()  # expressions whose value is looped over at once
        self.asserted: ast.AST | None = None  # the test of the `assert` that is being walked

    def place(self, node: ast.AST | None = None) -> str:
        return self.source.place(getattr(node, "lineno", self.line))

    @property
    def branch(self) -> Changes | None:
        return self._branches[-1] if self._branches else None

    @property
    def on_main_way(self) -> bool:
        """Whether every run comes here, going by the code that was followed."""
        return not (self._branches or self.may_have_ended)

    def touch(self, what: Touches, by: str) -> None:
        if what is not Touches.NOTHING and self.files_gap is None:
            self.files_gap = f"{by} ({self.place()}), which may make files"
        if what is Touches.ANYTHING and self.gap is None:
            self.gap = f"{by} ({self.place()}), which was not followed"

    def end(self, may_succeed: bool) -> None:
        """The program exits. A failure on some other way does not matter, as the job has then not run either."""
        if not self._branches:
            raise Ended
        self.may_have_ended |= may_succeed

    def new_scope(self, names: dict[str, Any], parent: Scope | None = None) -> Scope:
        return Scope(names, parent, self.branch)

    def bind(self, scope: Scope, name: str, value: Any) -> None:
        if self._branches and scope.branch is not self._branches[-1]:
            self._branches[-1].setdefault((scope, name), [scope.names.get(name, _UNBOUND)]).append(value)
        # A callback that has been walked with the old function may call the new one.
        if scope.exposed or name in scope.volatile or isinstance(scope.names.get(name), Own | OwnClass):
            self.forget(value)
        scope.names[name] = value

    @contextlib.contextmanager
    def way(self) -> Iterator[Changes]:
        """One of several ways. What it assigns is undone, until `join` merges the ways."""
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

    def join(self, ways: Sequence[Changes]) -> None:
        for key in dict.fromkeys(key for way in ways for key in way):
            scope, name = key
            options = [value for way in ways for value in way.get(key, ())[1:]]
            skipped = any(key not in way for way in ways)
            if skipped and name in scope.names:
                options.append(scope.names[name])
            value = self.one_of(options)
            self.bind(scope, name, doubted(value) if skipped and name not in scope.names else value)

    @contextlib.contextmanager
    def maybe(self) -> Iterator[Changes]:
        """Code that may not run, or may stop halfway."""
        with self.way() as changes:
            yield changes
        self.join([changes, {}])

    @contextlib.contextmanager
    def any_number_of_times(self) -> Iterator[Changes]:
        before, self.out_of_order = self.out_of_order, True
        with self.maybe() as changes:
            yield changes
        self.out_of_order = before
        for scope, name in changes:  # what one round has left as it was, the next may change
            if isinstance(scope.names.get(name), Known | ByRank):
                self.bind(scope, name, None)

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
        if all(each == options[0] for each in options):
            return options[0]
        self.forget(*options)
        if all(isinstance(each, Known) for each in options):
            on_gpu = [each for each in options if str(each.value).startswith("cuda")]
            if len({each.value for each in options}) == 1 or len({each.value for each in on_gpu}) == 1:
                return doubted((on_gpu or options)[0])  # of a GPU and the CPU, the GPU is worth a warning
        return None

    def forget(self, *values: Any) -> None:
        """Code that is not followed has these. It may change the objects, and call the functions."""
        waiting = list(values)
        while waiting:
            value = waiting.pop()
            if isinstance(value, Outside | Member):
                self.escaped_names.add(value.name)
            match value:
                case Own():
                    self.callbacks.append(value)
                case Outside():
                    self.touch(touched_by(value.name), value.name)
                case Member(owner=Parser() | Box() | Scope()):
                    waiting.append(value.owner)
                case Member() if writes(value.name) or touched_by_method(None, value.name) is Touches.ANYTHING:
                    self.touch(touched_by_method(None, value.name), value.name)
                case Parser():
                    value.whole = False
                case Box(exposed=False, items=list(items)):
                    waiting += [*value.keys, *items]
                    if value.kind is tuple:  # its constants stay as they are
                        value.items = [each if isinstance(each, Known) else None for each in items]
                    else:
                        value.exposed = True
                case Scope(exposed=False):
                    value.exposed = True
                    waiting += value.names.values()
                    if value.of_class:
                        self.callbacks += methods_of(value.of_class, value)
                case OwnClass() if not value.members.exposed:
                    value.members.exposed = True
                    waiting += [Scope(of_class=value), *map(Outside, value.outside_bases)]
                    waiting += [each for each in value.members.names.values() if not isinstance(each, Own)]


def methods_of(kind: OwnClass, instance: Scope) -> list[Own]:
    members = [each for ancestor in kind.lineage for each in ancestor.members.names.values()]
    return [bound(each, instance, kind) for each in members if isinstance(each, Own)]


def bound(own: Own, instance: Scope | None, kind: OwnClass) -> Own:
    """A function of a class, as an instance or the class itself hands it out."""
    first = {"staticmethod": None, "classmethod": kind}.get(own.binding, instance)
    return Own(own.node, own.scope, own.source, own.defaults, own.binding, own.defined_in, own.bound_to or first)
