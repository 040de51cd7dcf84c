"""Reads a command from the outside in: wrappers, scripts and launchers, down to the program."""

import os
import re
import shlex
import stat
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from launchcheck.model.codec import field_names
from launchcheck.model.plan import (
    PROBE,
    UNKNOWN,
    VISIBLE,
    Master,
    Mistake,
    Plan,
    Port,
    Rank,
    in_place_of_probe,
)
from launchcheck.model.program import Program, ProgramKind
from launchcheck.plan.context import Context, Launch, NotOurs, Refused, Unreadable
from launchcheck.plan.interpreter import is_python, script_python, shebang
from launchcheck.plan.launchers.table import COMMAND_NAMES, read_launcher, recognise, with_traits
from launchcheck.plan.nesting import nest
from launchcheck.plan.remote import master_at
from launchcheck.plan.scripts import Script, as_script
from launchcheck.plan.target import find_program, misplaced_options, missing_command
from launchcheck.plan.tasks import own_task
from launchcheck.plan.wrappers import unwrap

_DEEPEST = 24
_START_WORKERS = ("vllm", "sglang", "ray", "tune", "llamafactory-cli", "lm_eval", "axolotl", "swift", "trl", "composer")
_VARIABLES_THAT_MATTER = re.compile(
    r"(CUDA|NVIDIA|NCCL|GLOO|HOROVOD|TORCH|PYTORCH|PET|MASTER|OMP|OMPI_COMM_WORLD)_\w+|(LOCAL_)?(RANK|WORLD_SIZE)"
    r"|SLURM_(JOB_ID|JOB_NAME|NTASKS|PROCID|LOCALID|(STEP_|JOB_)?GPUS\w*|TRES_\w+)|PBS_(JOBID|GPUFILE)|NGPUS|LSB_JOBID"
    r"|KUBERNETES_SERVICE_HOST|LD_LIBRARY_PATH|PYTHONPATH"
)


def make_plan(argv: Sequence[str], context: Context) -> Plan:
    plan, task = _read(argv, context), own_task(context.env)
    if plan.launcher == "python" and plan.program and _may_be_a_launcher(plan.program) and not task:
        name = os.path.basename(plan.program.name)
        return Plan(
            plan.argv,
            env=plan.env,
            mistakes=plan.mistakes,
            not_understood=(name,),
            container=plan.container,
            script=plan.script,
        )
    if plan.script_because and not plan.static_because:
        plan = replace(plan, static_because=f"{plan.script_because}; {_way_to_check(plan)}")
    if plan.program and (misread := _misread_program(plan.program)):
        plan = replace(plan, not_understood=(*plan.not_understood, misread))
    if task and plan.launcher == "python" and not plan.static_because:
        plan = replace(plan, ranks=(replace(plan.ranks[0], local_rank=task.local_rank),), task_of=task.launcher)
    if any(UNKNOWN in (plan.variable(rank, VISIBLE) or "") for rank in plan.ranks[:1]):
        plan = replace(plan, not_understood=(*plan.not_understood, f"the value of {VISIBLE}"))
    if any(map(_is_a_pipe, (context.path(word.rpartition("=")[2]) for word in (*plan.launcher_argv, *plan.wrappers)))):
        plan = replace(plan, static_because=plan.static_because or "the launcher reads a pipe, and can do so only once")
    if UNKNOWN in "".join((*plan.launcher_argv, *plan.wrappers)) and not plan.static_because:
        plan = replace(
            plan,
            static_because=f"only running the script would tell the command; {_way_to_check(plan)}",
        )
    plan = replace(
        plan,
        port=plan.port or _port_from_variable(plan),
        master=plan.master or _master(plan),
        unnamed_hosts=tuple(host for host in plan.hosts if host in context.placeholders),
    )
    return with_traits(plan)


def _is_a_pipe(path: str) -> bool:
    try:
        return stat.S_ISFIFO(os.stat(path).st_mode)
    except (OSError, ValueError):
        return False


def _way_to_check(plan: Plan) -> str:
    script = plan.script
    if script and script.reads_bash_env and not any(each.out_of_reach for each in script.launches[:1]):
        return f"to check it as it starts: {shlex.join(['launchcheck', *plan.argv])}"
    return f"put launchcheck in front of {plan.script_line}"


def variables_that_matter(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if _VARIABLES_THAT_MATTER.fullmatch(name)}


def _may_be_a_launcher(program: Program) -> bool:
    """An installed command may be one that we do not know, even if it is written in Python."""
    is_installed = program.kind == ProgramKind.SCRIPT and os.path.basename(os.path.dirname(program.name)) == "bin"
    return program.kind == ProgramKind.OTHER or (is_installed and not program.name.endswith(".py"))


def _misread_program(program: Program) -> str | None:
    """What was taken for the program may be a word that is not known, or something that runs the real one."""
    name = os.path.basename(program.name)
    if UNKNOWN in name:
        return f"the program, {name}"
    words = [os.path.basename(word) for word in program.arguments]
    operands = [
        word for before, word in zip(["--", *words], words, strict=False) if before == "--" or before[:1] != "-"
    ]
    names_a_launcher = any(word in COMMAND_NAMES - {"ds"} for word in operands)
    names_a_program = any(is_python(word) or word in COMMAND_NAMES or word.endswith((".py", ".sh")) for word in words)
    if names_a_launcher or (_may_be_a_launcher(program) and (names_a_program or name in _START_WORKERS)):
        return f"{name}, which may start the real program"
    return None


def _read(argv: Sequence[str], context: Context) -> Plan:
    base = Plan(
        tuple(argv),
        env=variables_that_matter(context.env),
        container=context.container,
        left_out=context.left_out,
        written=tuple(sorted(context.written)),
    )
    if context.depth > _DEEPEST:
        return replace(base, not_understood=("a command that is nested so deeply",))
    if context.finds_two(argv[0]):
        return replace(base, not_understood=(f"which {argv[0]} is meant, since only bash expands the ~ in PATH",))
    context = replace(context, depth=context.depth + 1)
    try:
        return _read_first_word(base, context)
    except Refused as refusal:
        return _refused(base, refusal, context)


def _refused(base: Plan, refusal: Refused, context: Context) -> Plan:
    """A refusal that rests on a value or a file which could not be known is none."""
    may_come = isinstance(refusal, Unreadable) and (context.container or context.left_out or UNKNOWN in context.cwd)
    if UNKNOWN in str(refusal) or may_come or isinstance(refusal, NotOurs):
        subject = re.search(rf"(?<=cannot read )[^:]*|(-\S+[ =])?\S*{UNKNOWN}\S*", str(refusal))
        return replace(base, not_understood=(*base.not_understood, subject[0] if subject else str(refusal)))
    return replace(base, mistakes=(*base.mistakes, refusal.mistake))


def _read_first_word(base: Plan, context: Context) -> Plan:
    argv = base.argv
    if recognised := recognise(argv, context):
        plan = _launcher(base, *recognised, context)
        if _is_a_sites_own(argv[0], recognised[0].launcher, context):
            return replace(plan, mistakes=tuple(replace(each, certain=False) for each in plan.mistakes))
        return plan
    if wrapper := unwrap(argv, context):
        words = argv[wrapper.command_at :]
        supplied = ("python",) * (wrapper.runs_scripts and words[0].endswith(".py"))
        inner = _read((*supplied, *words), wrapper.context)
        inner = replace(inner, not_understood=(*wrapper.unknown, *inner.not_understood))
        if inner.script and not wrapper.suits_the_hook:
            launches = [replace(each, out_of_reach=f"{argv[0]} runs that script") for each in inner.script.launches]
            inner = replace(inner, script=replace(inner.script, reads_bash_env=False, launches=tuple(launches)))
        return _inside(base, inner, wrapper.words, wrapper.command_at, context.env, wrapper.context.env)
    if os.path.basename(argv[0]) == "sbatch":
        return _batch(base, context)
    script = as_script(argv, context)
    return _script(base, script, context) if script else _program(base, context)


def _is_a_sites_own(word: str, launcher: str, context: Context) -> bool:
    """A script in the place of Python, or of a launcher that is written in it, may do anything with the arguments."""
    if word in map(os.path.basename, context.written):
        return True
    path = context.which(word)
    if path is None or launcher in ("mpirun", "srun") or (is_python(word) and not shebang(path)):
        return False
    return not (script_python(path, context) or os.path.basename(os.path.dirname(path)) == "shims")


def _program(base: Plan, context: Context) -> Plan:
    launch = Launch("python", 0)
    program = find_program(base.argv, launch, context)
    ranks = (Rank(0, 0, context.node.host),)
    base = replace(base, rehearsal_argv=(PROBE, *base.argv))
    if is_python(base.argv[0]) and _is_a_sites_own(base.argv[0], "python", context):
        launch.mistakes = [replace(each, certain=False) for each in launch.mistakes]
    return replace(base, launcher="python", world_size=1, ranks=ranks, program=program, mistakes=tuple(launch.mistakes))


def _inside(
    base: Plan, inner: Plan, words: Sequence[str], offset: int, before: Mapping[str, str], after: Mapping[str, str]
) -> Plan:
    """The plan of `inner`, as a wrapper or a script runs it."""
    # A search path is left out: a module or an activation may have changed it in ways that are not known here.
    changed = {
        name: value for name, value in after.items() if before.get(name) != value and not name.endswith(("PATH", "PWD"))
    }
    changed = {name: value for name, value in changed.items() if UNKNOWN not in value or name == VISIBLE}
    where, remote = inner.rank_count, inner.remote
    forwarded = {name: value for name, value in changed.items() if remote is None or remote.passes(name)}

    def with_changes(rank: Rank) -> Rank:
        return replace(rank, env=(changed if remote is None or rank.host == remote.origin else forwarded) | rank.env)

    if remote and remote.relaunch and offset < len(base.argv):
        remote = replace(remote, relaunch=(*base.argv[:offset], *remote.relaunch))
    return replace(
        inner,
        argv=base.argv,
        remote=remote,
        ranks=tuple(map(with_changes, inner.ranks)) if changed else inner.ranks,
        wrappers=(*words, *inner.wrappers),
        rehearsal_argv=(*words, *inner.rehearsal_argv),
        launcher_argv=(*words, *inner.launcher_argv) if inner.launcher_argv else (),
        rank_count=where and replace(where, index=where.index + offset),
    )


def _script(base: Plan, script: Script, context: Context) -> Plan:
    from launchcheck.plan.shell.plan import read_script, why_not_probed, words_that_recreate

    reading = read_script(script, context)
    run, planned = reading.run, reading.planned
    if planned is None:
        return replace(base, not_understood=reading.doubts, script=run)
    inner = _read(planned.argv, replace(planned.context, depth=context.depth))
    first, *others = run.launches
    if others or not inner.script_line:
        place = f"the launch on line {first.line} of {first.script}"
        inner = replace(inner, script_line=place, other_launches=tuple(each.line for each in others))
    inner = replace(
        inner,
        script=run,
        not_understood=inner.not_understood + reading.doubts,
        mistakes=(*run.mistakes, *inner.mistakes),
        script_because=inner.script_because or why_not_probed(planned),
    )
    words = words_that_recreate(planned, context.env, context.cwd)
    # No word of this command holds the number of ranks any more.
    return _inside(base, inner, words, len(base.argv), context.env, planned.context.env)


def _batch(base: Plan, context: Context) -> Plan:
    from launchcheck.plan.slurm.sbatch import read_batch

    launch = Launch("sbatch", 0)
    read = read_batch(base.argv, context, launch)
    plan = _script(base, *read) if read else None
    if plan is None or not plan.script_line:
        return replace(base, mistakes=tuple(launch.mistakes), not_understood=("a batch script with no launch line",))
    if plan.group and plan.group.least_hosts > 1:
        message = (
            f"{plan.launcher} waits for {plan.group.least_hosts} hosts, and a batch script runs on the first one only"
        )
        launch.mistakes.append(
            Mistake(
                "rendezvous-timeout", message, f"put srun in front of {plan.script_line}", certain=not plan.left_out
            )
        )
    return replace(
        plan,
        script=plan.script and replace(plan.script, reads_bash_env=False),
        group=None,
        port=None,
        remote=None,
        static_because="the job has no allocation yet; to check its nodes, put launchcheck on its launch line",
        gpu_flag=plan.gpu_flag or launch.gpu_flag,
        gpus_per_host=plan.gpus_per_host or launch.gpus_per_host,
        layout_guessed=plan.layout_guessed or launch.layout_guessed,
        mistakes=(*launch.mistakes, *plan.mistakes),
        not_understood=(*launch.not_understood, *plan.not_understood),
    )


def _launcher(base: Plan, launch: Launch, start: int, context: Context) -> Plan:
    argv = base.argv
    try:
        read_launcher(argv, start, context, launch)
    except Refused as refusal:
        return _refused(
            replace(base, launcher=launch.launcher, not_understood=tuple(launch.not_understood)), refusal, context
        )
    if context.which(argv[0]) is None:
        launch.mistakes += missing_command(argv[0], context)
    launch.launcher_argv[:0] = argv[:start] if launch.launcher_argv else ()
    launch.container = launch.container or context.container
    inner = replace(
        context,
        cwd=context.path(launch.program_cwd) if launch.program_cwd else context.cwd,
        container=launch.container,
        opaque=context.opaque or bool(launch.container),
    )
    runs_a_command = launch.python is None and launch.program_at < len(argv)
    program = None if runs_a_command else find_program(argv, launch, inner)
    launch.mistakes += misplaced_options(argv, launch, program)
    shared = {name: getattr(launch, name) for name in field_names(Plan) if hasattr(launch, name)}
    frozen: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value for name, value in shared.items()
    }
    in_each_task = in_place_of_probe(launch.launcher_argv, (PROBE, *argv[launch.program_at :]))
    rehearsal = in_each_task if launch.launcher_argv.count(PROBE) == 1 else (PROBE, *argv)
    plan = replace(base, program=program, rehearsal_argv=rehearsal, **frozen)
    return nest(plan, launch, inner, _read) if runs_a_command else plan


def _port_from_variable(plan: Plan) -> Port | None:
    """A program may or may not listen on the MASTER_PORT that it is handed."""
    value = (plan.variable(plan.ranks[0], "MASTER_PORT") if plan.ranks else None) or ""
    if plan.launcher not in ("python", "mpirun", "srun") or "RANK" in plan.env or not re.fullmatch("[0-9]{1,5}", value):
        return None
    return Port(int(value), f"MASTER_PORT={value}", "MASTER_PORT={}", certain=False) if 0 < int(value) < 65536 else None


def _master(plan: Plan) -> Master | None:
    """As with the port, the program may not use it."""
    if plan.remote is None or plan.launcher not in ("mpirun", "srun"):
        return None
    address, port = (plan.variable(plan.ranks[0], name) for name in ("MASTER_ADDR", "MASTER_PORT"))
    return master_at(address, port or "29500", certain=False) if address else None
