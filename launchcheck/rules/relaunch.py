"""The command without the hosts at fault."""

import shlex
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from launchcheck.catalog.codes import CODES
from launchcheck.model.plan import Plan
from launchcheck.model.words import host_ranges
from launchcheck.rules.diagnosis import Diagnosis

WHICH_END = "With two hosts, launchcheck cannot tell which end is at fault, or whether the link itself is."
_MOST_HOSTS_SPELLED = 32
_NOT_THE_HOSTS_FAULT = ("port-in-use", "duplicate-node-rank", "duplicate-gpu", "not-enough-slots", "launcher-failed")


def without_hosts(plan: Plan, bad: Collection[str]) -> list[str]:
    """Lines for a fix. There are none when no host would be left, or in a cluster check, which ends with its lists."""
    if plan.cluster_hosts or not bad or len(bad) > _MOST_HOSTS_SPELLED:
        return []
    slots = Counter(rank.host for rank in plan.ranks if rank.host not in bad)
    if not slots:
        return []
    names = list(dict.fromkeys(rank.env.get("SLURMD_NODENAME", rank.host) for rank in plan.ranks if rank.host in bad))
    lines = []
    if plan.remote and (command := _command(plan.remote.relaunch, slots, names)):
        lines.append(command)
    if "SLURM_JOB_ID" in plan.env:
        lines.append(f"submit the job again with --exclude={shlex.quote(','.join(names))}")
    return lines or [f"take {host_ranges(bad)} off the host list"]


def _command(template: Sequence[str], slots: Counter[str], excluded: Sequence[str]) -> str | None:
    """None when it would be too long to read."""
    if "<slots>" in template and len(slots) > _MOST_HOSTS_SPELLED:
        return None
    values = {
        "<ranks>": str(slots.total()),
        "<hosts>": str(len(slots)),
        "<slots>": ",".join(f"{host}:{number}" for host, number in slots.items()),
        "<excluded>": ",".join(excluded),
        "<excluded@>": "@".join(excluded),
    }
    parts = (word.rpartition("=") for word in template)
    return shlex.join(flag + equals + values.get(value, value) for flag, equals, value in parts)


def with_relaunch_fix(found: Diagnosis, plan: Plan) -> Diagnosis:
    """Adds the command for the healthy hosts to an error's fixes. The rules for links add their own."""
    if not found.stops_the_job or found.check in ("network", "pairs") or found.code in _NOT_THE_HOSTS_FAULT:
        return found
    if not (plan.remote or plan.task_of):
        return found
    fixes = found.fixes if found.fixes or found.workaround else (CODES[found.code].fix,)
    return replace(found, fixes=(*fixes, *without_hosts(plan, found.hosts)))
