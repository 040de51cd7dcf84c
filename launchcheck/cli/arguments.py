"""Splits launchcheck's own command line from the job's."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from launchcheck.model.errors import InputError
from launchcheck.model.settings import FLAGS, Option

COMMANDS = (
    "check",
    "plan",
    "cluster",
    "snapshot",
    "explain",
    "diagnose",
    "prolog",
    "report",
    "codes",
    "completion",
    "schema",
)
_TAKES_A_JOB = (None, "check", "plan")
_HOST_FLAGS = {
    "--hosts": Option("the hosts, as in node[1-4],login", "LIST"),
    "--hostfile": Option("a file with a host on each line", "FILE"),
}
_OWN_FLAGS = {
    "cluster": _HOST_FLAGS,
    "snapshot": _HOST_FLAGS,
    "codes": {"--markdown": Option("print the manual's page")},
    "diagnose": {"--slurm-job": Option("look at this job's ranks", "ID")},
}
_USAGE = """\
Checks that a multi-GPU launch will start and communicate, then starts it.

usage: launchcheck [OPTIONS] [--] COMMAND...    check, then become COMMAND (125 if the check stops it)
       launchcheck check [OPTIONS] -- COMMAND...  check only (0 pass or warn, 1 fail, 3 inconclusive)
       launchcheck plan [OPTIONS] -- COMMAND...   show ranks, GPUs and variables; start nothing
       launchcheck cluster [HOSTS] [OPTIONS]      check hosts with no program, and list the good and the bad
       launchcheck snapshot [HOSTS]               write this host's facts, or theirs, as JSON for --inventory
       launchcheck explain LOG...                 find the first cause in a failed job's output (- is stdin)
       launchcheck diagnose PID | --slurm-job ID  name the rank that holds up a running job
       launchcheck prolog [OPTIONS]               check a node for Slurm (69 if the node is at fault)
       launchcheck report [OPTIONS] FILE          judge and show a saved JSON report again
       launchcheck codes [CODE]                   list the finding codes, or explain one
       launchcheck completion bash|zsh|fish       print the shell's completion script
       launchcheck schema                         print the JSON Schema of the report

HOSTS is --hosts node[1-4], --hostfile FILE or --ray-address ADDRESS.

example: launchcheck horovodrun -np 2 python train.py
"""


@dataclass
class Invocation:
    command: str | None = None  # None in front of a job
    words: list[str] = field(default_factory=list)  # the job, or the command's operands
    options: dict[str, object] = field(default_factory=dict)
    mistake: str | None = None  # the first bad option. Under --warn-only the job starts all the same

    def take(self, name: str) -> bool:
        """Removes a switch that is about this one invocation, and is not a setting."""
        return bool(self.options.pop(name, False))

    def take_value(self, name: str) -> str | None:
        """The same for an option with a value."""
        return str(self.options.pop(name)) if name in self.options else None


def help_text() -> str:
    rows = [f"  {flag + ' ' + (option.value_name or ''):<27}{option.help}" for flag, option in FLAGS.items()]
    notes = "Each option but --rehearse is also a variable (LAUNCHCHECK_TIMEOUT) and a key in launchcheck.toml.\nLAUNCHCHECK_DISABLE=1 goes straight to the job."
    return "\n".join([_USAGE, "options:", *rows, "", notes, ""])


def parse(argv: Sequence[str]) -> Invocation:
    """Options end at the job's first word. argparse cannot do that: it would take the job's options for ours."""
    invocation = Invocation()
    rest = list(argv)
    while rest:
        word = rest.pop(0)
        if word == "--":
            break
        if word.startswith("-") and word != "-":
            try:
                _read_option("--help" if word == "-h" else word, rest, invocation)
            except InputError as error:
                invocation.mistake = invocation.mistake or str(error)
                if "=" not in word and rest[1:] and not rest[0].startswith("-") and _is_a_value(rest[0]):
                    rest.pop(0)
        elif invocation.command is None and word in COMMANDS:
            invocation.command = word
        else:
            invocation.words.append(word)
            if invocation.command in _TAKES_A_JOB:
                break
    invocation.words += rest
    return invocation


def _is_a_value(word: str) -> bool:
    """Of an option that is not known, as against the job's first word."""
    import shutil

    return word not in COMMANDS and shutil.which(word) is None


def _read_option(word: str, rest: list[str], invocation: Invocation) -> None:
    flag, equals, value = word.partition("=")
    flag = flag.replace("_", "-")
    option = _option_of(flag, invocation.command)
    if option.value_name and not equals:
        if not rest or rest[0].startswith("--"):
            raise InputError(f"{flag} needs a value")
        value = rest.pop(0)
    name = flag[2:].replace("-", "_")
    if option.is_repeatable:
        value = f"{invocation.options.get(name, '')},{value}"
    invocation.options[name] = value if option.value_name or equals else True


def _option_of(flag: str, command: str | None) -> Option:
    known = FLAGS | _OWN_FLAGS.get(command or "", {})
    if flag in known:
        return known[flag]
    import difflib

    close = difflib.get_close_matches(flag, known, n=1)
    raise InputError(f"unknown option {flag}; " + (f"did you mean {close[0]}?" if close else "see launchcheck --help"))
