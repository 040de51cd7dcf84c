"""A whole check of very many hosts. Only the agents are made up: they live in a real relay, and get the real messages.

As a program, with `cluster HOSTS` or `job HOSTS`, it makes one check, saves its reports and prints how it did.
"""

import functools
import json
import random
import sys
import time
from dataclasses import replace

from launchcheck.engines.engine import Engine, Job
from launchcheck.engines.inheritance import add_hosts
from launchcheck.engines.relay import Relay, serve
from launchcheck.model import messages
from launchcheck.model.enums import Collective, EngineName, Level, Purpose
from launchcheck.model.evidence import Evidence, Request
from launchcheck.model.measurements import DeviceSeen, MemorySeen, Package, Sensors, Speed, Timing, TorchBuild
from launchcheck.model.network import TIMED_OUT, FailedConnection, MissingHost
from launchcheck.model.node import Interface
from launchcheck.model.stages import Stage
from launchcheck.model.trial import Failure, Progress, RankEnvironment, RankProgress, RankResult, Trial
from launchcheck.plan.cluster import plan_for_hosts
from launchcheck.plan.context import Context
from launchcheck.report.formats import as_json
from launchcheck.report.page import as_page
from launchcheck.report.text import render
from launchcheck.rules.judge import judge
from launchcheck.workflows.cluster import gather_from_the_hosts
from launchcheck.workflows.steps.redaction import report_without_secrets
from launchcheck.workflows.steps.trials import gather_from_outside
from tests.support.evidence import gpu, node
from tests.support.faulty_cluster import many_hosts
from tests.support.needs import ROOT

FAULTS = (
    "down",
    "cut off",
    "wrong kernel",
    "slow GPU",
    "slow link",
    "broken link",
    "lost",
    "missing GPU",
    "crash",
    "lost GPU",
)
ENV = {f"VARIABLE_{number}": "x" * 60 for number in range(80)} | {"PATH": "/usr/bin"}
STACK = (
    '  File "/env/lib/python3.12/site-packages/torch/distributed/distributed_c10d.py", line 2810, in all_reduce\n' * 50
)
TORCH = TorchBuild("2.8.0", "12.8", nccl="2.27.3", targets=("sm_80", "sm_90"))
SIZES = [2**power for power in (3, 16, 20, 23, 26, 28)]


def faults_of(hosts, seed):
    """By host, one of each kind."""
    return {
        f"node{number}": kind
        for number, kind in zip(random.Random(seed).sample(range(2, hosts + 1), 10), FAULTS, strict=True)
    }


@functools.cache
def facts_of(host, fault=None):
    number = int(host[4:])
    cards = [
        gpu(index, uuid=f"GPU-{number:08x}-0000-4000-8000-{index:012x}")
        for index in range(7 if fault == "missing GPU" else 8)
    ]
    if fault == "lost GPU":
        cards[3] = replace(cards[3], health=replace(cards[3].health, lost=True))
    address = f"10.1.{number // 250}.{number % 250 + 1}"
    return node(cards, host=host, names=(address,), interfaces=(Interface("eth0", (address,), 1500),))


class Agents:
    def __init__(self, faults):
        self._faults, self._specs, self._groups = faults, {}, {}
        self._noise, self._ports = random.Random(0), iter(range(1024, 10**9))

    def deliver(self, request):
        asked = {host: messages.unpack(message) for host, message in request.messages.items()}
        return {host: messages.pack(self._answer(host, message)) for host, message in asked.items()}

    def _answer(self, host, message):
        fault = self._faults.get(host)
        match message:
            case _ if fault == "down":
                return messages.Lost(f"ssh: connect to host {host} port 22: No route to host", 255)
            case messages.Greet():
                return messages.Greeting(ENV, {})
            case messages.ReadFacts():
                return facts_of(host, fault)
            case messages.LookUp():
                return messages.LookedUp({}, facts_of(host).names[0], "")
            case messages.Listen() | messages.FindFreePort():
                return messages.PortNumber(next(self._ports))
            case messages.Call(peers=peers):
                dead = [peer for peer in peers if "cut off" in (fault, self._faults.get(peer.host))]
                failures = (FailedConnection(host, peer.host, peer.routes[0].address, TIMED_OUT) for peer in dead)
                return messages.Called(len(peers), tuple(failures))
            case messages.MeasureStream():
                return messages.Throughput(2.0)
            case messages.Prepare(spec=spec):
                self._specs[host] = spec
                self._groups.setdefault(spec.config.store or (host, spec.purpose), set()).add(fault)
            case messages.Poll() if fault == "lost" and self._specs[host].purpose == Purpose.HOST_PAIR:
                return messages.Lost(f"ssh: connect to host {host} port 22: Connection timed out", 255)
            case messages.Poll():
                ends = [self._failure(host, rank) for rank in self._specs[host].config.ranks]
                return Progress(
                    tuple(RankProgress(stage or Stage.TEARDOWN, True, bool(stage)) for stage, _ in ends), 0.0, 0
                )
            case messages.Collect():
                spec = self._specs[host]
                return Trial(
                    spec.purpose, spec.config.stages, tuple(self._result(host, rank) for rank in spec.config.ranks)
                )
        return messages.Done()

    def _faults_in_the_group(self, host):
        spec = self._specs[host]
        return self._groups[spec.config.store] if spec.config.store else set()

    def _failure(self, host, rank):
        fault, stages = self._faults.get(host), self._specs[host].config.stages
        if fault == "wrong kernel" and rank.local_rank == 2 and Stage.KERNEL in stages:
            return Stage.KERNEL, Failure(
                "value", "WrongValues", "matmul differs from the CPU's answer in 3 of 65536 values"
            )
        if fault == "crash" and rank.local_rank == 5 and Stage.EVENTS in stages:
            return Stage.EVENTS, Failure("exception", "RuntimeError", "CUDA error: unspecified launch failure")
        if "wrong all-to-all" in self._faults_in_the_group(host) and Stage.COLLECTIVES in stages:
            suspects = tuple(
                each.rank
                for other, spec in self._specs.items()
                if self._faults.get(other) == "wrong all-to-all"
                for each in spec.config.ranks[:1]
            )
            return Stage.COLLECTIVES, Failure(
                "value", "WrongValues", "all ranks received wrong values", suspects=suspects
            )
        if "broken link" in self._faults_in_the_group(host):
            return Stage.RENDEZVOUS, Failure("exception", "RuntimeError", "NCCL error: unhandled system error")
        return None, None

    def _result(self, host, rank):
        config, (stage, failure) = self._specs[host].config, self._failure(host, rank)
        passed = config.stages[: config.stages.index(stage)] if stage else config.stages
        busbw = 10e9 if "slow link" in self._faults_in_the_group(host) else 100e9
        timings = tuple(Timing(size, *[2e-5 + 2 * size / busbw] * 3) for size in SIZES)
        timed = list(Collective)[1:] if Stage.COLLECTIVES in passed and config.times_collectives else []
        is_slow = self._faults.get(host) == "slow GPU" and rank.local_rank == 6
        card = facts_of(host).gpus[rank.local_rank] if Stage.DEVICE in passed else None
        noise = self._noise.uniform
        measured = {
            Stage.PACKAGES: lambda: {"packages": (Package("torch", True, TORCH.version),)},
            Stage.IMPORT: lambda: {"torch": TORCH},
            Stage.DEVICE: lambda: {"device": DeviceSeen(card.index, card.name, card.uuid, card.pci, 80)},
            Stage.MEMORY: lambda: {"memory": MemorySeen(int(noise(5e8, 6e8)), 39 * 2**30, 40 * 2**30)},
            Stage.SPEED: lambda: {"speed": Speed(noise(235, 260) / (2 if is_slow else 1), noise(21, 25), noise(21, 25), Sensors(1410, 1410, 300, 400, int(noise(40, 70))))},
            Stage.BANDWIDTH: lambda: {"timings": timings, "own_times": {each.value: (noise(1, 2), noise(1, 2), noise(1, 2)) for each in (Collective.ALLREDUCE, *timed)}},
            Stage.COLLECTIVES: lambda: {"collective_timings": {each.value: timings[2:] for each in timed}},
        }  # fmt: skip
        fields = {name: value for each in passed if each in measured for name, value in measured[each]().items()}
        ending = {"failure": failure, "stack": STACK} if failure else {"finished": True}
        return RankResult(rank.rank, host, stage or passed[-1], passed=passed, python="3.12.3", **ending, **fields)


def serve_agents():
    agents = Agents(json.loads(sys.argv[1]))
    serve(lambda: ("", agents.deliver))


class Simulated(Engine):
    name = EngineName.DIRECT

    def __init__(self, job, faults):
        super().__init__(job)
        code = "import gc; gc.set_threshold(100_000); from tests.bench.simulated import serve_agents; serve_agents()"
        self._relay = Relay([sys.executable, "-c", code, json.dumps(faults)], {}, extra_s=600, cwd=str(ROOT))
        self.longest_message_bytes = 0

    def deliver(self, sent, timeout_s):
        for message in list(sent.values())[-1:]:
            self.longest_message_bytes = max(self.longest_message_bytes, len(json.dumps(messages.pack(message))))
        return self._relay.deliver(sent, timeout_s)

    def reach_other_hosts(self, evidence):
        greetings = self.ask(dict.fromkeys(evidence.plan.other_hosts, messages.Greet()), 30)
        return self.with_losses(add_hosts(self, evidence, greetings, in_step=False))

    def with_losses(self, evidence):
        losses = self.new_losses(evidence).items()
        missing = [MissingHost(host, loss.reason, refused=True, lost=bool(evidence.trials)) for host, loss in losses]
        return replace(evidence, absences=(*evidence.absences, *missing))

    def close(self, in_order=True):
        self._relay.close()


def check(hosts, faults):
    """The report, and the size of the longest message to the last host of a round."""
    here = facts_of("node1")
    plan = plan_for_hosts(
        ["launchcheck", "cluster"], (f"node{number + 1}" for number in range(hosts)), Context(ENV, "/", here, len)
    )
    engine = Simulated(
        Job(plan, "node1", RankEnvironment(ENV, "/", {}), time.monotonic() + 3600, lambda _: None), faults
    )
    evidence = gather_from_the_hosts(
        Evidence(plan, (here,), Request(Level.QUICK), date="2026-01-01 12:00:00 +0000"), engine
    )
    return report_without_secrets(judge(evidence), ENV), engine.longest_message_bytes


def check_job(hosts, faults):
    """The same for a job under mpirun."""
    start = replace(many_hosts(hosts, ranks_each=8, gpus=8), nodes=(facts_of("node1"),))
    engine = Simulated(
        Job(start.plan, "node1", RankEnvironment(ENV, "/", {}), time.monotonic() + 3600, lambda _: None), faults
    )
    return report_without_secrets(judge(gather_from_outside(start, engine)), ENV), engine.longest_message_bytes


if __name__ == "__main__":
    import gc

    gc.set_threshold(100_000)  # as the command does
    planted = faults_of(int(sys.argv[2]), seed=1)
    if sys.argv[1] == "job":  # a job's check ends at its first kind of fault
        planted = dict.fromkeys(planted, "broken link")
    report, longest = (check_job if sys.argv[1] == "job" else check)(int(sys.argv[2]), planted)
    for name, text in {"txt": render(report), "json": as_json(report), "html": as_page(report)}.items():
        with open(f"simulated.{name}", "w") as file:
            file.write(text)
    named = {host for found in report.findings for host in found.hosts}
    bad, doubted = (set(report.hosts.bad), set(report.hosts.undecided)) if report.hosts else (named, set())
    missed, blamed = planted.keys() - bad, (named | bad | doubted) - planted.keys()
    print(json.dumps({"missed": len(missed), "blamed": len(blamed), "longest_message_bytes": longest}))
