"""Follows shell code into other texts: sourced files, `eval`, functions and activations."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from launchcheck.model.plan import UNKNOWN
from launchcheck.plan.context import Context
from launchcheck.plan.hosts import read_launcher_file
from launchcheck.plan.refusals import Refused
from launchcheck.plan.shell import environments
from launchcheck.plan.shell.effects import Effects
from launchcheck.plan.shell.flow import Status
from launchcheck.plan.shell.state import ARGUMENTS, FUNCTION, VALUE
from launchcheck.plan.shell.syntax import Node, first_misread_line, is_a_plain_list, line_of, parse

_BASH_SOURCE = (VALUE, "BASH_SOURCE")


class Function(NamedTuple):
    body: Node
    script: str  # the name of the text that defines it
    line_shift: int
    bash_source: str | None


class Sourcing(Effects):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.looks_at_status = False
        self.is_plain = True
        self._misread: tuple[int, str] | None = None  # the first line of the present text that the parser did not read
        self._misread_before: str | None = None
        self._conda_roots: list[str] = []

    def _text(self, name: str, text: str, path: str | None, line_shift: int = 0) -> Status:
        outer = (self._name, self._line_shift, self._misread, self.state.get(_BASH_SOURCE))
        line = first_misread_line(text)
        self._name, self._line_shift = name, line_shift
        self._misread = (line, f"the shell syntax on line {line + line_shift} of {name}") if line else None
        self.looks_at_status |= bool(re.search(r"\$\{?\?|PIPESTATUS|\bset \+e\b", text))
        self.is_plain = self.is_plain and is_a_plain_list(text)
        self.state.put(_BASH_SOURCE, path or outer[3])
        try:
            with self.within("text"):
                return self.block(parse(text).children)
        finally:
            self._misread_before = self._misread_before or (self._misread[1] if self._misread else None)
            self._name, self._line_shift, self._misread = outer[:3]
            self.state.put(_BASH_SOURCE, outer[3])

    def define(self, name: str, body: Node) -> None:
        if name.startswith("command_not_found_handle"):
            self._left_out = self._left_out or f"{name} may stand in for any command"
        if self.state.exports_all:
            self.export_function(name)
        self.state.put((FUNCTION, name), Function(body, self._name, self._line_shift, self.state.get(_BASH_SOURCE)))

    def _call(self, node: Node, function: Function, words: Sequence[str]) -> Status:
        if not self.may_call:
            self._not_followed(node)
            return None
        definition = function.body.parent
        if definition.child_by_field_name("redirect") or definition.parent.type == "redirected_statement":
            self._leave_out(node)  # `f() { …; } >file` writes at each call
        outer = (self._name, self._line_shift)
        self._name, self._line_shift = function.script, function.line_shift
        self.locals.append({ARGUMENTS: self.state.arguments, _BASH_SOURCE: self.state.get(_BASH_SOURCE)})
        self.state.put(_BASH_SOURCE, function.bash_source)
        self.state.put(ARGUMENTS, (self.state.arguments[0], *words))
        try:
            with self.within("call"):
                return self.until(("return",), lambda: self.statement(function.body))[0]
        finally:
            self._name, self._line_shift = outer
            self.restore(self.locals.pop())

    def _evaluate(self, node: Node, text: str) -> Status:
        """A value that is not known may hold anything, but as a mere argument it seldom does."""
        if not self.may_call or re.search(rf"(^|[;&|\n])\s*{UNKNOWN}", text):
            self._not_followed(node)
            return None
        return self._text(self._name, text, None, line_of(node) + self._line_shift - 1)

    def _source(self, words: Sequence[str], node: Node | None) -> Status:
        path = os.path.normpath(os.path.join(self.state.cwd, words[0]))
        root = environments.conda_root_of(path, self.state)
        self._conda_roots += filter(None, [root])
        if root and not path.endswith("activate"):
            return True
        if node and (root or (words[0] == "activate" and not self.state.files.exists(path))):
            return self._activate_conda(node, words[1] if words[1:] else root or "base")
        if activation := environments.of_venv(path, self.state):
            return self._activate(activation)
        return self._source_file(words, node)

    def _source_file(self, words: Sequence[str], node: Node | None) -> Status:
        """A file that is not known as an activation script."""
        self._note_if_missing(words[0])
        if "/" in words[0] and self._is_missing(words[0]):
            return False
        try:
            text = (
                read_launcher_file(self._found_for_sourcing(words[0]), self._light_context()) if self.may_call else None
            )
        except Refused:
            text = None
        if text is None and re.search(r"activate$|profile\.d/|/init/|modules?\.sh$", words[0]):
            self._lose_environment(self._place(node))
        elif text is None:
            self._not_followed(node)
        else:
            if self._left_out and not os.path.isabs(words[0]):  # an earlier command may make it anew
                self.assumptions.append(f"the job finds {words[0]} as it is now")
            return self._sourced(words[0], text, words[1:])
        return None

    def _folders_searched_for(self, name: str) -> list[str]:
        """bash looks for a bare name on PATH first."""
        return (self.state.lookup("PATH") or "").split(":") if "/" not in name else []

    def _found_for_sourcing(self, name: str) -> str:
        paths = (os.path.join(self.state.cwd, folder, name) for folder in self._folders_searched_for(name))
        return next(filter(self.state.files.isfile, paths), name)

    def _note_if_missing(self, name: str) -> None:
        """A bare name is also looked for on PATH."""
        context, path = self.state.context, os.path.normpath(os.path.join(self.state.cwd, name))
        may_appear = (
            self._left_out or self._is_written(path) or UNKNOWN in path or context.container or "tested" in self.around
        )
        folders = self._folders_searched_for(name)
        if not (
            may_appear or any(context.files.lexists(os.path.join(each, name)) for each in (self.state.cwd, *folders))
        ):
            self._fails(
                f"{name}, which it sources, does not exist",
                f"correct the path; it is read from {self.state.cwd}",
                path=path,
            )

    def _sourced(self, path: str, text: str, words: Sequence[str] = ()) -> Status:
        arguments = self.state.arguments
        if words:
            self.state.put(ARGUMENTS, (arguments[0], *words))
        status = self.until(("return",), lambda: self._text(os.path.basename(path), text, path))[0]
        if words:
            self.state.put(ARGUMENTS, arguments)
        return status

    def _activate_conda(self, node: Node, name: str) -> Status:
        on_path = environments.conda_root_of(self._which("conda") or "", self.state)
        activation = environments.of_conda(name, [*self._conda_roots, *filter(None, [on_path])], self.state)
        if activation is None:
            self._lose_environment(self._place(node))
            return None
        return self._activate(activation)

    def _activate(self, activation: environments.Activation) -> Status:
        for name, value in activation.variables.items():
            self.state.assign(name, value, exports=True)
        known = len(self.unknown_commands)
        for path, text in activation.scripts:
            self._sourced(path, text)
        del self.unknown_commands[known:]  # whatever they run, it is not the job
        return True
