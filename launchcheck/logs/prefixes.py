"""Who printed a line: the prefixes of the launchers, and what the line itself says."""

import re
from typing import NamedTuple

# Each may follow another. Horovod and Open MPI; torch; torchrun --tee; MPICH; srun --label; Ray; pdsh, for deepspeed.
_PREFIX = re.compile(
    r"(?:(?:\w{3} \w{3} +\d+ [\d:]{8} \d{4})?\[(?:[\w.@-]+,)?(?P<tagged>\d{1,9})\]<std(?:out|err)>: ?"
    r"|\[rank(?P<torch>\d{1,9})\]: ?|\[(?:default|trainer)(?P<local>\d{1,9})(?:\|\d+)?\]:|\[(?P<hydra>\d{1,9})\] (?!\S+:\d+ NCCL|NCCL)"
    r"| {0,5}(?P<srun>\d{1,6}):(?: |$)|\((?:\w+ )?pid=\d+(?:, ip=(?P<ray>[\d.]+))?\) ?"
    r"|(?![\w.-]+\.(?:py|sh):|(?:srun|sbatch|salloc|slurmstepd|ssh|bash|sh|python|mpirun|pdsh|libibverbs|wandb|usage|error|warning|fatal|info|note|nccl|cuda|torch\.)\w*[\w.-]*:)"
    r"(?P<host>[a-z][a-z0-9-]*(?:\.[a-z0-9-]+)*|[\d.]{7,15}):(?: |$))"
)
_RANK = re.compile(
    r"\bRank (\d{1,9})\]|process rank (\d{1,9}) |: tasks? (\d{1,9})\b|failed \(exitcode: -?\d+\) local_rank: (\d{1,9})|-- Process (\d{1,9}) terminated|Duplicate GPU detected : rank (\d{1,9})"
)
_HOST = re.compile(
    r"([\w.-]+):\d+:\d+ \[\d+\] |on node ([\w.-]+)|srun: error: ([\w.-]+): task|slurmstepd-([\w.-]+):"
    r"|(?:for|to) host ([\w.-]+)|resolve hostname ([\w.-]+)|Node failure on ([\w.-]+)|^\[([\w.-]+):\d+\]"
)


class Speaker(NamedTuple):
    rank: int | None = None
    host: str | None = None


def split_prefix(line: str) -> tuple[Speaker, str]:
    found: dict[str, str] = {}
    start = 0
    for _ in range(4):
        match = _PREFIX.match(line, start)
        if match is None or (match["host"] and start):
            break
        found |= {name: value for name, value in match.groupdict().items() if value}
        start = match.end()
    rank = next((found[name] for name in ("torch", "tagged", "local", "hydra", "srun") if name in found), None)
    return Speaker(None if rank is None else int(rank), found.get("host") or found.get("ray")), line[start:]


def speaker_of(line: str) -> Speaker:
    """A rank in the prefix beats one in the text. A host in the text beats one in the prefix."""
    prefixed, text = split_prefix(line)
    rank = prefixed.rank
    if rank is None and (named := _first_group(_RANK, text)):
        rank = int(named)
    return Speaker(rank, _first_group(_HOST, text) or prefixed.host)


def _first_group(pattern: re.Pattern[str], text: str) -> str | None:
    match = pattern.search(text)
    return next(filter(None, match.groups())) if match else None
