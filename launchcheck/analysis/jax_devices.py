"""Which GPUs JAX gives a process. Source: jax/_src/distributed.py and clusters/ of 0.10."""

from launchcheck.model.plan import Plan, Rank


def chosen_devices(plan: Plan, rank: Rank) -> tuple[int, ...]:
    """Their numbers among those that the process sees. Empty where it takes them all."""
    start = plan.program.jax if plan.program else None
    if start is None:
        return ()
    if start.devices:
        return start.devices
    if listed := plan.variable(rank, "JAX_LOCAL_DEVICE_IDS"):
        return tuple(int(each) for each in listed.split(",") if each.strip().isdecimal())
    return (rank.local_rank,) if start.devices is None and takes_its_local_rank(plan, rank) else ()


def takes_its_local_rank(plan: Plan, rank: Rank) -> bool:
    """Under Slurm and Open MPI. A batch script is no step, and has no list of a step's nodes."""
    is_inside_one = bool(plan.task_of) and plan.env.get("SLURM_LOCALID") == str(rank.local_rank)
    is_a_step = is_inside_one or "SLURM_LOCALID" in rank.env
    return is_a_step or plan.variable(rank, "OMPI_COMM_WORLD_RANK") is not None
