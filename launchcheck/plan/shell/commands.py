"""What is known of the commands that a script runs. One that is missing here could do anything, or be the job."""

import os
import re
from collections.abc import Sequence
from enum import IntEnum

from launchcheck.model.plan import UNKNOWN
from launchcheck.model.program import GPU_FRAMEWORKS
from launchcheck.plan.context import Context
from launchcheck.plan.interpreter import is_python, read_python_command
from launchcheck.plan.launchers.table import COMMAND_NAMES, LAUNCHERS, is_a_framework, mentions_a_launcher, recognise

# These change no file and no other process.
_ONLY_LOOK = frozenset({
    "echo", "printf", "true", "false", ":", "pwd", "test", "[", "type", "which", "date", "hostname", "uname", "whoami",
    "id", "env", "printenv", "ls", "cat", "head", "tail", "grep", "egrep", "wc", "cut", "tr", "paste", "uniq",
    "dirname", "basename", "realpath", "readlink", "seq", "expr", "bc", "df", "du", "free", "nproc", "lscpu", "lspci",
    "stat", "getent", "squeue", "sinfo", "wait", "hash", "jobs", "umask", "shopt", "trap", "ulimit", "sort", "shuf",
    "awk", "sed", "nvidia-smi", "scontrol", "nvcc", "ibstat", "tput", "clear", "column",
})  # fmt: skip
_BUILTINS = ("echo", "printf", "true", "false", ":", "pwd", "test", "[", "type", "wait", "hash", "jobs", "umask", "shopt", "trap", "ulimit")  # fmt: skip
# The arguments with which one of those may change something after all, or wait for another process to.
_UNLESS = {
    "sort": r" -\w*o| --(o|c)", "shuf": r" -\w*o| --o", "awk": r">|system|\||inplace| -\w*[fEil]| --", "sed": r" -\w*[if]| --(i|f)|[wW]|\be\b|/\w*e\b", "uniq": r" [^-]",
    "scontrol": r"^scontrol (?!show)", "nvcc": r"^nvcc (?!--version|-V)", "nvidia-smi": r" -(r|c|f|mig|-gpu-reset|l|lms|-loop)\b| (mig|dmon|pmon)\b",
    "tail": r" -\w*[fF]| --(f|p)", "squeue": r" -\w*i| --it", "sinfo": r" -\w*i| --it",
}  # fmt: skip
# These may change files, or wait for another process to, but they are never the job.
_TOOLS = frozenset({
    "cp", "mv", "rm", "ln", "mkdir", "rmdir", "touch", "tee", "chmod", "chown", "tar", "unzip", "zip", "gzip", "gunzip",
    "zstd", "rsync", "scp", "wget", "curl", "git", "find", "xargs", "mktemp", "pip", "pip3", "conda", "mamba",
    "micromamba", "uv", "apt", "apt-get", "make", "cmake", "wandb", "huggingface-cli", "hf", "aws", "gsutil", "kill",
    "pkill", "killall", "sync", "flock", "ss", "ip", "jq", "mail", "tensorboard", "sbcast", "ssh-keyscan", "ifconfig",
    "ps", "diff", "md5sum", "sha256sum", "sleep",
})  # fmt: skip
_HELPER_MODULES = (
    "pip",
    "venv",
    "json",
    "compileall",
    "site",
    "http",
    "tensorboard",
    "wandb",
    "torch.utils.collect_env",
)
_TENDS_CONTAINERS = re.compile(
    r"(docker|podman|apptainer|singularity|enroot) (rmi?|images?|pull|import|load|build|stop|kill|ps|login|tag|network|volume|create)"
)
_DETACHES = re.compile(
    r"(setsid|tmux|screen|daemon|daemonize|start-stop-daemon|systemd-run|at|batch) "
    r"|ssh (\S+ )*-\w*f\w* |wget (\S+ )*(-\w*b\w*|--background) |(docker|podman) (\S+ )*(-\w*d\w*|--detach) "
)
_REACH_OTHER_HOSTS = ("ssh", "pdsh", "clush", "pbsdsh", "blaunch", "srun", "mpirun", "mpiexec")
_NAMES_A_PROGRAM = re.compile(rf"\.(py|sh)\b|\bpython| -m | --module |{UNKNOWN}\S*$")
_IMPORTS_A_FRAMEWORK = re.compile(rf"(^|[;:])\s*(from|import) ([\w., ]{{0,200}}, ?)?({'|'.join(GPU_FRAMEWORKS)}|mpi4py)\b", re.MULTILINE)  # fmt: skip


class Likeness(IntEnum):
    """How much a command looks like the job."""

    NONE = 0
    PYTHON = 1  # a program that is not seen to use a GPU framework
    GPU_PROGRAM = 2
    SCHEDULER_STEP = 3
    LAUNCHER = 4


def standard_name(word: str, context: Context) -> str:
    """The name of the system's command that this word runs. Empty for somebody's own, which may have such a name too."""
    path = word if "/" in word else context.which(word) or "/usr/bin/"
    is_installed = word in _BUILTINS or re.match(r"/usr/|/s?bin/|/opt/|/nix/|.*/(conda|mamba|mini)\w*/", path)
    return os.path.basename(word) if is_installed else ""


def only_looks(name: str, arguments: Sequence[str]) -> bool:
    return name in _ONLY_LOOK and not (name in _UNLESS and re.search(_UNLESS[name], " ".join([name, *arguments])))


def detaches(argv: Sequence[str]) -> bool:
    """Whether what it starts may go on after it has returned, with no `&`."""
    return bool(_DETACHES.match(" ".join([os.path.basename(argv[0]), *argv[1:8], ""])[:500]))


def starts_an_unchecked_peer(argv: Sequence[str]) -> bool:
    """Whether it runs a launcher on another host, with no launchcheck in front of that."""
    text = " ".join(argv[1:])
    is_checked = re.search(r"\blaunchcheck[\"']? ", text)
    return os.path.basename(argv[0]) in _REACH_OTHER_HOSTS and mentions_a_launcher(text) and not is_checked


def is_a_tool(word: str) -> bool:
    return os.path.basename(word) in _ONLY_LOOK | _TOOLS


def tends_containers(argv: Sequence[str]) -> bool:
    """Whether it only fetches, builds, lists or removes them."""
    return bool(_TENDS_CONTAINERS.fullmatch(" ".join([os.path.basename(argv[0]), *argv[1:2]])))


def names_a_launch(words: Sequence[str]) -> bool:
    """Whether a launcher or Python stands among another command's arguments, with a program after it."""
    starts = (place for place, word in enumerate(words) if os.path.basename(word) in COMMAND_NAMES or is_python(word))
    return any(word.endswith(".py") for word in words[next(starts, len(words)) :])


def likeness(argv: Sequence[str], context: Context) -> Likeness:
    """Of a command without its wrappers."""
    if recognised := recognise(argv, context):
        return _of_a_launcher(argv, recognised[0].launcher)
    if is_a_framework(argv):
        return Likeness.LAUNCHER
    if argv[0].endswith(".py"):
        return _of_a_file(argv[0], context)
    if not is_python(argv[0]):
        return Likeness.NONE
    command = read_python_command(argv, 1)
    if command.kind == "script":
        return _of_a_file(command.target, context)
    return _of_a_module(command.target, context) if command.kind == "module" else Likeness.NONE


def _of_a_launcher(argv: Sequence[str], launcher: str) -> Likeness:
    text = " ".join(argv)
    if not _NAMES_A_PROGRAM.search(text):
        runs_a_tool = any(is_a_tool(word.partition(" ")[0]) for word in argv[1:])
        only_asks = not {"-h", "--help", "-V", "--version", "--check-build"}.isdisjoint(argv)
        return Likeness.NONE if runs_a_tool or only_asks else Likeness.GPU_PROGRAM
    if not LAUNCHERS[launcher].traits.is_scheduler or mentions_a_launcher(text):
        return Likeness.LAUNCHER
    is_one_task = re.search(r" (-n ?|--ntasks[= ])1 ", text)
    return Likeness.GPU_PROGRAM if is_one_task else Likeness.SCHEDULER_STEP


def _of_a_module(name: str, context: Context) -> Likeness:
    if any(name == helper or name.startswith(helper + ".") for helper in _HELPER_MODULES):
        return Likeness.NONE
    if name.partition(".")[0] in GPU_FRAMEWORKS:
        return Likeness.GPU_PROGRAM
    return _of_a_file(name.replace(".", "/") + ".py", context)


def may_run_a_program(argv: Sequence[str], context: Context) -> bool:
    """Whether it is Python with code on stdin, a `python -c` that imports one of the job's own modules, make, or a
    tool that is given Python to run."""
    if os.path.basename(argv[0]) == "make":
        return True
    if os.path.basename(argv[0]) in ("find", "xargs", "flock"):
        return any(map(is_python, argv[1:]))
    command = read_python_command(argv, 1) if is_python(argv[0]) and not {"-V", "--version"} & set(argv) else None
    if command and command.kind == "code":
        return bool(_own_modules(command.target, context.cwd, context))
    return bool(command and command.kind == "stdin")


def _of_a_file(name: str, context: Context) -> Likeness:
    """An entry point may leave the framework to the modules beside it."""
    path = context.path(name)
    text = _beginning(path, context)
    texts = [text, *(_beginning(each, context) for each in _own_modules(text, os.path.dirname(path), context))]
    return Likeness.GPU_PROGRAM if any(map(_IMPORTS_A_FRAMEWORK.search, texts)) else Likeness.PYTHON


def _own_modules(text: str, folder: str, context: Context) -> list[str]:
    names = re.findall(r"(?m)(?:^|;) ?(?:from|import) ([\w.]+)", text)[:20]
    paths = (os.path.join(folder, *name.split(".")) + ending for name in names for ending in (".py", "/__init__.py"))
    return list(filter(context.files.isfile, paths))


def _beginning(path: str, context: Context) -> str:
    return os.fsdecode(context.files.beginning(path, 2**16))
