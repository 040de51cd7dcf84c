"""Reads a command from the outside in: wrappers, scripts and launchers, down to the program."""

import functools
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from launchcheck.model.codec import field_names
from launchcheck.model.plan import PROBE, Mistake, Plan, Rank, in_place_of_probe
from launchcheck.plan.context import Context, Launch
from launchcheck.plan.doubts import (
    doubt_about_program,
    launch_within,
    may_be_a_launcher,
    may_be_a_wrapper_script,
    way_to_check,
    with_doubt,
    with_programs_elsewhere,
    with_refusal,
    with_unknown_words,
)
from launchcheck.plan.enclosing import enclosed
from launchcheck.plan.groups import with_hosts_allocated
from launchcheck.plan.interpreter import is_python
from launchcheck.plan.launchers.table import (
    LAUNCHERS,
    PLAIN_PYTHON,
    is_a_framework,
    read_launcher,
    recognise,
    with_traits,
)
from launchcheck.plan.nesting import nest
from launchcheck.plan.refusals import Refused
from launchcheck.plan.rendezvous import master_from_variables, port_from_variables
from launchcheck.plan.scripts import Script, as_script
from launchcheck.plan.target import find_program, misplaced_options, missing_command
from launchcheck.plan.tasks import own_task
from launchcheck.plan.wrappers import Unwrapped, container_command, unwrap

if TYPE_CHECKING:
    from launchcheck.plan.containers.command import ContainerCommand

_DEEPEST = 24
_DEPEND_ON_THE_HOSTS = ("not-enough-slots", "duplicate-gpu")
_VARIABLES_THAT_MATTER = re.compile(
    r"(CUDA|NVIDIA|NCCL|GLOO|HOROVOD|TORCH|PYTORCH|PET|MASTER|OMP|JAX|XLA|OMPI_COMM_WORLD)_\w+|(LOCAL_)?(RANK|WORLD_SIZE)"
    r"|SLURM_(JOB_ID|JOB_NAME|NTASKS(_PER_NODE)?|PROCID|LOCALID|(STEP_|JOB_)?GPUS\w*|TRES_\w+)|PBS_(JOBID|GPUFILE)|NGPUS|LSB_JOBID"
    r"|KUBERNETES_SERVICE_HOST|LD_LIBRARY_PATH|PYTHONPATH"
)


def make_plan(argv: Sequence[str], context: Context) -> Plan:
    plan = _plan(argv, context)
    if plan.script and plan.not_understood and not context.stops_at_containers:
        assumed = _plan(argv, replace(context, may_assume=True))
        # What becomes of a launch that fails its check must not rest on an assumption.
        return plan if assumed.not_understood else replace(assumed, script=plan.script)
    return plan


def _plan(argv: Sequence[str], context: Context) -> Plan:
    plan, task = _read(argv, context), own_task(context.env)
    has_no_launcher = plan.launcher == PLAIN_PYTHON
    if has_no_launcher and plan.program and may_be_a_launcher(plan.program) and not task:
        return _unknown_launcher(plan, os.path.basename(plan.program.name))
    if plan.script_because and not plan.static_because:
        plan = replace(plan, static_because=f"{plan.script_because}; {way_to_check(plan)}")
    if plan.program and (doubt := doubt_about_program(plan.program)):
        plan = with_doubt(plan, doubt)
    if task and has_no_launcher and not plan.static_because:
        plan = replace(plan, ranks=(replace(plan.ranks[0], local_rank=task.local_rank),), task_of=task.launcher)
    return _completed(with_unknown_words(plan, context), context)


def _unknown_launcher(plan: Plan, name: str) -> Plan:
    """Keeps only what holds whichever ranks that command starts."""
    return Plan(
        plan.argv,
        env=plan.env,
        mistakes=plan.mistakes,
        not_understood=(name,),
        container=plan.container,
        container_run=plan.container_run,
        script=plan.script,
    )


def _completed(plan: Plan, context: Context) -> Plan:
    """Adds what can be told only once the whole command has been read."""
    plan = replace(
        plan,
        port=plan.port or port_from_variables(plan),
        master=plan.master or master_from_variables(plan),
        unnamed_hosts=tuple(host for host in plan.hosts if host in context.placeholders),
    )
    return with_traits(with_hosts_allocated(plan, context))


def variables_that_matter(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if _VARIABLES_THAT_MATTER.fullmatch(name)}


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
        return with_refusal(base, refusal, context)


def _read_first_word(base: Plan, context: Context) -> Plan:
    argv = base.argv
    if recognised := recognise(argv, context):
        launch, start = recognised
        plan = _launcher(base, launch, start, context)
        for word in (argv[0], *(launch.python or ())[:1]):
            if may_be_a_wrapper_script(word, launch.launcher, context):
                return _behind_a_script(plan, word)
        return plan
    if is_a_framework(argv):
        from launchcheck.plan.frameworks import read_framework

        return read_framework(base, context, _read)
    if command := container_command(argv, context):
        return _contained(base, command, context)
    if wrapper := unwrap(argv, context):
        return _wrapped(base, wrapper, context)
    if os.path.basename(argv[0]) == "sbatch":
        return _batch(base, context)
    script = as_script(argv, context)
    if script:
        return _script(base, script, context)
    at = launch_within(argv) if context.may_assume and context.in_task and not is_python(argv[0]) else None
    return _in_a_sites_wrapper(base, at, context) if at else _program(base, context)


def _in_a_sites_wrapper(base: Plan, at: int, context: Context) -> Plan:
    """It is taken for a container that cannot be entered."""
    name = os.path.basename(base.argv[0])
    inner = _read(base.argv[at:], replace(context, container=name, opaque=True))
    assumptions = (f"{name} only runs the command that it is given", *inner.assumptions)
    return replace(inner, argv=base.argv, rank_count=None, assumptions=assumptions)


def _contained(base: Plan, command: "ContainerCommand", context: Context) -> Plan:
    from launchcheck.plan.containers.inside import read_inside

    plan, runtime = read_inside(base, command, context, _read), command.container.command[0]
    missing = [] if context.which(runtime) else missing_command(runtime, context)
    return replace(plan, mistakes=(*missing, *plan.mistakes))


def _wrapped(base: Plan, wrapper: Unwrapped, context: Context) -> Plan:
    words = base.argv[wrapper.command_at :]
    if wrapper.runs_scripts and words[0].endswith(".py"):
        words = ("python", *words)
    inner = _read(words, wrapper.context)
    if wrapper.unknown:  # what was taken for the command may be that option's value
        mistakes = tuple(replace(each, certain=False) for each in inner.mistakes)
        inner = replace(inner, mistakes=mistakes, not_understood=(*wrapper.unknown, *inner.not_understood))
    if inner.script and not wrapper.suits_the_hook:
        launches = [replace(each, out_of_reach=f"{base.argv[0]} runs that script") for each in inner.script.launches]
        inner = replace(inner, script=replace(inner.script, reads_bash_env=False, launches=tuple(launches)))
    return enclosed(base, inner, wrapper.words, wrapper.command_at, context.env, wrapper.context.env)


def _program(base: Plan, context: Context) -> Plan:
    launch = Launch(PLAIN_PYTHON, 0)
    program = find_program(base.argv, launch, context)
    ranks = (Rank(0, 0, context.node.host),)
    base = replace(base, rehearsal_argv=(PROBE, *base.argv))
    plan = replace(
        base, launcher=PLAIN_PYTHON, world_size=1, ranks=ranks, program=program, mistakes=tuple(launch.mistakes)
    )
    is_wrapped = is_python(base.argv[0]) and may_be_a_wrapper_script(base.argv[0], PLAIN_PYTHON, context)
    return _behind_a_script(plan, base.argv[0]) if is_wrapped else plan


def _behind_a_script(plan: Plan, word: str) -> Plan:
    """A script in the place of Python or of a launcher may change the folder, the files and the arguments."""
    return replace(
        plan,
        mistakes=tuple(replace(each, certain=False) for each in plan.mistakes),
        left_out=plan.left_out or f"{os.path.basename(word)} is a script, which was not read",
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
        mistakes=(*run.mistakes, *planned.failures, *inner.mistakes),
        assumptions=(*script.assumptions(context.left_out), *planned.assumptions, *inner.assumptions),
        script_because=inner.script_because or why_not_probed(planned),
    )
    words = words_that_recreate(planned, context.env, context.cwd)
    # The launch is inside the script, so its offset lies past this command's last word.
    return enclosed(base, inner, words, len(base.argv), context.env, planned.context.env)


def _batch(base: Plan, context: Context) -> Plan:
    from launchcheck.plan.slurm.sbatch import read_batch

    launch = Launch("sbatch", 0)
    read = read_batch(base.argv, context, launch)
    plan = _script(base, *read) if read else None
    if plan is None or not plan.script_line:
        return replace(base, mistakes=tuple(launch.mistakes), not_understood=("a batch script with no launch line",))
    if launch.layout_guessed:
        plan = replace(plan, mistakes=tuple(map(_with_hosts_guessed, plan.mistakes)))
    if plan.group and plan.group.least_hosts > 1 and not _may_start_its_peers(plan):
        message = (
            f"{plan.launcher} waits for {plan.group.least_hosts} hosts, and a batch script runs on the first one only"
        )
        # If the job has too few hosts anyway, the others may come from other jobs.
        is_certain = not plan.left_out and all(each.code != "not-enough-slots" for each in plan.mistakes)
        # Whatever follows a launch in the background may start them.
        is_certain &= not (plan.script and any(each.handled for each in plan.script.launches[:1]))
        mistake = Mistake("rendezvous-timeout", message, f"put srun in front of {plan.script_line}", is_certain)
        launch.mistakes.append(replace(mistake, needs_a_meeting=plan.group.only_the_ranks_meet))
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
        assumptions=(*launch.assumptions, *plan.assumptions),
    )


def _may_start_its_peers(plan: Plan) -> bool:
    """As with a launch in the background and an srun or ssh beside it, or a script that runs itself again under srun."""
    if plan.script and plan.script.starts_peers:
        return True
    launches = plan.script.launches if plan.script else ()
    has_an_srun = any(each.command == "srun" for each in launches[1:])
    return has_an_srun and (launches[0].handled or launches[0].conditional)


def _with_hosts_guessed(mistake: Mistake) -> Mistake:
    if not mistake.certain or mistake.code not in _DEPEND_ON_THE_HOSTS:
        return mistake
    return replace(mistake, message=f"{mistake.message}, unless Slurm gives the job more hosts", certain=False)


def _read_options(argv: Sequence[str], start: int, context: Context, launch: Launch) -> None:
    """An earlier line of a script may rewrite a host file, or a file of settings."""
    names: list[str] = []
    try:
        read_launcher(argv, start, replace(context, files_read=names), launch)
    finally:
        if context.left_out:
            launch.assumptions += [f"the job finds {name} as it is now" for name in dict.fromkeys(names)]


def _launcher(base: Plan, launch: Launch, start: int, context: Context) -> Plan:
    argv = base.argv
    try:
        _read_options(argv, start, context, launch)
    except Refused as refusal:
        doubts, assumptions = tuple(launch.not_understood), tuple(launch.assumptions)
        plan = replace(base, launcher=launch.launcher, not_understood=doubts, assumptions=assumptions)
        return with_refusal(plan, refusal, context)
    if context.which(argv[0]) is None:
        launch.mistakes += missing_command(argv[0], context)
    launchers_own = tuple(launch.mistakes)
    if not LAUNCHERS[launch.launcher].traits.forks_its_ranks:
        # A launcher's own file may have left out the options that would write to the job's logs.
        own_words = launch.launcher_argv or [*argv[start : launch.program_at], PROBE]
        launch.launcher_argv = [*argv[:start], *own_words]
    launch.container = launch.container or context.container
    launch.left_out = context.left_out or launch.left_out
    search_path = os.pathsep.join(filter(None, [launch.program_path, context.env.get("PATH")]))
    inner = replace(
        context,
        env={**context.env, "PATH": search_path} if launch.program_path else context.env,
        left_out=launch.left_out,
        cwd=context.path(launch.program_cwd) if launch.program_cwd else context.cwd,
    )
    if launch.container and not launch.tasks_container:
        inner = replace(inner, container=launch.container, opaque=True)
    runs_a_command = launch.python is None and launch.program is None and launch.program_at < len(argv)
    if not (runs_a_command or launch.program):
        launch.program = find_program(argv, launch, inner)
    launch.mistakes += misplaced_options(argv, launch, launch.program, inner)
    in_each_task = in_place_of_probe(launch.launcher_argv, (PROBE, *argv[launch.program_at :]))
    rehearsal = in_each_task if launch.launcher_argv.count(PROBE) == 1 else (PROBE, *argv)
    plan = replace(base, rehearsal_argv=rehearsal, **_plan_fields(launch))
    if runs_a_command:
        plan = nest(plan, launch, inner, functools.partial(_read_task, launch))
    plan = with_programs_elsewhere(plan, launchers_own, context)
    if launch.program_cwd and plan.launcher == launch.launcher and not plan.container:
        # The look at the job's Python goes without the launcher, and a relative PYTHONPATH is read from there.
        plan = replace(plan, wrappers=("/bin/sh", "-c", 'cd "$0" 2>/dev/null; exec "$@"', inner.cwd, *plan.wrappers))
    return plan


def _read_task(launch: Launch, words: Sequence[str], context: Context) -> Plan:
    command = launch.tasks_container
    return _contained(Plan(tuple(words)), command, context) if command else _read(words, context)


def _plan_fields(launch: Launch) -> dict[str, Any]:
    """The fields that Launch shares with Plan, with tuples for lists."""
    shared = {name: getattr(launch, name) for name in field_names(Plan) if hasattr(launch, name)}
    return {name: tuple(value) if isinstance(value, list) else value for name, value in shared.items()}
