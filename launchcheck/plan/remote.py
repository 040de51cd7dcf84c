"""How a launcher gets to other hosts, and where its ranks meet."""

import os
import re
import shlex
from collections.abc import Sequence

from launchcheck.model.plan import UNKNOWN, Master, RemoteLaunch, SiteKind
from launchcheck.plan.context import Context, Launch
from launchcheck.plan.options import Parsed

_OTHER_SCHEDULERS = ("PBS_JOBID", "LSB_JOBID", "SGE_ROOT", "FLUX_URI")  # each has its own way to start a daemon


def leaves_this_host(launch: Launch, context: Context) -> bool:
    return any(rank.host != context.node.host for rank in launch.ranks)


def by_ssh(context: Context, options: Sequence[str], program: str = "ssh") -> RemoteLaunch:
    words = split_words(program) or ["ssh"]
    certain = os.path.basename(words[0]) == "ssh" and not any(name in context.env for name in _OTHER_SCHEDULERS)
    return RemoteLaunch(context.node.host, SiteKind.SSH, (*words, *options), certain and not context.left_out)


def by_srun(context: Context, word: str = "srun") -> RemoteLaunch:
    return RemoteLaunch(context.node.host, SiteKind.SRUN, (word,))


def split_words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        return text.split()


def command_with(
    argv: Sequence[str], start: int, options: Parsed, own: Sequence[str], *dropped: str
) -> tuple[str, ...]:
    """The launcher's command with these words in place of those options."""
    return (*argv[: start + 1], *own, *options.without(argv, start + 1, *dropped), *argv[options.end :])


def master_at(address: str, port: str, certain: bool = True, exclusive: bool = True) -> Master | None:
    if UNKNOWN in address or not re.fullmatch("[0-9]{1,5}", port) or not 0 < int(port) < 65536:
        return None
    return Master(address, int(port), certain, exclusive)
