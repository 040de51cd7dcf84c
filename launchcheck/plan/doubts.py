"""What a plan cannot vouch for: words that were not understood, and reasons why no rank can be started from here."""

import os
import re
import shlex
import stat
from collections.abc import Sequence
from dataclasses import replace

from launchcheck.model.plan import UNKNOWN, VISIBLE, Mistake, Plan
from launchcheck.model.program import Program, ProgramKind
from launchcheck.plan.context import Context
from launchcheck.plan.interpreter import is_python, script_python, shebang
from launchcheck.plan.launchers.table import COMMAND_NAMES, LAUNCHERS
from launchcheck.plan.refusals import OnlyTheJobCanRead, Refused, Unreadable

_START_WORKERS = ("vllm", "sglang", "ray", "tune", "llamafactory-cli", "lm_eval", "axolotl", "swift", "trl", "composer")
_UNMISTAKABLE_LAUNCHERS = COMMAND_NAMES - {
    "ds",
    *_START_WORKERS,
    "lmf",
}  # as arguments, these may well name something else
_WORD_WITH_AN_UNKNOWN = re.compile(rf"(-\S+[ =])?\S*{UNKNOWN}\S*")  # with the option in front of it


def may_be_a_launcher(program: Program) -> bool:
    """An installed command may be one that we do not know, even if it is written in Python."""
    is_installed = program.kind == ProgramKind.SCRIPT and os.path.basename(os.path.dirname(program.name)) == "bin"
    return program.kind == ProgramKind.OTHER or (is_installed and not program.name.endswith(".py"))


def doubt_about_program(program: Program) -> str | None:
    """What was taken for the program may be a word that is not known, or something that runs the real one."""
    name = os.path.basename(program.name)
    if UNKNOWN in name:
        return f"the program, {name}"
    return f"{name}, which may start the real program" if _may_start_another(program) else None


def launch_within(argv: Sequence[str]) -> int | None:
    """Where a launcher or a shell stands among the arguments of a command that is not known, such as a site's wrapper."""
    is_a_launch = (word in _UNMISTAKABLE_LAUNCHERS or word in ("bash", "python", "python3") for word in argv[1:4])
    return next((at for at, found in enumerate(is_a_launch, 1) if found), None)


def _may_start_another(program: Program) -> bool:
    parts = (part for word in program.arguments for part in (word.split() if may_be_a_launcher(program) else [word]))
    words = list(map(os.path.basename, parts))
    operands = [
        word for before, word in zip(["--", *words], words, strict=False) if before == "--" or before[:1] != "-"
    ]
    if not _UNMISTAKABLE_LAUNCHERS.isdisjoint(operands):
        return True
    names_a_program = any(is_python(word) or word in COMMAND_NAMES or word.endswith((".py", ".sh")) for word in words)
    return may_be_a_launcher(program) and (names_a_program or os.path.basename(program.name) in _START_WORKERS)


def may_be_a_wrapper_script(word: str, launcher: str, context: Context) -> bool:
    """A script in the place of Python, or of a launcher that is written in it, may do anything with the arguments."""
    if word in map(os.path.basename, context.written):
        return True
    path = context.which(word)
    if path is None or not LAUNCHERS[launcher].is_written_in_python or (is_python(word) and not shebang(path, context)):
        return False
    return not (script_python(path, context) or os.path.basename(os.path.dirname(path)) == "shims")


def with_refusal(plan: Plan, refusal: Refused, context: Context) -> Plan:
    """A refusal is a mistake, unless it rests on a value or a file that could not be known."""
    file_may_appear = isinstance(refusal, Unreadable) and (
        context.container or context.left_out or UNKNOWN in context.cwd
    )
    unknown_word = _WORD_WITH_AN_UNKNOWN.search(refusal.mistake.message)
    if refusal.subject is not None and (unknown_word or file_may_appear or isinstance(refusal, OnlyTheJobCanRead)):
        return with_doubt(plan, refusal.subject)
    if unknown_word:
        return with_doubt(plan, unknown_word[0])
    path = context.path(refusal.subject) if refusal.subject and isinstance(refusal, Unreadable) else None
    certain = refusal.mistake.certain and not (path and context.may_be_only_on_the_jobs_hosts(path))
    return replace(plan, mistakes=(*plan.mistakes, replace(refusal.mistake, path=path, certain=certain)))


def with_programs_elsewhere(plan: Plan, launchers_own: Sequence[Mistake], context: Context) -> Plan:
    """Where no rank runs on this host, what is missing here may lie on the others."""
    if plan.remote is None or context.node.host in plan.hosts or not context.placeholders.isdisjoint(plan.hosts):
        return plan

    def doubted(mistake: Mistake) -> Mistake:
        if mistake in launchers_own or not (mistake.path or mistake.code == "program-not-found"):
            return mistake
        return replace(mistake, message=f"{mistake.message} on {context.node.host}, which runs no rank", certain=False)

    return replace(plan, mistakes=tuple(map(doubted, plan.mistakes)))


def with_doubt(plan: Plan, subject: str) -> Plan:
    return replace(plan, not_understood=(*plan.not_understood, subject))


def with_unknown_words(plan: Plan, context: Context) -> Plan:
    """Notes the values that only running the job would tell."""
    if plan.ranks and UNKNOWN in (plan.variable(plan.ranks[0], VISIBLE) or ""):
        plan = with_doubt(plan, f"the value of {VISIBLE}")
    if plan.static_because:
        return plan
    words = (*plan.launcher_argv, *plan.wrappers)
    if names_a_pipe(words, context):
        return replace(plan, static_because="the launcher reads a pipe, and can do so only once")
    if UNKNOWN in "".join(words):
        return replace(plan, static_because=f"only running the script would tell the command; {way_to_check(plan)}")
    return plan


def names_a_pipe(words: Sequence[str], context: Context) -> bool:
    return any(stat.S_ISFIFO(context.files.info(context.path(word.rpartition("=")[2])).mode) for word in words)


def way_to_check(plan: Plan) -> str:
    script = plan.script
    if script and script.reads_bash_env and not any(each.out_of_reach for each in script.launches[:1]):
        return f"to check it as it starts: {shlex.join(['launchcheck', *plan.argv])}"
    return f"put launchcheck in front of {plan.script_line}"
