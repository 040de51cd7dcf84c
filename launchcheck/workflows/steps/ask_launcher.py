"""Runs srun, sinfo or mpirun for a plan, under a deadline."""

from collections.abc import Mapping, Sequence
from contextlib import closing

from launchcheck.agent.process.supervised import Supervised, read_tail
from launchcheck.model.errors import ProcessError
from launchcheck.model.jobs_own import JOBS_HOOKS, JOBS_LOGS

_LONGEST_S = 20.0


def ask_launcher(argv: Sequence[str], env: Mapping[str, str], cwd: str, timeout_s: float) -> tuple[int, str] | None:
    """Its status and output; None when it did not end in time."""
    own = {name: value for name, value in env.items() if name not in (*JOBS_LOGS, *JOBS_HOOKS, "SLURM_LABELIO")}
    try:
        with closing(Supervised()) as process:
            process.start(argv, own, cwd, {})
            status = process.exit_status(min(_LONGEST_S, timeout_s / 4))
            return None if status is None else (status, read_tail(process.output_path, 2**26))
    except (ProcessError, OSError):
        return None
