"""srun. Inside an allocation its layout is asked of Slurm, because the options do not decide it."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from launchcheck.model.plan import PROBE, Rank
from launchcheck.model.program import Program, ProgramKind
from launchcheck.model.words import count
from launchcheck.plan.asking import may_ask
from launchcheck.plan.containers import pyxis
from launchcheck.plan.context import Context, Launch
from launchcheck.plan.hosts import Position, Slots, deal, fill, place_ranks
from launchcheck.plan.options import Options, Parsed, from_variables, within_limit
from launchcheck.plan.refusals import Refused
from launchcheck.plan.remote import by_srun, command_with, leaves_this_host
from launchcheck.plan.slurm import allocation as slurm
from launchcheck.plan.slurm.partition import check_request
from launchcheck.plan.slurm.site_options import note_unknown_options

OPTIONS = Options(
    slurm.SHARED_OPTIONS
    + """--mpi= --cpu-bind= --accel-bind= --overlap --exact --label|-l --unbuffered|-u --kill-on-bad-exit|-K? --wait|-W=
    --preserve-env|-E --immediate|-I? --relative|-r= --threads|-T= --disable-status|-X --jobid= --pty? --prolog= --epilog=
    --task-prolog= --task-epilog= --bcast? --bcast-exclude= --compress? --send-libs? --quit-on-interrupt --slurmd-debug=
    --multi-prog --het-group= --no-allocate|-Z --test-only --whole --wait-for-children --msg-timeout= --treewidth=
    --ignore-signals= --parsable --pack-group= --async --interactive --external-launcher? --runtime=""",
    "getopt",
)
_SIDE_EFFECTS = (
    "output", "error", "input", "open-mode", "label", "pty", "prolog", "epilog", "task-prolog", "task-epilog", "bcast",
    "mail-type", "mail-user", "profile", "dependency", "job-name", "immediate", "x11",
)  # fmt: skip
_UNPLANNED = (
    "help", "multi-prog", "het-group", "pack-group", "no-allocate", "test-only", "async", "interactive",
    "external-launcher", "runtime",
)  # fmt: skip
# The variables that stand for options. In an allocation Slurm sets the counts itself, and they are read as the job's.
_OPTION_VARIABLES = {
    "SLURM_REMOTE_CWD": "chdir", "SLURM_WORKING_DIR": "chdir", "SLURM_SRUN_MULTI": "multi-prog", "SRUN_CONTAINER": "container",
}  # fmt: skip
_COUNT_VARIABLES = {
    "SLURM_JOB_NUM_NODES": "nodes", "SLURM_NPROCS": "ntasks", "SLURM_NTASKS": "ntasks",
    "SLURM_NTASKS_PER_NODE": "ntasks-per-node", "SLURM_GPUS": "gpus", "SLURM_GPUS_PER_NODE": "gpus-per-node", "SLURM_GRES": "gres",
}  # fmt: skip
_ASK = 'echo "launchcheck $SLURM_PROCID $SLURM_LOCALID $SLURM_NODEID $SLURMD_NODENAME $(/bin/uname -n) ${CUDA_VISIBLE_DEVICES-unset} $SLURM_STEP_GPUS"'
_NO_ROOM = r"More processors requested|Requested node configuration|Only allocated \d+ nodes|Invalid generic resource|Memory required by task"


def read(argv: Sequence[str], start: int, context: Context, launch: Launch) -> None:
    options = OPTIONS.parse(argv, start + 1)
    variables = _OPTION_VARIABLES if slurm.in_allocation(context.env) else _OPTION_VARIABLES | _COUNT_VARIABLES
    options.given[:0] = from_variables(variables, context.env)
    launch.program_at = options.end
    launch.not_understood += [str(option) for option in options.every(*_UNPLANNED)]
    if options.last("multi-prog"):  # the next word is a table of programs
        launch.program = Program(ProgramKind.UNSEEN, " ".join(argv[options.end : options.end + 1]), ())
    if ":" in argv[options.end :]:
        launch.not_understood.append("a heterogeneous step (:)")
    launch.program_cwd = options.text("chdir") or None
    image = slurm.container_option(options)
    launch.container = f"srun {image.spelling}" if image else None
    launch.tasks_container = pyxis.read(argv, start, options, context)
    context = replace(
        context, env={name: value for name, value in context.env.items() if not name.startswith("PYXIS_")}
    )
    asked = slurm.read_resources(options)
    per_task, binding = slurm.gpus_per_task(asked, context.env), slurm.gpu_binding(options, context.env)
    launch.binds_gpus = bool(per_task or binding) and binding != "none"
    launch.gpu_flag = asked.gpu_words
    counted = options.last("ntasks-per-node", "ntasks")
    launch.rank_count = counted.rank_count(per_host=counted.name != "ntasks") if counted else None
    step = [
        argv[start],
        *options.without(argv, start + 1, *_SIDE_EFFECTS, *pyxis.OPTION_NAMES),
        "--job-name=launchcheck",
        "--input=none",
    ]
    launch.launcher_argv = [*step, PROBE]
    if not slurm.in_allocation(context.env):
        launch.static_because = "srun would ask for an allocation; to check the nodes, use: srun … launchcheck python …"
        check_request(options, asked, context, launch)
    elif may_ask(argv, [options], context, launch) and not _ask_for_the_layout(step, context, launch):
        launch.static_because = "Slurm started no step in time; the allocation may be busy with other steps"
    if not launch.ranks:
        note_unknown_options(OPTIONS, options, argv, launch)
        launch.not_understood += slurm.unread_requests(options, context.env)
        _guess_the_layout(options, asked, per_task, context, launch)
    _add_the_tasks_variables(options, context, launch)
    if slurm.in_allocation(context.env) and leaves_this_host(launch, context):
        own = ["--exclude=<excluded>", "--nodes=<hosts>", "--ntasks=<ranks>"]
        relaunch = command_with(argv, start, options, own, "exclude", "nodes", "ntasks", "nodelist")
        launch.remote = replace(by_srun(context, argv[start]), relaunch=relaunch)
        launch.launcher_argv = [*_overlapping(step, options, context), PROBE]


def _add_the_tasks_variables(options: Parsed, context: Context, launch: Launch) -> None:
    inherited = context.env.get("SRUN_EXPORT_ENV") or context.env.get("SLURM_EXPORT_ENV", "")
    if exported := slurm.exported_values(options.text("export", inherited)):
        launch.ranks = [replace(rank, env=exported | rank.env) for rank in launch.ranks]
    # A prolog may make files or set variables.
    for name, variable in (("prolog", "SLURM_PROLOG"), ("task-prolog", "SLURM_TASK_PROLOG")):
        if options.text(name, context.env.get(variable, "none")).lower() != "none":
            launch.left_out = f"srun's {name.replace('-', ' ')} was not run"
            if name == "task-prolog":
                launch.assumptions.append("the task prolog sets no variable that the job goes by")


def _overlapping(step: Sequence[str], options: Parsed, context: Context) -> list[str]:
    """The agents are steps too. srun refuses --overlap with --exclusive, of which --exact keeps the step's shape."""
    exclusive = {str(option) for option in options.every("exclusive") if option.values in ((), ("exclusive",))}
    words = ["--exact" if word in exclusive else word for word in step]
    if context.env.get("SLURM_EXCLUSIVE") == "exclusive":
        words = ["env", "-u", "SLURM_EXCLUSIVE", *words, "--exact"]
    return [*words, "--overlap"]


def _ask_for_the_layout(step: list[str], context: Context, launch: Launch) -> bool:
    status, output = context.ask([*step, "/bin/sh", "-c", _ASK])
    rows = re.findall(r"launchcheck (\d+) (\d+) (\d+) (\S+) (\S+) (\S*) ?(\S*)$", output, re.MULTILINE)
    rows.sort(key=lambda row: int(row[0]))
    if status != 0 or not rows:
        refusal = re.search(f"^.*({_NO_ROOM}).*", output, re.MULTILINE)
        if refusal:
            raise Refused(
                f"Slurm refuses this step: {refusal[0]}",
                "ask for no more than the allocation holds",
                "not-enough-slots",
            )
        return False
    for rank, local_rank, node, slurm_name, host, devices, _ in rows:
        env = {
            "SLURM_PROCID": rank,
            "SLURM_LOCALID": local_rank,
            "SLURM_NODEID": node,
            "SLURM_NTASKS": str(len(rows)),
            "SLURMD_NODENAME": slurm_name,
        }
        env |= {} if devices == "unset" else {"CUDA_VISIBLE_DEVICES": devices}
        launch.ranks.append(Rank(int(rank), int(local_rank), context.host(host), env))
    launch.world_size = len(rows)
    launch.binds_gpus |= _tasks_are_fenced_in(rows)
    return True


def _tasks_are_fenced_in(rows: Sequence[tuple[str, ...]]) -> bool:
    """Whether the step has more GPUs on a host than its tasks have numbers for. A site may bind them unasked.

    Each task then calls its own GPU 0, and only the UUID that its rank reports tells which one that is.
    """
    numbers: dict[str, set[str]] = defaultdict(set)
    granted: dict[str, set[str]] = defaultdict(set)
    for *_, host, devices, step_gpus in rows:
        numbers[host].update(devices.split(","))
        granted[host].update(step_gpus.split(","))
    return any("unset" not in numbers[host] and len(granted[host]) > len(numbers[host]) for host in numbers)


def _guess_the_layout(
    options: Parsed, asked: slurm.Resources, per_task: int | None, context: Context, launch: Launch
) -> None:
    allocated = slurm.allocation(context)
    hosts = _host_count(asked, allocated, context)
    tasks = _task_count(asked, hosts, allocated, context)
    _check_batch_tasks(options, tasks, context)
    slots = _slots(options, min(hosts, tasks), tasks, allocated, context)
    hosts_are_given = bool(asked.hosts or asked.tasks_per_host or allocated)  # else Slurm takes as many as it needs
    may_take_more = asked.hosts_are_guessed and len(slots) != len(allocated)
    spread_is_given = asked.tasks_per_host or "SLURM_NTASKS_PER_NODE" in context.env
    launch.layout_guessed = may_take_more or not hosts_are_given or (1 < len(slots) < tasks and not spread_is_given)
    launch.world_size = tasks if asked.tasks or hosts_are_given else None
    on_host = asked.gpus_on_each(len(slots))
    launch.gpus_per_host = on_host or (per_task and per_task * slots[0].count)
    if per_task and not launch.binds_gpus:  # each task sees the GPUs of all
        per_task, on_host = None, launch.gpus_per_host
    layout = (deal if options.text("distribution").startswith("cyclic") else fill)(slots, tasks)
    launch.ranks = place_ranks(layout, lambda position: _task_variables(position, per_task, on_host), context)


def _host_count(asked: slurm.Resources, allocated: Sequence[Slots], context: Context) -> int:
    if not allocated:
        return asked.likely_hosts
    if asked.hosts and asked.hosts > len(allocated):
        message = f"srun asks for {count(asked.hosts, 'host')}, and the job has {len(allocated)}"
        # srun takes no more hosts than tasks, and may go by the job's number of those.
        may_be_lowered = not asked.tasks and context.env.get("SLURM_NTASKS") == str(len(allocated))
        raise Refused(message, f"--nodes={len(allocated)}", "not-enough-slots", certain=not may_be_lowered)
    return min(asked.likely_hosts, len(allocated)) if asked.hosts else len(allocated)


def _task_count(asked: slurm.Resources, hosts: int, allocated: Sequence[Slots], context: Context) -> int:
    if asked.tasks:
        return asked.tasks
    if asked.tasks_per_host:
        return within_limit(hosts * asked.tasks_per_host)
    inherited = context.env.get("SLURM_NTASKS", "")
    return within_limit(int(inherited) if allocated and inherited.isdecimal() else hosts)


def _check_batch_tasks(options: Parsed, tasks: int, context: Context) -> None:
    in_job = context.env.get("SLURM_NTASKS", "")
    if not context.in_batch_script or not in_job.isdecimal() or options.last("overcommit", "cpus-per-task"):
        return
    if tasks > int(in_job):
        message = f"srun asks for {tasks} tasks, and the job has {in_job}"
        raise Refused(message, f"#SBATCH --ntasks={tasks}", "not-enough-slots", certain=False)


def _slots(options: Parsed, hosts: int, tasks: int, allocated: Sequence[Slots], context: Context) -> list[Slots]:
    listed = [context.host(name) for name in slurm.expand_hosts(options.text("nodelist"))]
    named = list(dict.fromkeys([*listed, *(entry.host for entry in allocated)]))
    names = (named + slurm.unnamed_hosts(hosts, context)[len(named) :])[:hosts]
    return [Slots(name, number) for name, number in zip(names, slurm.spread(tasks, hosts), strict=True)]


def _task_variables(position: Position, gpus_per_task: int | None, gpus_per_host: int | None) -> dict[str, object]:
    values: dict[str, object] = {
        "SLURM_PROCID": position.rank,
        "SLURM_LOCALID": position.local_rank,
        "SLURM_NODEID": position.host_index,
        "SLURM_NTASKS": position.size,
    }
    if gpus_per_task:
        gpus = range(position.local_rank * gpus_per_task, (position.local_rank + 1) * gpus_per_task)
    else:
        gpus = range(gpus_per_host or 0)
    if gpus:
        values["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, gpus))
    return values
