"""srun. Inside an allocation its layout is asked of Slurm, because the options do not decide it."""

import re
from collections.abc import Sequence
from dataclasses import replace

from launchcheck.model.plan import PROBE, Rank
from launchcheck.model.words import count
from launchcheck.plan.context import Context, Launch, Refused
from launchcheck.plan.hosts import Seat, Slots, deal, fill, seat_ranks
from launchcheck.plan.options import Options, Parsed, within_limit
from launchcheck.plan.remote import by_srun, command_with, leaves_this_host
from launchcheck.plan.slurm import allocation as slurm
from launchcheck.plan.slurm.partition import check_request

OPTIONS = Options(
    slurm.SHARED_OPTIONS
    + """--mpi= --cpu-bind= --accel-bind= --overlap --exact --label|-l --unbuffered|-u --kill-on-bad-exit|-K? --wait|-W=
    --preserve-env|-E --immediate|-I? --relative|-r= --threads|-T= --disable-status|-X --jobid= --pty? --prolog= --epilog=
    --task-prolog= --task-epilog= --bcast? --bcast-exclude= --compress? --send-libs? --quit-on-interrupt --slurmd-debug=
    --multi-prog --het-group= --no-allocate|-Z --test-only""",
    "getopt",
)
_SIDE_EFFECTS = (
    "output", "error", "input", "open-mode", "label", "pty", "prolog", "epilog", "task-prolog", "task-epilog", "bcast",
    "mail-type", "mail-user", "profile", "dependency", "job-name", "container-save", "immediate",
)  # fmt: skip
_ASK = 'echo "launchcheck $SLURM_PROCID $SLURM_LOCALID $SLURM_NODEID $SLURMD_NODENAME $(/bin/uname -n) ${CUDA_VISIBLE_DEVICES-unset}"'
_NO_ROOM = r"More processors requested|Requested node configuration|Only allocated \d+ nodes|Invalid generic resource|Memory required by task"


def read(argv: Sequence[str], start: int, context: Context, launch: Launch) -> None:
    options = OPTIONS.parse(argv, start + 1)
    launch.program_at = options.end
    launch.not_understood += options.unknown + [
        str(option) for option in options.every("help", "multi-prog", "het-group", "no-allocate", "test-only")
    ]
    launch.not_understood += ["a heterogeneous step (:)"] * (":" in argv[options.end :])
    launch.program_cwd = options.text("chdir") or None
    image = slurm.container_option(options)
    launch.container = f"srun {image.spelling}" if image else None
    asked = slurm.read_resources(options)
    per_task = asked.gpus_per_task or slurm.gpu_count(context.env.get("SLURM_GPUS_PER_TASK", ""))
    launch.binds_gpus = bool(per_task) or options.text("gpu-bind", "none") != "none"
    launch.gpu_flag = asked.gpu_words
    counted = options.last("ntasks-per-node", "ntasks")
    launch.rank_count = counted.rank_count(per_host=counted.name != "ntasks") if counted else None
    step = [argv[start], *options.without(argv, start + 1, *_SIDE_EFFECTS), "--job-name=launchcheck", "--input=none"]
    launch.launcher_argv = [*step, PROBE]
    may_ask = context.ask_slurm and not (context.in_batch_script or launch.not_understood or image)
    if not slurm.in_allocation(context.env):
        launch.static_because = "srun would ask for an allocation; to check the nodes, use: srun … launchcheck python …"
        check_request(options, asked, context, launch)
    elif may_ask and not _ask_for_the_layout(step, context, launch):
        launch.static_because = "Slurm started no step in time; the allocation may be busy with other steps"
    if not launch.ranks:
        _guess_the_layout(options, asked, per_task, context, launch)
    if slurm.in_allocation(context.env) and leaves_this_host(launch, context):
        own = ["--exclude=<excluded>", "--nodes=<hosts>", "--ntasks=<ranks>"]
        relaunch = command_with(argv, start, options, own, "exclude", "nodes", "ntasks", "nodelist")
        launch.remote = replace(by_srun(context, argv[start]), relaunch=relaunch)
        launch.launcher_argv.insert(-1, "--overlap")  # the agents are steps too


def _ask_for_the_layout(step: list[str], context: Context, launch: Launch) -> bool:
    answer = context.ask_slurm([*step, "/bin/sh", "-c", _ASK]) if context.ask_slurm else None
    status, output = answer or (1, "")
    rows = re.findall(r"launchcheck (\d+) (\d+) (\d+) (\S+) (\S+) (\S*)$", output, re.MULTILINE)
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
    for rank, local_rank, node, slurm_name, host, devices in rows:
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
    return True


def _guess_the_layout(
    options: Parsed, asked: slurm.Resources, per_task: int | None, context: Context, launch: Launch
) -> None:
    allocated, env = slurm.allocation(context), context.env
    inherited = env.get("SLURM_NTASKS", "") if allocated and not asked.tasks_per_host else ""
    per_host = asked.tasks_per_host
    hosts = asked.hosts or len(allocated) or (-(-asked.tasks // per_host) if asked.tasks and per_host else 1)
    if allocated and hosts > len(allocated):
        message = f"srun asks for {count(hosts, 'host')}, and the job has {len(allocated)}"
        raise Refused(message, f"--nodes={len(allocated)}", "not-enough-slots")
    tasks = within_limit(asked.tasks or (int(inherited) if inherited.isdecimal() else hosts * (per_host or 1)))
    if (
        context.in_batch_script
        and env.get("SLURM_NTASKS", "").isdecimal()
        and tasks > int(env["SLURM_NTASKS"])
        and not options.last("overcommit", "cpus-per-task")
    ):
        raise Refused(
            f"srun asks for {tasks} tasks, and the job has {env['SLURM_NTASKS']}",
            f"#SBATCH --ntasks={tasks}",
            "not-enough-slots",
            certain=False,
        )
    hosts = min(hosts, tasks)
    named = [context.host(name) for name in slurm.expand_hosts(options.text("nodelist"))] or [
        entry.host for entry in allocated
    ]
    names = (named + slurm.unnamed_hosts(hosts, context)[len(named) :])[:hosts]
    slots = [Slots(name, number) for name, number in zip(names, slurm.spread(tasks, hosts), strict=True)]
    launch.layout_guessed = hosts > 1 and tasks > hosts and not (per_host or "SLURM_NTASKS_PER_NODE" in env)
    if not (asked.hosts or allocated or per_host):
        launch.layout_guessed = True  # Slurm takes as many hosts as it needs
    said = asked.tasks or asked.hosts or per_host or allocated
    launch.world_size = tasks if said else None
    on_host = asked.gpus_per_host or (asked.gpus and -(-asked.gpus // hosts))
    launch.gpus_per_host = on_host or (per_task and per_task * slots[0].count)

    def variables(seat: Seat) -> dict[str, object]:
        values: dict[str, object] = {
            "SLURM_PROCID": seat.rank,
            "SLURM_LOCALID": seat.local_rank,
            "SLURM_NODEID": seat.host_index,
            "SLURM_NTASKS": seat.size,
        }
        gpus = range(seat.local_rank * per_task, (seat.local_rank + 1) * per_task) if per_task else range(on_host or 0)
        return values | ({"CUDA_VISIBLE_DEVICES": ",".join(map(str, gpus))} if gpus else {})

    layout = (deal if options.text("distribution").startswith("cyclic") else fill)(slots, tasks)
    launch.ranks = seat_ranks(layout, variables, context)
