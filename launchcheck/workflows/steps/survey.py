"""Asks every host the same questions, and has their agents call each other."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from launchcheck.analysis.case import Case
from launchcheck.analysis.interfaces import addresses_to_try, working
from launchcheck.engines.engine import Engine
from launchcheck.model.enums import Level
from launchcheck.model.evidence import Evidence
from launchcheck.model.messages import (
    Call,
    Called,
    Listen,
    LookUp,
    MeasureStream,
    Peer,
    ReadFacts,
    Route,
    StopListening,
)
from launchcheck.model.network import MasterCall, NetworkSurvey, Rate
from launchcheck.model.node import is_loopback
from launchcheck.model.plan import Master
from launchcheck.model.program import ProgramKind
from launchcheck.workflows.steps.storage import survey_storage

_RATE_ROUNDS = 3
_MOST_PEERS = 64
_LONGEST_CALLS_S = 20.0
_ANSWER_S = 30.0


def survey_hosts(engine: Engine, evidence: Evidence) -> Evidence:
    """From outside the job: each host's facts and files, and then the network."""
    evidence = survey_storage(engine, with_the_other_hosts_facts(engine, evidence))
    return survey_network(engine, evidence, _paths_to_compare(evidence), evidence.plan.master)


def with_the_other_hosts_facts(engine: Engine, evidence: Evidence) -> Evidence:
    here, plan = evidence.nodes[0], evidence.plan
    questions = {
        host: ReadFacts(environment.env, engine.job.left_s())
        for host, environment in engine.environments.items()
        if host != here.host
    }
    others = engine.ask(questions, _ANSWER_S)
    return replace(evidence, nodes=(here, *(replace(others[host], host=host) for host in plan.hosts if host in others)))


def _paths_to_compare(evidence: Evidence) -> dict[str, bool]:
    """With each, whether its digest is wanted."""
    program, paths = evidence.plan.program, {evidence.cwd: False}
    if program is None:
        return paths
    paths |= dict.fromkeys(program.paths, False)
    if program.kind == ProgramKind.SCRIPT:
        paths[program.name] = True
    if not program.interpreter:
        paths[sys.executable] = False
    return paths


def survey_network(
    engine: Engine, evidence: Evidence, paths: Mapping[str, bool] | None = None, master: Master | None = None
) -> Evidence:
    """Inside a job there is no `master`: the launcher may hold its port already."""
    hosts = [node.host for node in evidence.nodes]
    looked_up = engine.ask(dict.fromkeys(hosts, LookUp(dict(paths or {}), master.address if master else "")), _ANSWER_S)
    nodes = []
    for node in evidence.nodes:
        if found := looked_up.get(node.host):
            node = replace(node, paths=found.paths if paths else node.paths, name_address=found.own_address)
        nodes.append(node)
    evidence = replace(evidence, nodes=tuple(nodes))
    try:
        calls = _Calls(engine)
        survey = calls.between_hosts(Case(evidence))
        if set(hosts) >= set(evidence.plan.hosts):
            case = Case(replace(evidence, survey=survey))
            if master:
                resolved = {host: each.master_address for host, each in looked_up.items()}
                survey = calls.to_the_master(case, survey, master, resolved)
            if case.request.level != Level.STATIC and all(miss.instead for miss in survey.misses):
                survey = replace(survey, rates=calls.rates(case))
    finally:
        engine.ask(dict.fromkeys(hosts, StopListening()), _ANSWER_S)
    return engine.with_losses(replace(evidence, survey=survey))


class _Calls:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._timeout_s = min(_LONGEST_CALLS_S, engine.job.left_s() / 3)
        self._token = os.urandom(16).hex()
        self._ports: dict[str, int] = {}

    def _listen(self, hosts: Iterable[str], port: int = 0) -> dict[str, int]:
        replies = self._engine.ask({host: Listen(self._token, host, port) for host in hosts}, _ANSWER_S)
        return {host: reply.number for host, reply in replies.items() if reply.number}

    def _call(self, peers: Mapping[str, Sequence[Peer]]) -> Iterable[Called]:
        calls = {host: Call(self._token, host, tuple(own), self._timeout_s) for host, own in peers.items()}
        return self._engine.ask(calls, _ANSWER_S).values()

    def between_hosts(self, case: Case) -> NetworkSurvey:
        addresses = addresses_to_try(case)
        self._ports = self._listen(addresses)
        peers = [
            Peer(host, port, tuple(Route(*each) for each in addresses[host])) for host, port in self._ports.items()
        ]
        steps = steps_to_peers(len(peers))
        replies = self._call(
            {host: [peers[(place + step) % len(peers)] for step in steps] for place, host in enumerate(self._ports)}
        )
        return NetworkSurvey(
            peers_each=len(steps) if len(steps) < len(peers) - 1 else None,
            tried=sum(reply.tried for reply in replies),
            misses=tuple(failure for reply in replies for failure in reply.failures),
        )

    def to_the_master(
        self, case: Case, survey: NetworkSurvey, master: Master, resolved: Mapping[str, str | None]
    ) -> NetworkSurvey:
        """Its host listens on the job's port for a moment. `resolved` is what each host makes of the master's name."""
        first, owners = case.hosts[0][0].host, _owners_of_addresses(case)
        if not master.address:
            resolved = dict.fromkeys(resolved, next((address for address in owners if owners[address] == first), None))
        owner = next((owners[address] for address in resolved.values() if address in owners), None)
        home = first if master.exclusive or owner is None else owner
        if not self._listen([home], master.port):
            return replace(survey, master_host=home, master_busy=True)
        callers = {host: address for host, address in resolved.items() if host in self._ports and address is not None}
        failed = _hopeless_calls(callers, home)
        if master.exclusive or owner:  # otherwise it is a store outside the job
            failed += self._call_the_master(callers, home, master.port)
        return replace(survey, master_host=home, master_calls=tuple(failed))

    def _call_the_master(self, callers: Mapping[str, str], home: str, port: int) -> list[MasterCall]:
        peers = {
            host: [Peer(home, port, (Route("", address),))]
            for host, address in callers.items()
            if address and not is_loopback(address)
        }
        return [
            MasterCall(each.source, each.address, each.error) for reply in self._call(peers) for each in reply.failures
        ]

    def rates(self, case: Case) -> tuple[Rate, ...]:
        """In each round every host sends to one other."""
        hosts, routes, rates = list(self._ports), working(case), []
        for step in range(1, min(len(hosts), _RATE_ROUNDS + 1)):
            sources = dict(zip(hosts, hosts[-step:] + hosts[:-step], strict=True))
            streams = {
                host: MeasureStream(self._token, Peer(source, self._ports[source], (Route(*routes[source]),)))
                for host, source in sources.items()
            }
            replies = self._engine.ask(streams, _ANSWER_S)
            rates += [Rate(sources[host], host, reply.gbps) for host, reply in replies.items() if reply.gbps]
        return tuple(rates)


def steps_to_peers(hosts: int) -> list[int]:
    """How far along the list a host's peers are. Each begins with its neighbour, so they do not all call one at once.

    Among many hosts it calls some that are near and some that are far, and the same ones call it.
    """
    if hosts <= _MOST_PEERS + 1:
        return list(range(1, hosts))
    number = _MOST_PEERS // 2
    spread = (1 + (hosts // 2 - number - 1) * place**2 // number**2 + place for place in range(number))
    return [signed for step in spread for signed in (step, hosts - step)]


def _owners_of_addresses(case: Case) -> dict[str, str]:
    interfaces = [(node.host, each) for node, _ in case.hosts for each in node.interfaces or ()]
    return {address: host for host, each in interfaces if not each.is_loopback for address in each.addresses}


def _hopeless_calls(callers: Mapping[str, str], home: str) -> list[MasterCall]:
    """From the hosts where the master's name leads nowhere, or back to that host."""
    unknown = [MasterCall(host, None, "unknown name") for host, address in callers.items() if not address]
    looped = [MasterCall(host, address, "loopback") for host, address in callers.items() if is_loopback(address)]
    return unknown + [call for call in looped if call.host != home]
