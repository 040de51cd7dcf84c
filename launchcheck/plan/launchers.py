"""Recognises a launcher's name, and has its module read the command."""

import importlib
import os
import re
from collections.abc import Sequence

from launchcheck.plan.context import Context, Launch
from launchcheck.plan.interpreter import is_python, read_python_command

# Command or module → launcher, whose reader is the module of that name here.
_COMMANDS = {
    "horovodrun": "horovodrun", "torchrun": "torchrun", "mpirun": "mpirun", "mpiexec": "mpirun", "orterun": "mpirun",
    "srun": "srun", "deepspeed": "deepspeed", "ds": "deepspeed", "accelerate-launch": "accelerate",
}  # fmt: skip
_MODULES = {
    "torch.distributed.run": "torchrun",
    "torch.distributed.launch": "torchrun",
    "horovod.runner.launch": "horovodrun",
    "deepspeed.launcher.runner": "deepspeed",
    "accelerate.commands.launch": "accelerate",
}
_BUILDS = ("", ".hydra", ".mpich", ".openmpi")  # Debian installs each MPI's mpirun under a name of its own
# The names by which a shell finds a launcher. `python -m torch.distributed.run` is found as python.
COMMAND_NAMES = frozenset(
    {*_COMMANDS, "accelerate", *(name + build for name in ("mpirun", "mpiexec") for build in _BUILDS)}
)


def recognise(argv: Sequence[str], context: Context) -> tuple[Launch, int] | None:
    """The launcher, and the index of the last word of its name."""
    start = 0
    python: tuple[str, ...] = ()
    if is_python(argv[0]):
        command = read_python_command(argv, 1)
        start, path = command.arguments_at - 1, context.which(argv[0]) or (argv[0] if context.opaque else None)
        python = (path,) if path else ()
        if command.kind != "script":
            return (
                (Launch(_MODULES[command.target], 0, own_python=python), start)
                if command.kind == "module" and command.target in _MODULES
                else None
            )
    name = re.sub(r"\.(hydra|mpich|openmpi)$", "", os.path.basename(argv[start]))
    if name == "accelerate" and list(argv[start + 1 : start + 2]) == ["launch"]:
        return Launch("accelerate", 0, own_python=python), start + 1
    return (Launch(_COMMANDS[name], 0, own_python=python), start) if name in _COMMANDS else None


def read_launcher(argv: Sequence[str], start: int, context: Context, launch: Launch) -> None:
    importlib.import_module(f"launchcheck.plan.{launch.launcher}").read(argv, start, context, launch)
