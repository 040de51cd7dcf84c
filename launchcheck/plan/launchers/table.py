"""The launchers: what each is called, and what it is like. The module of a launcher's name reads its command line."""

import importlib
import itertools
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from launchcheck.model.plan import Plan, Traits
from launchcheck.plan.context import Context, Launch
from launchcheck.plan.interpreter import is_python, read_python_command


class Launcher(NamedTuple):
    commands: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()  # for python -m
    subcommand: tuple[str, ...] = ()  # a command of several words
    pattern: str | None = None  # a regular expression that finds it anywhere in a scheduler's command line
    is_written_in_python: bool = True
    leaves_rendezvous_to_the_program: bool = False  # which then reads MASTER_ADDR and MASTER_PORT, or does not
    output_options: tuple[str, ...] = ()  # they name a file or folder that it makes before the program starts
    traits: Traits = Traits()  # what the code outside plan/ may know


PLAIN_PYTHON = "python"
LAUNCHERS = {
    PLAIN_PYTHON: Launcher(
        leaves_rendezvous_to_the_program=True,
        traits=Traits(is_plain_python=True, forks_its_ranks=True),
    ),
    "torchrun": Launcher(
        commands=("torchrun",),
        modules=("torch.distributed.run", "torch.distributed.launch"),
        pattern=r"torchrun|torch\.distributed\.",
        output_options=("log-dir", "logdir"),
        traits=Traits(forks_its_ranks=True, implies_torch=True, free_port_flag="--standalone"),
    ),
    "deepspeed": Launcher(
        commands=("deepspeed", "ds"),
        modules=("deepspeed.launcher.runner",),
        pattern="deepspeed ",
        output_options=("enable-each-rank-log",),
        traits=Traits(forks_its_ranks=True, implies_torch=True, sets_visibility=True, only_passes_port_on=True),
    ),
    "accelerate": Launcher(
        commands=("accelerate-launch",),
        modules=("accelerate.commands.launch",),
        subcommand=("accelerate", "launch"),
        pattern="accelerate ",
        output_options=("log-dir",),
        traits=Traits(forks_its_ranks=True, implies_torch=True, sets_visibility=True),
    ),
    "horovodrun": Launcher(
        commands=("horovodrun",),
        modules=("horovod.runner.launch",),
        pattern="horovodrun",
        output_options=("output-filename", "timeline-filename", "autotune-log-file"),
        traits=Traits(
            implies_horovod=True, serves_horovod=True, finds_own_interface=True, local_rank_code="hvd.local_rank()"
        ),
    ),
    "mpirun": Launcher(
        commands=("mpirun", "mpiexec", "orterun"),
        pattern="mpirun",
        output_options=(
            "output-filename",
            "xml-file",
            "report-pid",
            "report-uri",
            "outfile-pattern",
            "errfile-pattern",
        ),
        is_written_in_python=False,
        leaves_rendezvous_to_the_program=True,
        traits=Traits(implies_mpi=True, serves_horovod=True, local_rank_code="local_rank"),
    ),
    "srun": Launcher(
        commands=("srun",),
        output_options=("output", "error", "o", "e"),
        is_written_in_python=False,
        leaves_rendezvous_to_the_program=True,
        traits=Traits(serves_horovod=True, is_scheduler=True, local_rank_code='int(os.environ["SLURM_LOCALID"])'),
    ),
    "vllm": Launcher(
        modules=(
            "vllm.entrypoints.openai.api_server",
            "vllm.entrypoints.api_server",
            "vllm.entrypoints.launchers.api_server.entry",
        ),
        subcommand=("vllm", "serve"),
        pattern="vllm",
        traits=Traits(forks_its_ranks=True, implies_torch=True),
    ),
    "sglang": Launcher(
        modules=("sglang.launch_server",),
        subcommand=("sglang", "serve"),
        pattern="sglang",
        traits=Traits(forks_its_ranks=True, implies_torch=True),
    ),
    "ray": Launcher(subcommand=("ray", "job", "submit"), traits=Traits(forks_its_ranks=True)),
}
# The commands that only wrap one of those, with their subcommands that train. plan/frameworks.py reads them.
FRAMEWORK_COMMANDS = {
    "llamafactory-cli": ("train",),
    "lmf": ("train",),
    "tune": ("run",),
    "axolotl": ("train",),
    "trl": ("sft", "dpo", "grpo", "kto", "rloo", "reward", "distillation"),
}

_COMMANDS = {command: name for name, launcher in LAUNCHERS.items() for command in launcher.commands}
_MODULES = {module: name for name, launcher in LAUNCHERS.items() for module in launcher.modules}
_SUBCOMMANDS = {launcher.subcommand: name for name, launcher in LAUNCHERS.items() if launcher.subcommand}
_BUILDS = ("", ".hydra", ".mpich", ".openmpi")  # Debian installs each MPI's mpirun under a name of its own
# The names by which a shell finds a launcher. `python -m torch.distributed.run` is found as python.
COMMAND_NAMES = frozenset(
    {
        *_COMMANDS,
        *(words[0] for words in _SUBCOMMANDS),
        *FRAMEWORK_COMMANDS,
        *(name + build for name in ("mpirun", "mpiexec") for build in _BUILDS),
    }
)


def launcher_of(plan: Plan) -> Launcher:
    """Its row of the table; the defaults where the launcher is unknown."""
    return LAUNCHERS.get(plan.launcher or "", Launcher())


def mentions_a_launcher(text: str) -> bool:
    return any(launcher.pattern and re.search(launcher.pattern, text) for launcher in LAUNCHERS.values())


def output_paths(words: Sequence[str]) -> list[str]:
    """What the launchers among these words make. They may be nested, so the options of all of them count."""
    parts = [part for word in words for part in word.split("=", 1)]
    options = {option for launcher in LAUNCHERS.values() for option in launcher.output_options}
    pairs = itertools.pairwise(parts)
    return [path for flag, path in pairs if flag.startswith("-") and flag.lstrip("-").replace("_", "-") in options]


def with_traits(plan: Plan) -> Plan:
    """For a plan whose launcher is settled."""
    port = plan.port
    if port and "torch.distributed.launch" in plan.argv:  # before torch 1.9 it had no store of its own
        port = replace(port, only_passed_on=True)
    copies_files = any(word.startswith(("--preload", "--bcast")) for word in plan.argv)  # Open MPI's, and srun's
    return replace(plan, port=port, copies_files=copies_files, traits=launcher_of(plan).traits)


def recognise(argv: Sequence[str], context: Context) -> tuple[Launch, int] | None:
    """The launcher, and the index of the last word of its name."""
    start = 0
    python: tuple[str, ...] = ()
    if is_python(argv[0]):
        command = read_python_command(argv, 1)
        start, path = command.arguments_at - 1, context.which(argv[0]) or (argv[0] if context.opaque else None)
        python = (path,) if path else ()
        if command.kind == "module" and command.target in _MODULES:
            return Launch(_MODULES[command.target], 0, own_python=python), start
        if command.kind != "script":
            return None
    name = re.sub(r"\.(hydra|mpich|openmpi)$", "", os.path.basename(argv[start]))
    for words, launcher in _SUBCOMMANDS.items():
        if (name, *argv[start + 1 : start + len(words)]) == words:
            return Launch(launcher, 0, own_python=python), start + len(words) - 1
    return (Launch(_COMMANDS[name], 0, own_python=python), start) if name in _COMMANDS else None


def is_a_framework(argv: Sequence[str]) -> bool:
    return "".join(argv[1:2]) in FRAMEWORK_COMMANDS.get(os.path.basename(argv[0]), ())


def read_launcher(argv: Sequence[str], start: int, context: Context, launch: Launch) -> None:
    importlib.import_module(f"launchcheck.plan.launchers.{launch.launcher}").read(argv, start, context, launch)
