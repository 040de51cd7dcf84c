"""Sorts a cluster's hosts into good, bad and undecided, by the findings that name them."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from launchcheck.analysis.case import Case
from launchcheck.analysis.differences import GPU_COUNT, GPU_MODEL
from launchcheck.logs.classify import is_unreachable
from launchcheck.model.enums import Level, Severity
from launchcheck.model.report import HostLists
from launchcheck.model.stages import GROUP_STAGES, Stage
from launchcheck.rules.diagnosis import Diagnosis
from launchcheck.rules.severity import severity

# These warnings make a host bad, as errors do.
_OF_THE_HOST = ("slow-host", "slow-gpu", "low-bandwidth", "gpu-hardware-fault", "fabric-manager-down")
# Where one of these holds on every host, the hosts are not what is wrong.
_OF_THE_SETUP = ("import-failed", "program-not-found", "network-interface", "no-visible-gpu", "low-bandwidth")


class Sorting:
    """Which hosts the findings so far count against."""

    def __init__(self, case: Case, found: Iterable[Diagnosis]) -> None:
        self._case = case
        self._absent = {each.host: each for each in case.evidence.absences}
        self.bad: set[str] = set()
        self.undecided: set[str] = set()
        self.links: list[tuple[str, ...]] = []  # bad ones. The good hosts may hold one end of each
        for each in found:
            self._weigh(each)

    def _weigh(self, found: Diagnosis) -> None:
        hosts, level = self._case.plan.hosts, severity(found, self._case.request.ignore)  # whatever --stop-on says
        is_error = level == Severity.ERROR
        if level == Severity.NOTE:
            return
        if found.code in ("check-incomplete", "gpu-busy") or self._joins_the_only_hosts(found):
            self.undecided.update(found.hosts)
        elif found.links:
            self.links += found.links
        elif not self._names_culprits(found):
            self.undecided.update((self._whole_group(found) or found.hosts or hosts) if is_error else ())
        elif is_error or found.code in _OF_THE_HOST or _lacks_a_gpu(self._case, found):
            self.bad.update(host for host in found.hosts if self._can_be_blamed(host))

    def _joins_the_only_hosts(self, found: Diagnosis) -> bool:
        """With no third to compare them with, either end of the link may be at fault."""
        present = set(self._case.plan.hosts) - self._absent.keys()
        return len(found.links) == 1 and set(found.links[0]) == present

    def _whole_group(self, found: Diagnosis) -> Sequence[str]:
        """Its hosts, if this was met in a collective of the last trial."""
        trial = self._case.trial
        is_from_it = found.check != "pairs" and (found.stage in GROUP_STAGES or found.check == "bandwidth")
        return (
            trial.hosts
            if trial and is_from_it and len(trial.hosts) > 1 and set(found.hosts) <= set(trial.hosts)
            else ()
        )

    def _names_culprits(self, found: Diagnosis) -> bool:
        if group := self._whole_group(found):
            return bool(found.ranks or not found.stage) and 0 < len(found.hosts) < len(group)
        is_everywhere = found.code in _OF_THE_SETUP and set(found.hosts) >= set(self._case.plan.hosts)
        return bool(found.hosts) and not is_everywhere

    def _can_be_blamed(self, host: str) -> bool:
        """A host that only refuses this user may be in good health."""
        missing = self._absent.get(host)
        return missing is None or missing.lost or missing.answers_others is not None or is_unreachable(missing.reason)

    def ends_to_leave_out(self) -> set[str]:
        """One end of each bad link: one that is missing, else the one that more of them share."""
        links = [link for link in self.links if self.bad.isdisjoint(link)]
        times, ends = Counter(host for link in links for host in link), set[str]()
        for link in links:
            if ends.isdisjoint(link):
                ends.add(max(reversed(link), key=lambda host: (host in self._absent, times[host])))
        return ends


def _lacks_a_gpu(case: Case, found: Diagnosis) -> bool:
    if GPU_COUNT not in found.differs_in or GPU_MODEL in found.differs_in:
        return False
    counts = Counter(len(node.gpus) for node, _ in case.hosts)
    node = case.evidence.node(found.hosts[0])
    return node is not None and len(node.gpus) < max(counts, key=lambda count: (counts[count], count))


def host_lists(case: Case, found: Sequence[Diagnosis]) -> HostLists:
    sorting, hosts = Sorting(case, found), case.plan.cluster_hosts
    bad = sorting.bad | sorting.ends_to_leave_out()
    good = set(_passed(case)) - bad - sorting.undecided - {each.host for each in case.evidence.absences}
    return HostLists(
        good=tuple(host for host in hosts if host in good),
        bad=tuple(host for host in hosts if host in bad),
        undecided=tuple(host for host in hosts if host not in good and host not in bad),
    )


def _passed(case: Case) -> Collection[str]:
    """The hosts that have got through all that was asked for."""
    if case.request.level == Level.STATIC:
        return [rank.host for rank in case.evidence.results() if Stage.IMPORT in rank.passed and rank.finished]
    return case.trial.hosts if case.trial and case.trial.finished else ()
