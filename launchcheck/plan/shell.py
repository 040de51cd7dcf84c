"""Follows a shell script to its launch line, and notes the lines before it that set the environment."""

import functools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from launchcheck.model.records import dataclass, replace
from launchcheck.plan.context import Context, Refused, unknown
from launchcheck.plan.hosts import read_launcher_file
from launchcheck.plan.shell_words import Variables, text_of

_CHANGES_PATH = re.compile(
    r"(source|\.|module|ml|workon|deactivate)( |$)|(conda|mamba|micromamba|pyenv) (de)?activate|spack (load|env activate)|eval .*(conda|mamba|pyenv).* (shell|init)"
)
_ASSIGNS = ("read", "eval", "let", "mapfile", "readarray", "getopts")
_SETS_STATE = ("cd", "pushd", "ulimit", "umask", "unset", "set", "shift")
_CHANGES_NOTHING = frozenset({
    "echo", "printf", "date", "hostname", "nvidia-smi", "true", ":", "sleep", "pwd", "ls", "which", "trap", "env",
    "printenv", "cat", "df", "free", "nproc", "uname", "whoami", "mkdir", "scontrol", "exit", "test", "shopt",
})  # fmt: skip
# A substitution is replayed only if it is made of these.
_ONLY_READS = frozenset(
    {
        "dirname",
        "basename",
        "pwd",
        "cd",
        "realpath",
        "readlink",
        "hostname",
        "nproc",
        "date",
        "echo",
        "head",
        "scontrol",
        "which",
        "cut",
        "tr",
    }
)


@dataclass(frozen=True)
class LaunchLine:
    argv: tuple[str, ...]
    line: int
    context: Context  # as that line finds it
    setup: str  # the shell text that recreates that context
    doubt: str | None  # why its words are a guess; the launch's place completes the phrase
    in_background: bool


@functools.lru_cache(maxsize=16)
def _parse(text: str) -> Any:
    import tree_sitter
    import tree_sitter_bash

    return tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language())).parse(os.fsencode(text)).root_node


def _descendants(node: Any) -> Iterator[Any]:
    stack = [node]
    while stack:
        yield (node := stack.pop())
        stack += reversed(node.children)


def find_launch_line(
    text: str, arguments: Sequence[str], context: Context, weigh: Callable[[Sequence[str], Context], int]
) -> tuple[LaunchLine, list[int]] | None:
    """The launch, and the numbers of the other lines that look like one.

    `weigh` says how much a command looks like the job. The first of the heaviest wins; of weight 1, the last.
    """
    weighed = [(weigh(line.argv, line.context), line) for line in _Reader(arguments, context).commands(text)]
    most = max((weight for weight, _ in weighed), default=0)
    if not most:
        return None
    chosen = [line for weight, line in weighed if weight == most][0 if most > 1 else -1]
    others = [line.line for weight, line in weighed if weight > 1 and line is not chosen]
    misread = (
        [node for node in _descendants(_parse(text)) if node.is_error or node.is_missing]
        if _parse(text).has_error
        else []
    )
    if misread and misread[0].start_point[0] < chosen.line:
        chosen = replace(chosen, doubt=f"the shell syntax on line {misread[0].start_point[0] + 1}, before")
    elif chosen.in_background and others:
        chosen = replace(chosen, doubt="the launches that run side by side with")
    return chosen, others


class _Reader:
    def __init__(self, arguments: Sequence[str], context: Context) -> None:
        self._context = context
        self._setup: list[str] = []
        self._assigns_unseen = False
        values = {**context.env, "PWD": context.cwd, "BASH_SOURCE": arguments[0]}
        self._variables = Variables(values, set(context.env), list(arguments), self._may_be_set, context.node.host)

    def _may_be_set(self, name: str) -> bool:
        return (
            self._context.opaque
            or self._assigns_unseen
            or (name.startswith("SLURM") and "SLURM_JOB_ID" in self._context.env and self._context.in_batch_script)
        )

    def commands(self, text: str) -> Iterator[LaunchLine]:
        for node in _parse(text).named_children:
            yield from self._statement(node)

    def _statement(self, node: Any) -> Iterator[LaunchLine]:
        kind, parts = node.type, node.named_children
        if kind in ("redirected_statement", "pipeline") or (kind == "list" and node.children[1].type == "||"):
            yield from self._statement(parts[0])
            self._note_writes(node)
        elif kind in ("list", "variable_assignments") and parts[0].type != "test_command":
            for part in parts:
                yield from self._statement(part)
        elif kind in ("variable_assignment", "declaration_command"):
            exports = kind == "declaration_command" and bool(re.match(r"export|\w+ -\w*x", text_of(node)))
            for part in [node] if kind == "variable_assignment" else parts:
                self._assign(part, self._variables, exports)
            self._replay(node)
        elif kind == "unset_command":
            self._set_state(["unset", *map(text_of, parts)])
            self._replay(node)
        elif kind == "command":
            yield from self._command(node)
        elif kind != "comment":
            yield from self._compound(node)

    @staticmethod
    def _assign(node: Any, variables: Variables, exports: bool) -> None:
        name, value = node.child_by_field_name("name") or node, node.child_by_field_name("value")
        if exports:
            variables.exported.add(text_of(name))
        if node.type != "variable_assignment":
            return
        appends = text_of(node).startswith(text_of(name) + "+=")
        if value is not None and value.type == "array":
            before = variables.arrays.get(text_of(name), []) if appends else []
            variables.arrays[text_of(name)] = before + [
                word for part in value.named_children if part.type != "comment" for word in variables.fields(part)
            ]
        else:
            variables.values[text_of(name)] = (variables.lookup(text_of(name)) or "") * appends + variables.value(value)

    def _replay(self, node: Any) -> None:
        inner = [part for part in _descendants(node) if part.type == "command_name" and part.parent != node]
        writes = any(part.type == "file_redirect" and "/dev/null" not in text_of(part) for part in _descendants(node))
        if text_of(node).startswith("eval") or (all(text_of(part) in _ONLY_READS for part in inner) and not writes):
            self._setup.append(text_of(node))
        else:
            self._leave_out(node)

    def _note_writes(self, node: Any) -> None:
        """A file that the script writes, such as a host file, is not the one that lies here now."""
        parts = list(_descendants(node))
        targets = [
            part.named_children[-1]
            for part in parts
            if part.type == "file_redirect" and ">" in text_of(part) and part.named_children
        ]
        targets += [
            word
            for part in parts
            if part.type == "command" and text_of(part).startswith("tee ")
            for word in part.named_children[1:]
        ]
        paths = {
            os.path.normpath(self._context.path(self._variables.value(part)))
            for part in targets
            if part.type != "number"
        } - {os.devnull}
        if paths:
            self._context = replace(self._context, written=self._context.written | paths)
            self._leave_out(node)

    def _leave_out(self, node: Any) -> None:
        beginning = text_of(node).partition("\n")[0][:40]
        words = f"line {node.start_point[0] + 1} ({beginning}) was not run"
        self._context = replace(self._context, left_out=self._context.left_out or words)

    def _line(self, node: Any, conditional: bool) -> LaunchLine:
        own = replace(self._variables, values=dict(self._variables.values), exported=set(self._variables.exported))
        assignments = [part for part in node.named_children if part.type == "variable_assignment"]
        for part in assignments:
            self._assign(part, own, exports=True)
        words = [part for part in node.named_children if part not in assignments and "redirect" not in part.type]
        argv = tuple(word for part in words for word in self._variables.fields(part))
        safe = [part for part in assignments if not any(each.type == "command_name" for each in _descendants(part))]
        setup = "\n".join([*self._setup, *(f"export {text_of(part)}" for part in safe)])
        whole = node
        while whole.parent.type in ("redirected_statement", "pipeline", "list"):
            whole = whole.parent
        return LaunchLine(
            argv or ("",),
            node.start_point[0] + 1,
            replace(self._context, env=own.env),
            setup,
            "the branch, loop or function around" if conditional else None,
            in_background=bool(whole.next_sibling and whole.next_sibling.type == "&"),
        )

    def _command(self, node: Any) -> Iterator[LaunchLine]:
        line = self._line(node, conditional=False)
        if _CHANGES_PATH.match(" ".join(line.argv)):
            self._follow_source(line.argv)
            self._context = replace(self._context, opaque=True)
            self._replay(node)
        elif line.argv[0] in _SETS_STATE:
            self._set_state(line.argv)
            self._replay(node)
        elif line.argv[0] == ":" and "=" in text_of(node):  # : ${NAME:=default}
            self._replay(node)
        else:
            yield line
            self._after(line.argv)
            if line.argv[0] not in _CHANGES_NOTHING:
                self._leave_out(node)

    def _after(self, argv: Sequence[str]) -> None:
        """What a command that is not followed may have changed."""
        if argv[0] in _ASSIGNS or argv[:2] == ("printf", "-v"):
            self._assigns_unseen = True
            self._variables.values.update(
                {word: unknown("$" + word) for word in argv[1:] if word in self._variables.values}
            )
        elif argv[0] in ("cd", "pushd", "popd"):
            self._context = replace(self._context, cwd=unknown("$PWD"))
        elif argv[0] == "shift":
            self._variables.arguments[1:] = [unknown("$@")] * bool(self._variables.arguments[1:])

    def _set_state(self, argv: Sequence[str]) -> None:
        if argv[0] in ("cd", "pushd"):
            target = argv[-1] if argv[1:] else self._variables.values.get("HOME", "/")
            self._context = replace(self._context, cwd=os.path.normpath(self._context.path(target)))
            self._variables.values["PWD"] = self._context.cwd
        elif argv[0] == "shift":
            del self._variables.arguments[1 : 1 + int(argv[-1] if argv[-1].isdecimal() else 1)]
        elif argv[0] == "unset":
            for name in argv[1:]:
                self._variables.values.pop(name, None)

    def _follow_source(self, argv: Sequence[str]) -> None:
        """A sourced file is read only if it chooses the GPUs. It is replayed whole in any case."""
        is_file = argv[0] in ("source", ".") and len(argv) > 1 and self._context.depth < 8
        try:
            text = read_launcher_file(argv[1], self._context, missing_ok=True) if is_file else None
        except Refused:
            return
        if text and "CUDA_VISIBLE_DEVICES" in text:
            setup, context = self._setup, self._context
            self._setup, self._context = [], replace(context, depth=context.depth + 1)
            list(self.commands(text))
            self._setup, self._context = setup, replace(context, cwd=self._context.cwd)

    def _compound(self, node: Any) -> Iterator[LaunchLine]:
        """Which way a branch or a loop goes is not followed. What it assigns becomes unknown."""
        parts = list(_descendants(node))
        assigned = [
            part.child_by_field_name("name" if part.type == "variable_assignment" else "variable")
            for part in parts
            if part.type in ("variable_assignment", "for_statement")
        ]
        for name in map(text_of, filter(None, assigned)):
            self._variables.values[name] = unknown("$" + name)
            self._variables.exported.update([name] if f"export {name}" in text_of(node) else [])
        lines = [self._line(part, conditional=True) for part in parts if part.type == "command"]
        yield from lines
        if any(_CHANGES_PATH.match(" ".join(line.argv)) for line in lines):
            self._context = replace(self._context, opaque=True)
        for line in lines:
            self._after(line.argv)
        self._note_writes(node)
        if assigned or any(line.argv[0] not in _CHANGES_NOTHING for line in lines):
            self._leave_out(node)
