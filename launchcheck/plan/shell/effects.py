"""What the lines before a launch may have done to files and to the environment."""

import contextlib
import os
import re
from dataclasses import replace

from launchcheck.model.files import FileInfo
from launchcheck.model.plan import UNKNOWN, Mistake
from launchcheck.plan.context import Context
from launchcheck.plan.shell.builtins import Builtins
from launchcheck.plan.shell.syntax import Node, line_of

_MOST_WRITTEN, _LARGEST_FILE_BYTES = 200, 2**16


def is_a_log(name: str) -> bool:
    return bool(re.search(r"\.(log|out|err)$", name))


class Effects(Builtins):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.unknown_commands: list[str] = []  # commands that are not known, any of which could be the job
        self._name, self._line, self._line_shift = "", 0, 0
        self.failures: list[Mistake] = []
        self.assumptions: list[str] = []
        self._left_out, self._unknown_env = context.left_out, context.unknown_env
        self._written = set(context.written)
        self._background_writer: str | None = None  # one that has not been waited for
        self._writer_in_the_pipe: str | None = None  # it runs beside the later parts of the present pipeline

    @property
    def sees_files(self) -> bool:
        context = self.state.context
        is_elsewhere = context.in_batch_script or context.in_task or context.container
        return not (self._left_out or is_elsewhere or UNKNOWN in self.state.cwd)

    def _place(self, node: Node | None) -> str:
        if node is None:
            return "BASH_ENV"
        word = re.search(r"[\w./-]+", os.fsdecode(node.text[:200]))
        return f"line {line_of(node) + self._line_shift} of {self._name}" + (f" ({word[0]} …)" if word else "")

    def fails_for_want_of(self, variable: str) -> None:
        """Slurm, a prolog or a login file may set any variable, but none of them gives the script an argument."""
        is_in_a_subshell = not {"tested", "pipe", "background", "subshell"}.isdisjoint(self.around)
        if "here-document" in self.around or ("tested" in self.around and {"pipe", "subshell"} & set(self.around)):
            return  # only that command fails
        if variable.isdecimal():
            is_sure = self.state.context.in_batch_script and not (is_in_a_subshell or self.is_conditional)
            fix = "give the script that argument" if "call" not in self.around else "give the function that argument"
            self._fails(f"${variable} is not given", fix, is_sure and not self._left_out)
        elif not self.state.context.in_task:
            self._fails(f"{variable} is not set", f"export {variable}, or write ${{{variable}:-DEFAULT}}")

    def _fails(self, reason: str, fix: str, certain: bool = False, path: str | None = None) -> None:
        """Only the first counts, and only on a line that is reached before the launch."""
        if not ({"maybe", "unevaluated"} & set(self.around) or self.failures):
            message = f"{self._name}, line {self._line + self._line_shift}: {reason}"
            self.failures.append(Mistake("script-failed", message, fix, certain, path=path))

    def _leave_out(self, node: Node | None) -> None:
        self._left_out = self._left_out or f"{self._place(node)} was not run"

    def _note_writer(self, node: Node, detaches: bool = False) -> None:
        if detaches or "background" in self.around:
            self._background_writer = self._background_writer or self._place(node)
        elif "pipe" in self.around:
            self._writer_in_the_pipe = self._writer_in_the_pipe or self._place(node)

    def _lose_environment(self, by: str) -> None:
        self._unknown_env, self.state.any_may_be_set = self._unknown_env or by, True

    def _not_followed(self, node: Node | None) -> None:
        self._lose_track(self._place(node))

    def _lose_track(self, place: str) -> None:
        """After shell code that could change any variable, start the job, or end the script."""
        self._left_out = self._left_out or f"{place} was not run"
        self._lose_environment(place)
        self.state.lose_variables()
        self.may_have_jumped.add("exit")
        self.unknown_commands.append(place)

    def _look_at(self, name: str) -> FileInfo | None:
        """None if the file may be otherwise by the time of this line."""
        path = os.path.join(self.state.cwd, name)  # not normalised: after a link, .. is the parent of its target
        if "waiting" in self.around:  # for another process to make it
            self._write(name)
        if self._is_written(os.path.normpath(path)):
            return None
        if self.sees_files:
            return self.state.files.info(path)
        if not self.state.context.may_assume or UNKNOWN in path or self.state.context.container:
            return None
        self.assumptions.append(f"the job finds {name} as it is here")
        return self.state.files.info(path)

    def _has_the_command(self, name: str) -> bool | None:
        """One that is missing here may be a function, or come with a module."""
        if not (self.state.context.may_assume and self._which(name)):
            return None
        self.assumptions.append(f"the job finds {name} as it is here")
        return True

    def _file_has(self, pattern: str, is_extended: bool, name: str) -> bool | None:
        """For the patterns that mean the same to grep and to RE2."""
        is_plain = re.fullmatch(r"([\w :=,^$./-]\*?|\\[s.]\*?)+", pattern) or (
            is_extended and re.fullmatch(r"[\w |]+", pattern)
        )
        if not (self.state.context.may_assume and is_plain and self._look_at(name)):
            return None
        import re2

        content = self.state.files.beginning(os.path.join(self.state.cwd, name), _LARGEST_FILE_BYTES)
        self.assumptions.append(f"the job finds {name} as it is here")
        with contextlib.suppress(re2.error):
            search = re2.compile(pattern.encode()).search
            return any(map(search, content.splitlines())) if len(content) < _LARGEST_FILE_BYTES else None
        return None

    def last_status(self) -> str | None:
        if not (self.state.context.may_assume and self.status):
            return None
        self.assumptions.append("the commands before the launch succeed")
        return "0"

    def _is_missing(self, name: str) -> bool:
        """Whether this line is sure not to find that file."""
        path = os.path.join(self.state.cwd, name)
        may_be_there = self.state.files.lexists(path) or self._is_written(os.path.normpath(path)) or UNKNOWN in path
        return self.sees_files and not may_be_there

    def _is_written(self, path: str) -> bool:
        paths = {path, self._real(path)} if self._written else set()
        return any(each == one or each.startswith(one + "/") for each in self._written for one in paths)

    def _real(self, path: str) -> str:
        return path if "\0" in path else self.state.files.realpath(path)

    def _write(self, name: str) -> bool:
        """Whether that is all there is to know of it."""
        path = os.path.normpath(os.path.join(self.state.cwd, name))
        if not path.startswith("/dev/") and len(self._written) < _MOST_WRITTEN and UNKNOWN not in path:
            self._written |= {path, self._real(os.path.join(self.state.cwd, name))}
        return path in self._written or path.startswith("/dev/") or is_a_log(name)

    def _light_context(self) -> Context:
        """Enough to find commands and files, and cheap to make."""
        env = {name: self.state.lookup(name) or "" for name in ("PATH", "HOME")}
        context = self.state.context
        is_opaque = context.opaque or bool(self._unknown_env) or UNKNOWN in env["PATH"]
        return replace(context, env=env, cwd=self.state.cwd, opaque=is_opaque, written=self._written)

    def _which(self, word: str) -> str | None:
        return self._light_context().which(word)
