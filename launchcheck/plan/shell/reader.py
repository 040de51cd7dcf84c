"""Goes through a script's commands, and notes its launches and what comes before them."""

import contextlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from launchcheck.model.plan import UNKNOWN, Mistake, ScriptLaunch
from launchcheck.plan.context import Context
from launchcheck.plan.doubts import names_a_pipe
from launchcheck.plan.interpreter import is_python
from launchcheck.plan.launchers.table import recognise
from launchcheck.plan.refusals import Refused
from launchcheck.plan.scripts import Script, as_script
from launchcheck.plan.shell.commands import (
    Likeness,
    detaches,
    is_a_tool,
    likeness,
    may_run_a_program,
    names_a_launch,
    only_looks,
    standard_name,
    starts_an_unchecked_peer,
    tends_containers,
)
from launchcheck.plan.shell.conditions import holds
from launchcheck.plan.shell.flow import Jump, Status
from launchcheck.plan.shell.gpu_counts import asks_torch_for_the_count
from launchcheck.plan.shell.options import flags_are_harmless, shopt_is_harmless
from launchcheck.plan.shell.state import ARGUMENTS, FUNCTION, NOUNSET, VALUE
from launchcheck.plan.shell.statements import Statements
from launchcheck.plan.shell.syntax import Node, line_of
from launchcheck.plan.wrappers import unwrap

_LOADS_A_MODULE = re.compile(r"(module|ml|workon|deactivate)( |$)|(conda|mamba|micromamba|pyenv) (de)?activate|spack (load|env)")  # fmt: skip
# dash complains of these and goes on, or takes them for something else.
_ONLY_IN_BASH = re.compile(r"\[\[| == |&>|\(\(.*[<>]|\w\+=|\$'|\{\w*(,|\.\.)|\b(source|let|declare|pushd|popd|shopt|mapfile) |echo -e|\$\{?(BASH|RANDOM|UID|HOSTNAME)|\w=[^\s;]{0,200} (:|\.|eval|export)(\s|$)")  # fmt: skip
_READ_THEIR_OPERANDS = ("cat", "head", "tail", "grep", "wc")
_MAKE_THEIR_OPERANDS = ("mkdir", "touch", "tee")


def _may_change_the_shell(trap: Sequence[str]) -> bool:
    """Whether the trap's action runs between the script's own commands, as a `popd` on RETURN does."""
    action, *signals = [word for word in trap if word != "--"] or [""]
    return action not in ("", "-") and any(each.upper() in ("RETURN", "DEBUG") or UNKNOWN in each for each in signals)


@dataclass(frozen=True)
class Planned:
    """The command that looks most like the job."""

    likeness: Likeness
    argv: tuple[str, ...]
    site: tuple[str, int]
    context: Context  # as that line finds it
    limits: tuple[str, ...]
    in_background: bool
    misread: str | None  # where the parser lost its way before it
    failures: tuple[Mistake, ...]  # of the lines up to it
    assumptions: tuple[str, ...]


class Reader(Statements):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.planned: Planned | None = None
        self.launches: dict[tuple[str, int], tuple[Likeness, ScriptLaunch]] = {}  # by script and position
        self.nested_by_path: list[str] = []  # bash scripts that it runs by their paths
        self.hidden_launches: list[str] = []  # where another command starts one
        self.writer_beside_a_launch: str | None = None
        self.traps_exit = self.may_run_a_program = self.starts_peers = False
        self.other_shell: str | None = None  # whose rules for words are not bash's

    def shell(self, script: Script) -> Status:
        """A new shell runs it."""
        self.state.put(ARGUMENTS, script.arguments)
        if script.shell == "zsh" or (script.shell == "ksh" and re.search(r"[$*?=]", script.text)):
            self.other_shell = script.shell
        if script.shell == "zsh" and self._has_a_zshenv():
            self._lose_environment("zsh's .zshenv")
        if script.shell in ("sh", "dash", "ash") and _ONLY_IN_BASH.search(script.text):
            self.other_shell = script.shell
        if script.login:
            self._lose_environment("the login files of bash -l")
        if not flags_are_harmless(script.options):
            self._lose_track(f"the shell's {' '.join(script.options)}")
        if any(re.fullmatch(r"-[a-z]*u[a-z]*|nounset", word) for word in script.options):
            self.state.put(NOUNSET, "on")
        outer = self._out_of_reach
        self._out_of_reach = outer or (None if script.reads_bash_env else "no plain bash runs that script")
        try:
            start = self.state.get((VALUE, "BASH_ENV")) if script.is_bash else None
            if start and re.search("[$`]", start):
                self._not_followed(None)
            elif start:
                self._source([start], None)
            return self._text(script.name, script.text, script.arguments[0])
        finally:
            self._out_of_reach = outer

    def _has_a_zshenv(self) -> bool:
        """zsh reads it before any script."""
        folder = self.state.get((VALUE, "ZDOTDIR")) or self.state.get((VALUE, "HOME")) or ""
        return self.state.files.isfile(os.path.join(folder, ".zshenv"))

    def _run(self, node: Node, argv: Sequence[str], has_own_path: bool) -> Status:
        name, words = argv[0], argv[1:]
        if function := self.state.get((FUNCTION, name)):
            return self._call(node, function, words)
        if self.state.get((VALUE, f"BASH_FUNC_{name}%%")):  # a function that the caller has exported
            self._not_followed(node)
        if name in ("command", "builtin", "time") and words and not words[0].startswith("-"):
            return (
                self._run(node, words, has_own_path)
                if name == "time"
                else self._builtin_or_external(node, words, has_own_path)
            )
        return self._builtin_or_external(node, argv, has_own_path)

    def _builtin_or_external(self, node: Node, argv: Sequence[str], has_own_path: bool) -> Status:
        name, words = argv[0], argv[1:]
        match name:
            case "true" | ":" | "false":
                return name != "false"
            case "exit" | "return" | "break" | "continue":
                return self.jump(name, words)
            case "test" | "[":
                return holds(words[:-1] if name == "[" else words, False, self._look_at)
            case "cd" | "pushd" | "popd":
                return self._enter_folder(node, name, words)
            case "source" | "." if words:
                return self._source(words, node)
            case "eval":
                return self._evaluate(node, " ".join(words))
            case "exec" if words and re.fullmatch(r"\{\w+\}", words[0]):  # the name for a new descriptor
                return self.read("read", [words[0][1:-1]], None)
            case "exec" if words:
                self._external(node, argv, has_own_path)
                raise Jump("exit")
            case "command" | "which" | "type" if len(words) == (1 if name == "which" else 2):
                self.print(self._which(words[-1]) if words[0] in ("-v", "-P", words[-1]) else None)
                return self._has_the_command(words[-1])
            case "grep" if len(words) == 3 and re.fullmatch("-(qE?|Eq)", words[0]):
                return self._file_has(words[1], "E" in words[0], words[2])
            case "exec" | "command":
                return None
        return self._setting_or_external(node, argv, has_own_path)

    def _setting_or_external(self, node: Node, argv: Sequence[str], has_own_path: bool) -> Status:
        """The commands that set variables, options or the environment, and then all others."""
        name, words = argv[0], argv[1:]
        if handler := {"shift": self.shift, "let": self.let, "unset": self.unset, "getopts": self.getopts}.get(name):
            return handler(words)
        match name:
            case "set":
                if not flags_are_harmless(words):
                    self._not_followed(node)
                if not words or words[-1] in ("-o", "+o"):  # it lists the variables or the options
                    self.print(None)
                return self.set_options(words)
            case "read" | "mapfile" | "readarray":
                return self.read(name, words, self._input)
            case "printf" if words and words[0].startswith("-v"):
                return self.read(name, [words[0][2:]] if words[0][2:] else words[1:2], None)
            case "export" | "declare" | "local" | "alias" | "enable" | "coproc":
                self._not_followed(node)
                return None
            case "conda" | "mamba" | "micromamba" if list(words[:1]) == ["activate"]:
                return self._activate_conda(node, words[-1] if words[1:] else "base")
        if _LOADS_A_MODULE.match(" ".join(argv[:2])):
            self._lose_environment(self._place(node))
            return None
        self._note_shell_setting(node, name, words)
        return self._external(node, argv, has_own_path)

    def _note_shell_setting(self, node: Node, name: str, words: Sequence[str]) -> None:
        if name == "shopt" and not shopt_is_harmless(words):
            self._not_followed(node)
        elif name == "ulimit" and re.fullmatch(r"-[SH]*[a-z] ([0-9]+|unlimited)", " ".join(words)):
            self.limits = [*self.limits[-15:], " ".join(words)]
        elif name == "wait" and not words and not self.is_conditional:
            self._background_writer = None
        elif name == "trap":
            if _may_change_the_shell(words):
                self._not_followed(node)
            self.looks_at_status |= "ERR" in words[1:] or bool(
                re.search(r"\bexit 0\b", " ".join(words)) and "EXIT" in words
            )
            self.may_run_a_program |= names_a_launch(" ".join(words).split())
            self.traps_exit |= not {"EXIT", "0"}.isdisjoint(words[1:])

    def _enter_folder(self, node: Node, name: str, words: Sequence[str]) -> Status:
        folder = self.change_folder(name, words)
        if self.state.files.isdir(folder):
            return True
        # Even if the script makes it, no path that leads through it can be looked up now.
        self._left_out = self._left_out or f"the folder of {self._place(node)} is not there yet"
        return True if self._is_written(folder) else None

    def _external(self, node: Node, argv: Sequence[str], has_own_path: bool) -> Status:
        context, inner = self._light_context(), argv
        while wrapper := unwrap(inner, context):
            inner, context = inner[wrapper.command_at :], wrapper.context
        name = standard_name(inner[0], context)
        if asks_torch_for_the_count(inner):
            number = self.state.context.count_gpus(self.state.env)
            self.print(None if number is None else f"{number}\n")
            return None
        self.print(self.printed_by(name, inner[1:]))
        # To open a FIFO is to wait for the process at its other end.
        if only_looks(name, inner[1:]) and not (name in _READ_THEIR_OPERANDS and names_a_pipe(inner[1:9], context)):
            return None
        if starts_an_unchecked_peer(inner):
            self.starts_peers |= "background" in self.around or name == "ssh"  # which need not wait for it
        operands = [word for word in inner[1:] if not word.startswith("-")]
        if name in _MAKE_THEIR_OPERANDS and all(list(map(self._write, operands))):
            if "background" in self.around:  # in a pipe, tee makes its file at once
                self._note_writer(node)
            return None
        script = self._nested_script(inner, context)
        if script and list(argv[: len(argv) - len(inner)]) in ([], ["exec"], ["nohup"]):
            return self._nested(script, inner[0])
        found = Likeness.GPU_PROGRAM if script else likeness(inner, context)
        self.may_run_a_program |= may_run_a_program(inner, context)
        if found:
            self._launch(node, argv, found, has_own_path)
        else:
            self._note_other_command(node, inner, context)
        if found < Likeness.GPU_PROGRAM or (script and detaches(argv)):
            self._note_writer(node, detaches(argv))
        self._leave_out(node)
        self._may_write(name, operands, context)
        return None

    def _note_other_command(self, node: Node, argv: Sequence[str], context: Context) -> None:
        name = os.path.basename(argv[0])
        if not is_python(name) and names_a_launch(argv[1:]):
            self.unknown_commands.append(self._place(node))
            self.hidden_launches.append(self._place(node))
        elif not (
            name.startswith("-")
            or is_a_tool(name)
            or tends_containers(argv)
            or is_python(name)
            or recognise(argv, context)
        ):
            self.unknown_commands.append(self._place(node))
        if self.planned and self.planned.likeness == Likeness.PYTHON:
            # A plain Python line need not be what the script is for, if other work follows it.
            launch = self.launches[self.planned.site][1]
            self.launches[self.planned.site] = (Likeness.PYTHON, replace(launch, handled=True))

    def _may_write(self, name: str, operands: Sequence[str], context: Context) -> None:
        """A command may make any operand that does not exist yet, and a copy makes one in its target."""
        for word in operands[:64]:
            if not context.files.lexists(context.path(word)):
                self._write(word)
            elif name in ("cp", "mv", "ln", "rsync"):
                self._write(os.path.join(operands[-1], os.path.basename(word)))

    def _nested_script(self, argv: Sequence[str], context: Context) -> Script | None:
        with contextlib.suppress(Refused):
            script = as_script(argv, context) if self.may_call else None
            return script if script and script.was_read and not script.text.lstrip().startswith(UNKNOWN) else None
        return None

    def _nested(self, script: Script, word: str) -> Status:
        def run() -> Status:
            self.state.keep_only_the_environment()
            return self.shell(script)

        self.assumptions += script.assumptions(self._left_out)
        outer, self.locals = self.locals, []
        remote = self._out_of_reach
        if script.name == os.path.basename(word) and "/" in word and script.reads_bash_env:
            self.nested_by_path.append(script.name)
        elif word != "bash":
            self._out_of_reach = remote or "its script is not run by the name bash"
        status = self.subshell(run)
        self.locals, self._out_of_reach = outer, remote
        return status

    def _is_handled(self, node: Node, argv: Sequence[str], found: Likeness) -> bool:
        """Whether the script sets launchcheck's options for this launch, or expects that it may fail."""
        if any(re.fullmatch("(.*/bin/)?launchcheck", each) for each in argv) or self.state.sets_any("LAUNCHCHECK_"):
            return True
        is_redirected = node.parent.type == "redirected_statement"
        if (
            found <= Likeness.GPU_PROGRAM
            and is_redirected
            and re.search(rb"(2|&)> ?/dev/null", node.parent.text[-200:])
        ):
            return True
        return "tested" in self.around or "background" in self.around

    def _launch(self, node: Node, argv: Sequence[str], found: Likeness, has_own_path: bool) -> None:
        word = argv[1] if argv[0] == "exec" else argv[0]
        is_known = UNKNOWN not in word
        by_path = "it is named by its path" if "/" in word and is_known else None
        site = (self._name, node.start_byte + self._line_shift)
        launch = ScriptLaunch(
            self._name,
            line_of(node) + self._line_shift,
            word,
            self._out_of_reach or by_path or ("it has a PATH of its own" if has_own_path else None),
            handled=self._is_handled(node, argv, found),
            conditional=self.is_conditional,
            repeated=site in self.launches or "loop" in self.around,
            piped="pipe" in self.around,
        )
        self.writer_beside_a_launch = self.writer_beside_a_launch or self._background_writer or self._writer_in_the_pipe
        if "PATH" not in self.state.env:  # bash finds the launch by a PATH that the launch does not get
            self._lose_environment(self._place(node))
        first = self.launches.get(site, (found, launch))[1]
        self.launches[site] = (found, replace(first, repeated=launch.repeated, handled=first.handled or launch.handled))
        best = self.planned.likeness if self.planned else Likeness.NONE
        if found > best:
            context = replace(
                self._light_context(),
                env=self.state.env,
                left_out=self._left_out,
                unknown_env=self._unknown_env,
                written=frozenset(self._written),
            )
            in_background = "background" in self.around
            self.planned = Planned(
                found,
                tuple(argv),
                site,
                context,
                tuple(self.limits),
                in_background,
                self._misread_before,
                tuple(self.failures),
                tuple(dict.fromkeys(self.assumptions)),
            )
