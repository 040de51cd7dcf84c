"""Splits launchcheck's own command line from the job's."""

from collections.abc import Sequence

from launchcheck.model.errors import InputError
from launchcheck.model.records import dataclass, field

COMMANDS = ("check", "plan", "snapshot", "explain", "prolog", "report", "codes", "completion", "schema")
_TAKES_A_JOB = (None, "check", "plan")
# Flag, its value's name (None for a switch), and its help.
OPTIONS = (
    ("--level", "static|quick|full", "static starts no rank; full tries every pair of hosts (default: quick)"),
    ("--device", "auto|cuda|cpu", "auto expects GPUs when the job has some (default: auto)"),
    ("--engine", "ray|direct", "what starts and watches the ranks (default: ray)"),
    ("--ray-address", "ADDRESS", "join this Ray cluster, and start no private one"),
    ("--inventory", "FILE", "judge against a snapshot or nvidia-smi -q -x output; implies static"),
    ("--timeout", "SECONDS", "for the whole check (default: 120, more with more hosts)"),
    ("--gpu-memory", "SIZE", "GPU memory that one rank needs, such as 40GiB"),
    ("--host-memory", "SIZE", "host memory that one rank needs"),
    ("--min-busbw", "GB/s", "the least acceptable all-reduce bus bandwidth"),
    ("--rehearse", None, "also run the real program for a few optimizer steps"),
    ("--rehearse-steps", "N", "how many (default: 3)"),
    ("--ignore", "CODE", "make that finding a note; repeatable"),
    ("--stop-on", "warning|CODE", "count every warning, or that one, as an error; repeatable"),
    ("--warn-only", None, "keep the verdict, but start the job or exit 0"),
    ("--strict", None, "do not start the job when the check is inconclusive"),
    ("--json", None, "print the report as JSON (not in front of a job)"),
    ("--output", "FILE", "also write the report there, as .json, .html, .md, .prom or .txt"),
    ("--no-history", None, "do not compare with earlier runs, or keep this one"),
    ("--config", "FILE", "read options from this TOML file"),
    ("--version", None, "print the version"),
    ("--help", None, "print this text"),
)
_USAGE = """\
Checks that a multi-GPU launch will start and communicate, then starts it.

usage: launchcheck [OPTIONS] [--] COMMAND...    check, then become COMMAND (125 if the check stops it)
       launchcheck check [OPTIONS] -- COMMAND...  check only (0 pass or warn, 1 fail, 3 inconclusive)
       launchcheck plan [OPTIONS] -- COMMAND...   show ranks, GPUs and variables; start nothing
       launchcheck snapshot [--output FILE]       write this host's facts as JSON, for --inventory
       launchcheck explain LOG...                 find the first cause in a failed job's output (- is stdin)
       launchcheck prolog [OPTIONS]               check a node for Slurm (69 if the node is at fault)
       launchcheck report [OPTIONS] FILE          judge and show a saved JSON report again
       launchcheck codes [CODE]                   list the finding codes, or explain one
       launchcheck completion bash|zsh|fish       print the shell's completion script
       launchcheck schema                         print the JSON Schema of the report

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


def help_text() -> str:
    rows = [f"  {flag + ' ' + (value or ''):<27}{text}" for flag, value, text in OPTIONS]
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
    takes_value = {name: bool(value_name) for name, value_name, _ in OPTIONS}
    takes_value |= {"--markdown": False} if invocation.command == "codes" else {}
    if flag not in takes_value:
        import difflib

        close = difflib.get_close_matches(flag, takes_value, n=1)
        raise InputError(
            f"unknown option {flag}; " + (f"did you mean {close[0]}?" if close else "see launchcheck --help")
        )
    if takes_value[flag] and not equals:
        if not rest or rest[0].startswith("--"):
            raise InputError(f"{flag} needs a value")
        value = rest.pop(0)
    name = flag[2:].replace("-", "_")
    if name in ("ignore", "stop_on"):
        value = f"{invocation.options.get(name, '')},{value}"
    invocation.options[name] = value if takes_value[flag] or equals else True
