"""How far a cluster check has come: which hosts work alone, and which pairs are still to be tried."""

from collections import Counter

from launchcheck.analysis.case import Case
from launchcheck.analysis.interfaces import failed_connections
from launchcheck.analysis.isolation import Isolation, outcome
from launchcheck.analysis.speed import trial_for
from launchcheck.model.enums import Level, Purpose
from launchcheck.model.trial import Trial

_MOST_HOSTS_IN_EVERY_PAIR = 16
_ROUNDS, _MOST_ROUNDS = 3, 8  # on more hosts. The later ones only settle whose fault a bad pair is


def trials_for(case: Case, purpose: Purpose) -> list[Trial]:
    return [trial for trial in case.evidence.trials if trial.purpose == purpose]


def working_hosts(case: Case) -> list[str]:
    """Those that have got through their own trial and any burn, and are still there."""
    own_trials = trials_for(case, Purpose.ALONE) or trials_for(case, Purpose.JOB)
    burn, gone = trial_for(case, Purpose.BURN), {each.host for each in case.evidence.absences}
    gone.update(rank.host for rank in (burn.ranks if burn else ()) if not rank.finished)
    return [trial.hosts[0] for trial in own_trials if trial.finished and trial.hosts[0] not in gone]


def tries_every_pair(case: Case) -> bool:
    return case.request.level == Level.FULL or len(case.plan.hosts) <= _MOST_HOSTS_IN_EVERY_PAIR


def next_pairs(case: Case) -> list[tuple[str, str]]:
    """One round. Two hosts need none: they are tried together in the end."""
    isolation, trials, hosts = Isolation(case), trials_for(case, Purpose.HOST_PAIR), working_hosts(case)
    if len(hosts) < 3:
        return []
    # A link that is known to be dead would only be waited for. And a pair that ended for another reason would again.
    closed = [(miss.source, miss.target) for miss in failed_connections(case) if not miss.instead]
    closed += [(trial.hosts[0], trial.hosts[1]) for trial in trials if outcome(trial) is None]
    broken = set(isolation.of_hosts(by_speed=False).bad)
    hosts = [host for host in hosts if host not in broken]
    working = isolation.of_hosts(by_speed=False, among=hosts, closed=closed)
    rounds = max(Counter(host for trial in trials for host in trial.hosts).values(), default=0)
    if rounds >= _ROUNDS and not working.good:
        return []
    if (tries_every_pair(case) or rounds < _ROUNDS) and (pairs := working.untried_round()):
        return pairs
    if rounds >= _MOST_ROUNDS and not tries_every_pair(case):
        return []
    failed = [trial.hosts for trial in trials if outcome(trial) is False]
    fast = isolation.of_hosts(by_speed=True, among=hosts, closed=[*closed, *failed])
    return list(working.follow_ups()) or list(fast.follow_ups())
