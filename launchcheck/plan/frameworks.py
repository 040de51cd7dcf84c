"""Commands of training frameworks that only wrap a launcher. Each is read as the launcher's command that it runs."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from launchcheck.model.plan import PROBE, UNKNOWN, Plan
from launchcheck.model.program import Import, Program, ProgramKind, TorchGroup
from launchcheck.plan.context import Context
from launchcheck.plan.interpreter import installed_file_has, launcher_python
from launchcheck.plan.launchers import accelerate, torchrun
from launchcheck.plan.options import Given, Options
from launchcheck.plan.target import missing_command

_TORCHRUN, _ACCELERATE = ("-m", "torch.distributed.run"), ("-m", "accelerate.commands.launch")
Words = Sequence[str]


class Framework(NamedTuple):
    package: str
    # From the words after the subcommand, and the command's Python: the launcher with its options, as arguments of Python.
    # Empty for one process with no launcher, and None where the command does not tell.
    launcher: Callable[[Words, Words, Context], Words | None]


def _llamafactory(_words: Words, _python: Words, context: Context) -> Words | None:
    """Source: llamafactory/launcher.py of 0.9.5."""
    env, gpus = context.env, context.count_gpus(context.env)

    def is_on(*names: str) -> bool:
        return any(env.get(name, "").lower() in ("true", "y", "1") for name in names)

    if is_on("USE_RAY", "USE_KT", "USE_V1") or (gpus is None and "NPROC_PER_NODE" not in env):
        return None
    if not is_on("FORCE_TORCHRUN", "USE_MCA") and (gpus or 0) < 2:
        return None if gpus is None else ()
    address, port, hosts = env.get("MASTER_ADDR", "127.0.0.1"), env.get("MASTER_PORT", "0"), env.get("NNODES", "1")
    words = [*_TORCHRUN, "--nproc_per_node", env.get("NPROC_PER_NODE", str(gpus))]
    if "RDZV_ID" not in env:
        words += ["--nnodes", hosts, "--node_rank", env.get("NODE_RANK", "0")]
        return [*words, "--master_addr", address, "--master_port", port]
    if "MIN_NNODES" in env and "MAX_NNODES" in env:
        hosts = f"{env['MIN_NNODES']}:{env['MAX_NNODES']}"
    words += ["--nnodes", hosts, "--rdzv_id", env["RDZV_ID"]]
    return [*words, "--rdzv_backend", "c10d", "--rdzv_endpoint", f"{address}:{port}"]


def _torchtune(words: Words, _python: Words, _context: Context) -> Words | None:
    """Source: torchtune/_cli/run.py of 0.6.1."""
    options = torchrun.OPTIONS.parse(words, 0)
    if not options.end:
        return ()
    return [*_TORCHRUN, *words[: options.end], *(() if options.last("rdzv-endpoint") else ("--standalone",))]


def _axolotl(words: Words, _python: Words, _context: Context) -> Words | None:
    """Source: axolotl/cli/utils/train.py of 0.21. What follows -- is the launcher's."""
    end = list(words).index("--") if "--" in words else len(words)
    table = Options(
        "--launcher= --num-processes= --main-process-port= --cloud= --sweep= --use-ray --no-accelerate", "pflag"
    )
    options, launchers_words = table.pick(words[:end], 0), words[end + 1 :]
    kind = options.text("launcher", "accelerate")
    if options.last("cloud", "sweep", "use-ray") or kind not in ("accelerate", "torchrun", "python"):
        return None
    if kind == "python" or options.last("no-accelerate"):
        return ()
    if kind == "accelerate":
        return [*_ACCELERATE, *_spelled(options.every("num-processes", "main-process-port")), *launchers_words]
    text = " ".join(launchers_words)
    needs_c10d = "--rdzv_endpoint" in text and "--rdzv_backend" not in text
    return [*_TORCHRUN, *launchers_words, *(("--rdzv_backend", "c10d") if needs_c10d else ())]


def _trl(words: Words, python: Words, context: Context) -> Words | None:
    """Source: trl/cli/commands/training.py of 1.20. Earlier releases always go through accelerate."""
    for_accelerate = Options(_TRLS_ACCELERATE_OPTIONS, "pflag").pick(words, 0)
    for_torchrun = Options(_TRLS_TORCHRUN_OPTIONS, "pflag").pick(words, 0)
    config = for_accelerate.last("config-file")
    if for_accelerate.last("config") or (config and not context.files.isfile(context.path(config.value))):
        return None  # those files may hold the launcher's options, and one of trl's own may be meant
    prefers_torchrun = installed_file_has(python, "trl/cli/commands/training.py", b"torch.distributed.run", context)
    has_a_default = context.files.isfile(accelerate.default_config(context))
    if for_accelerate.given or not (for_torchrun.given or (prefers_torchrun and not has_a_default)):
        return [*_ACCELERATE, *_spelled(for_accelerate.given)]
    gpus = context.count_gpus(context.env)
    if gpus is None and not for_torchrun.last("nproc-per-node"):
        return None
    if not for_torchrun.given and (gpus or 0) < 2:
        return ()
    return [*_TORCHRUN, "--nproc_per_node", str(gpus or 1), *_spelled(for_torchrun.given)]


_TRLS_ACCELERATE_OPTIONS = """
    --config-file|--accelerate-config= --config= --num-processes= --num-machines= --machine-rank= --main-process-ip=
    --main-process-port= --gpu-ids= --multi-gpu --use-deepspeed --use-fsdp
"""
_TRLS_TORCHRUN_OPTIONS = """
    --nproc-per-node= --nnodes= --node-rank= --master-addr= --master-port= --rdzv-backend= --rdzv-endpoint= --rdzv-id=
    --standalone
"""


def _spelled(options: Sequence[Given]) -> list[str]:
    """With underscores, which every release knows."""
    return [word for option in options for word in ("--" + option.name.replace("-", "_"), *option.values)]


# By command; the subcommands that train are in plan/launchers/table.py.
_FRAMEWORKS = {
    "llamafactory-cli": Framework("llamafactory", _llamafactory),
    "lmf": Framework("llamafactory", _llamafactory),
    "tune": Framework("torchtune", _torchtune),
    "axolotl": Framework("axolotl", _axolotl),
    "trl": Framework("trl", _trl),
}


def read_framework(base: Plan, context: Context, read: Callable[[Words, Context], Plan]) -> Plan:
    argv, name = base.argv, os.path.basename(base.argv[0])
    framework, python = _FRAMEWORKS[name], launcher_python(argv[0], context)
    missing = () if context.which(argv[0]) else tuple(missing_command(argv[0], context))
    is_known = not any(word.startswith(UNKNOWN + "@") or word in ("-h", "--help") for word in argv)
    launcher = framework.launcher(argv[2:], python, context) if is_known else None
    if launcher is None:
        return replace(base, mistakes=missing, not_understood=(f"{name} {argv[1]} with these options",))
    plan = read(
        [*(python or ["python"]), *launcher, "-m", framework.package],
        replace(context, opaque=context.opaque or not python),
    )
    program = plan.program and Program(
        ProgramKind.PACKAGED,
        framework.package,
        plan.program.interpreter,
        imports=(Import(framework.package, certain=False), Import("torch", certain=True)),
        arguments=argv[2:],
        cwd=context.cwd,
        surroundings=plan.program.surroundings,
        group=TorchGroup("default", name, certain=False, reached=bool(launcher)),
        arguments_unread=f"{name} reads them, and its recipe",
    )
    mistakes = (*missing, *plan.mistakes)
    return replace(plan, argv=argv, program=program, mistakes=mistakes, rank_count=None, rehearsal_argv=(PROBE, *argv))
