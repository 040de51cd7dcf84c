"""The command without the hosts at fault."""

import shlex
from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from launchcheck.catalog.codes import CODES
from launchcheck.model.plan import Plan
from launchcheck.model.words import host_ranges
from launchcheck.rules.diagnosis import (
    Diagnosis,
)

WHICH_END = "With two hosts, launchcheck cannot tell which end is at fault, or whether the link itself is."
_MOST_HOSTS_SPELLED = 32
_NOT_THE_HOSTS_FAULT = ("port-in-use", "duplicate-node-rank", "duplicate-gpu", "not-enough-slots", "launcher-failed")


def without_hosts(plan: Plan, bad: Collection[str]) -> list[str]:
    """Lines for a fix. None when no host would be left."""
    slots = Counter(rank.host for rank in plan.ranks if rank.host not in bad)
    if not bad or not slots or len(bad) > _MOST_HOSTS_SPELLED:
        return []
    names = list(dict.fromkeys(rank.env.get("SLURMD_NODENAME", rank.host) for rank in plan.ranks if rank.host in bad))
    values = {
        "<ranks>": str(slots.total()),
        "<hosts>": str(len(slots)),
        "<slots>": ",".join(f"{host}:{number}" for host, number in slots.items()),
        "<excluded>": ",".join(names),
        "<excluded@>": "@".join(names),
    }
    template = plan.remote.relaunch if plan.remote else ()
    words = [
        head + equals + values.get(tail, tail) for head, equals, tail in (word.rpartition("=") for word in template)
    ]
    too_long = "<slots>" in template and len(slots) > _MOST_HOSTS_SPELLED
    lines = [shlex.join(words)] if words and not too_long else []
    if "SLURM_JOB_ID" in plan.env:
        lines.append(f"submit the job again with --exclude={shlex.quote(values['<excluded>'])}")
    return lines or [f"take {host_ranges(bad)} off the host list"]


def with_way_round(found: Diagnosis, plan: Plan) -> Diagnosis:
    """Ends an error that lies on some of the hosts with the command for the others. Links see to that themselves."""
    if not found.stops_the_job or found.check in ("network", "pairs") or found.code in _NOT_THE_HOSTS_FAULT:
        return found
    if not (plan.remote or plan.task_of):
        return found
    fixes = found.fixes if found.fixes or found.workaround else (CODES[found.code].fix,)
    return replace(found, fixes=(*fixes, *without_hosts(plan, found.hosts)))
