"""Isolation with no machine: the real planner and rules, and trials whose outcome is made up."""

from dataclasses import replace

from launchcheck.model.measurements import Timing
from launchcheck.model.node import Interface
from launchcheck.model.stages import Stage
from launchcheck.model.trial import Failure, RankResult, Trial
from launchcheck.rules.judge import judge
from launchcheck.strategy.next_trials import next_trials
from tests.support.evidence import evidence, node


def many_hosts(count, ranks_each=1, gpus=0, **request):
    names = [f"node{number}" for number in range(1, count + 1)]
    command = f"mpirun -np {count * ranks_each} -H {','.join(f'{name}:{ranks_each}' for name in names)} python train.py"
    base = evidence(command, node(gpus), **{"level": "quick", **request})
    nodes = [
        node(gpus, host=name, interfaces=(Interface("eth0", (f"10.1.{place // 250}.{place % 250 + 1}",), 1500),))
        for place, name in enumerate(names)
    ]
    return replace(base, nodes=tuple(nodes))


def played(spec, busbw_of):
    """`busbw_of(hosts, changes)` is in GB/s; None for a group that fails."""
    stages, size = spec.config.stages, spec.config.size
    busbw = 1.0 if spec.purpose == "inspect" else busbw_of({rank.host for rank in spec.config.ranks}, spec.changes)
    if busbw is None:
        failure = Failure("exception", "RuntimeError", "NCCL error: unhandled system error")
        fields = {"stage": Stage.RENDEZVOUS, "passed": stages[: stages.index("rendezvous")], "failure": failure}
    else:
        timings = (Timing(10**9, 2 * (size - 1) / size / busbw),) if "bandwidth" in stages else ()
        fields = {"stage": stages[-1], "passed": stages, "finished": True, "timings": timings}
    ranks = tuple(RankResult(rank.rank, rank.host, python="3.12", **fields) for rank in spec.config.ranks)
    return Trial(spec.purpose, stages, ranks, 60.0, members=spec.members, changes=spec.changes)


def isolated(start, busbw_of):
    """The report, and the number of rounds after the job's own trial."""
    rounds = 0
    while specs := next_trials(start):
        hosts = [host for spec in specs for host in {rank.host for rank in spec.config.ranks}]
        assert len(hosts) == len(set(hosts))
        rounds += bool(start.job_trial)
        start = replace(start, trials=(*start.trials, *(played(spec, busbw_of) for spec in specs)))
    return judge(start), rounds
