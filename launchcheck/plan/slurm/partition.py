"""A request for resources, against itself and against what Slurm says of the partition."""

from launchcheck.model.plan import UNKNOWN, Mistake
from launchcheck.model.words import count
from launchcheck.plan.context import Context, Launch
from launchcheck.plan.options import Parsed
from launchcheck.plan.slurm import allocation as slurm


def check_request(options: Parsed, asked: slurm.Resources, context: Context, launch: Launch) -> None:
    def refuse(message: str, fix: str) -> None:
        launch.mistakes.append(Mistake("not-enough-slots", message, fix))

    if (
        asked.hosts
        and asked.tasks
        and asked.tasks_per_host
        and asked.tasks > asked.hosts * asked.tasks_per_host
        and "-" not in options.text("nodes")
    ):
        refuse(
            f"{asked.tasks} tasks do not fit on {count(asked.hosts, 'host')} with {asked.tasks_per_host} each",
            f"--ntasks={asked.hosts * asked.tasks_per_host}",
        )
    gpus = asked.gpus_per_host or (asked.gpus_per_task or 0) * (asked.tasks_per_host or 1)
    wanted = options.text("partition") or context.env.get("SBATCH_PARTITION", "")
    answer = (
        context.ask_slurm(["sinfo", "--noheader", "--all", "--format=launchcheck %P %D %G"])
        if context.ask_slurm
        else None
    )
    if answer is None or answer[0] != 0 or UNKNOWN in wanted or options.last("clusters"):
        return
    rows = [
        line.split()[1:]
        for line in answer[1].splitlines()
        if line.startswith("launchcheck ") and len(line.split()) == 4
    ]
    # With none named, a site's submit plugin may choose any partition.
    chosen = [row for row in rows if row[0].rstrip("*") in wanted.split(",") or not wanted]
    if rows and not chosen:
        names = ", ".join(dict.fromkeys(row[0].rstrip("*") for row in rows))
        launch.mistakes.append(
            Mistake("launcher-failed", f"Slurm lists no partition {wanted}", f"use one of: {names}", certain=False)
        )
    where = f"partition {wanted}" if wanted else "the cluster"
    most = max((slurm.gpu_count(row[2], is_gres=True) or 0 for row in chosen), default=0)
    hosts = sum(int(row[1]) for row in chosen if row[1].isdecimal())
    if chosen and gpus > most:
        refuse(
            f"{asked.gpu_words} needs {count(gpus, 'GPU')} on a host, and no host of {where} has more than {most}",
            "ask for fewer GPUs, or another partition",
        )
    if chosen and (asked.hosts or 0) > hosts:
        refuse(f"the job asks for {asked.hosts} hosts, and {where} has {hosts}", f"--nodes={hosts}")
