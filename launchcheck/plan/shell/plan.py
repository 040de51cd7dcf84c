"""What reading a script comes to, and how the probe gets the surroundings of its launch."""

import contextlib
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass

from launchcheck.model.plan import UNKNOWN, ScriptLaunch, ScriptRun
from launchcheck.plan.context import Context
from launchcheck.plan.scripts import Script, broken_continuations, dos_line_ends
from launchcheck.plan.shell.commands import Likeness
from launchcheck.plan.shell.flow import Jump, OutOfTime
from launchcheck.plan.shell.reader import Planned, Reader

# With one of these unknown, the probe would not run as the job does.
_NEEDED_BY_THE_PROBE = re.compile(r"PATH|(LD|PYTHON|CUDA|NCCL|GLOO|HOROVOD|OMPI_MCA|UCX|FI)_?[A-Z]\w*")
_MERE_LOGS = re.compile("DEBUG|FILE|CACHE|TIMELINE")


@dataclass(frozen=True)
class Reading:
    run: ScriptRun
    planned: Planned | None = None
    doubts: tuple[str, ...] = ()  # what was not understood


def read_script(script: Script, context: Context) -> Reading:
    unread = ScriptRun(
        script.name, script.reads_bash_env, may_launch_more=True, was_read=False, reads_stdin=script.is_on_stdin
    )
    if not script.was_read:
        return Reading(unread, doubts=(script.name,))
    try:
        reader = Reader(context)
        reader.state.note_split(" ".join(script.arguments[1:]))  # whether they were quoted is not known here
        with contextlib.suppress(Jump):
            reader.shell(script)
    except OutOfTime:
        return Reading(unread, doubts=(f"{script.name}, for which the time ran out",))
    except (ImportError, RecursionError):
        return Reading(unread, doubts=(f"{script.name}, which the shell parser did not read",))
    planned = reader.planned
    launches = _launches(reader)
    has_a_launcher = planned is not None and planned.likeness > Likeness.GPU_PROGRAM
    could_be_the_job = reader.hidden_launches if has_a_launcher else reader.unknown_commands
    runs_another_program = reader.may_run_a_program or len(reader.launches) > 1
    run = ScriptRun(
        script.name,
        script.reads_bash_env,
        tuple(launches[:100]),
        may_launch_more=bool(could_be_the_job) or (runs_another_program and not has_a_launcher),
        looks_at_status=reader.looks_at_status,
        is_plain=reader.is_plain,
        traps_exit=reader.traps_exit,
        starts_peers=reader.starts_peers,
        background_writer=reader.writer_beside_a_launch,
        unknown_commands=tuple(dict.fromkeys(could_be_the_job))[:10],
        other_shell=reader.other_shell,
        planned_argv=planned.argv if planned else (),
        nested_by_path=tuple(dict.fromkeys(reader.nested_by_path)),
        mistakes=(*broken_continuations(script), *dos_line_ends(script)),
    )
    if planned is None or not launches:
        return Reading(run, doubts=run.unknown_commands[:1] or (script.name,))
    return Reading(run, planned, _doubts(planned, run))


def _launches(reader: Reader) -> list[ScriptLaunch]:
    """The planned one first."""
    planned = reader.planned
    # Beside a command that is not known, a plain Python line is more likely a helper than the job.
    if planned is None or (planned.likeness == Likeness.PYTHON and reader.unknown_commands):
        return []
    least = min(planned.likeness, Likeness.GPU_PROGRAM)
    sites = [site for site, (likeness, _) in reader.launches.items() if likeness >= least]
    return [reader.launches[site][1] for site in sorted(sites, key=lambda site: site != planned.site)]


def _doubts(planned: Planned, run: ScriptRun) -> tuple[str, ...]:
    if planned.misread:
        return (planned.misread,)
    if planned.in_background and len(run.launches) > 1:
        return (f"the launches of {run.name} that run side by side",)
    if run.unknown_commands:
        return (f"{run.unknown_commands[0]}, which may be the job",)
    if planned.likeness == Likeness.PYTHON and len(run.launches) > 1:
        return (f"which Python line of {run.name} is the job",)
    return ()


def why_not_probed(planned: Planned) -> str | None:
    context = planned.context
    if context.unknown_env:
        return f"only running {context.unknown_env} would tell the job's environment"
    for name, value in context.env.items():
        if UNKNOWN in value and _NEEDED_BY_THE_PROBE.fullmatch(name) and not _MERE_LOGS.search(name):
            return f"only running the script would tell {name}"
    return None if context.files.isdir(context.cwd) or context.container else "the launch's folder is not there yet"


def words_that_recreate(planned: Planned, env: Mapping[str, str], cwd: str) -> tuple[str, ...]:
    """A command that gives the words after it the launch's folder, limits and variables."""
    after, words = planned.context, []
    steps = [f"ulimit {each} 2>/dev/null;" for each in planned.limits]
    if after.cwd != cwd:
        steps.append(f"cd {shlex.quote(after.cwd)} &&")
    if steps:
        words += ["sh", "-c", " ".join([*steps, 'exec "$@"']), "sh"]
    unset = [word for name in env if name not in after.env for word in ("-u", name)]
    changed = [
        f"{name}={value}"
        for name, value in after.env.items()
        if env.get(name) != value and UNKNOWN not in value and name not in ("PWD", "OLDPWD")
    ]
    return (*words, "env", *unset, *changed) if unset or changed else tuple(words)
