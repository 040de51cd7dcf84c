"""Asks every host the same questions, and has their agents call each other."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from launchcheck.analysis.case import Case
from launchcheck.analysis.interfaces import addresses_to_try, working
from launchcheck.engines.connection import Messages
from launchcheck.model.codec import decode
from launchcheck.model.enums import Level
from launchcheck.model.evidence import Evidence
from launchcheck.model.network import FailedConnection, MasterCall, NetworkSurvey, Rate
from launchcheck.model.node import NodeFacts, PathInfo, is_loopback
from launchcheck.model.program import ProgramKind
from launchcheck.model.trial import RankEnvironment

Ask = Callable[[Messages], Messages]  # leaves out the hosts that are lost
_RATE_ROUNDS = 3
_LONGEST_SWEEP_S = 20.0


def add_survey(
    evidence: Evidence, ask: Ask, settings: Mapping[str, RankEnvironment], left_s: Callable[[], float]
) -> Evidence:
    """`settings` has an entry for each host that has an agent."""
    here, plan = evidence.nodes[0], evidence.plan
    questions = {
        host: {"do": "facts", "env": each.env, "timeout_s": left_s()}
        for host, each in settings.items()
        if host != here.host
    }
    nodes = {here.host: here} | {
        host: replace(decode(NodeFacts, answer["facts"]), host=host) for host, answer in ask(questions).items()
    }
    paths = {evidence.cwd: False}
    if plan.program:
        paths |= dict.fromkeys(plan.program.paths, False)
        paths |= {plan.program.name: True} if plan.program.kind == ProgramKind.SCRIPT else {}
        paths |= {} if plan.program.interpreter else {sys.executable: False}
    master = plan.master.address if plan.master else ""
    looked_up = ask(dict.fromkeys(nodes, {"do": "look_up", "paths": paths, "master": master}))
    nodes |= {
        host: replace(nodes[host], paths=decode(dict[str, PathInfo], each["paths"]), name_address=each["own"])
        for host, each in looked_up.items()
    }
    evidence = replace(
        evidence, nodes=tuple(nodes[host] for host in dict.fromkeys((here.host, *plan.hosts)) if host in nodes)
    )
    try:
        calls = _Calls(ask, min(_LONGEST_SWEEP_S, left_s() / 3))
        evidence = replace(evidence, survey=calls.between_hosts(Case(evidence)))
        if evidence.survey and len(nodes.keys() & set(plan.hosts)) == len(plan.hosts):
            survey = calls.to_the_master(
                Case(evidence), evidence.survey, {host: each["master"] for host, each in looked_up.items()}
            )
            evidence = replace(evidence, survey=replace(survey, rates=calls.rates(Case(evidence))))
        return evidence
    finally:
        ask(dict.fromkeys(nodes, {"do": "hang_up"}))


class _Calls:
    def __init__(self, ask: Ask, timeout_s: float) -> None:
        self._ask, self._timeout_s = ask, timeout_s
        self._token = os.urandom(16).hex()
        self._ports: dict[str, int] = {}

    def _listen(self, hosts: Sequence[str], port: int = 0) -> dict[str, int]:
        answers = self._ask(
            {host: {"do": "listen", "token": self._token, "host": host, "port": port} for host in hosts}
        )
        return {host: answer["port"] for host, answer in answers.items() if answer["port"]}

    def _call(self, peers: Mapping[str, Sequence[object]]) -> Messages:
        return self._ask(
            {
                host: {"do": "call", "token": self._token, "peers": own, "timeout_s": self._timeout_s}
                for host, own in peers.items()
            }
        )

    def between_hosts(self, case: Case) -> NetworkSurvey:
        addresses = addresses_to_try(case)
        self._ports = self._listen(list(addresses))
        peers = [{"host": host, "port": port, "addresses": addresses[host]} for host, port in self._ports.items()]
        # Each begins with its neighbour, so that they do not all call one host at once.
        answers = self._call({host: peers[place + 1 :] + peers[:place] for place, host in enumerate(self._ports)})
        return NetworkSurvey(
            tried=sum(answer["tried"] for answer in answers.values()),
            misses=tuple(
                FailedConnection(host, **miss) for host, answer in answers.items() for miss in answer["misses"]
            ),
        )

    def to_the_master(self, case: Case, survey: NetworkSurvey, resolved: Mapping[str, str | None]) -> NetworkSurvey:
        """Its host listens on the job's port for a moment. `resolved` is what each host makes of the master's name."""
        master, first = case.plan.master, case.hosts[0][0]
        if master is None:
            return survey
        owners = {
            address: node.host
            for node, _ in case.hosts
            for each in node.interfaces or ()
            for address in each.addresses
            if not each.is_loopback
        }
        if not master.address:
            resolved = dict.fromkeys(
                resolved, next((address for address, host in owners.items() if host == first.host), None)
            )
        owner = next((owners[address] for address in resolved.values() if address in owners), None)
        home = first.host if master.exclusive or owner is None else owner
        if not self._listen([home], master.port):
            return replace(survey, master_host=home, master_busy=True)
        callers = {host: address for host, address in resolved.items() if host in self._ports and address is not None}
        failed = [MasterCall(host, None, "unknown name") for host, address in callers.items() if not address]
        failed += [
            MasterCall(host, address, "loopback")
            for host, address in callers.items()
            if is_loopback(address) and host != home
        ]
        peers = {
            host: [{"host": home, "port": master.port, "addresses": [("", address)]}]
            for host, address in callers.items()
            if address and not is_loopback(address) and (master.exclusive or owner)  # else a store outside the job
        }
        failed += [
            MasterCall(host, miss["address"], miss["error"])
            for host, answer in self._call(peers).items()
            for miss in answer["misses"]
        ]
        return replace(survey, master_host=home, master_calls=tuple(failed))

    def rates(self, case: Case) -> tuple[Rate, ...]:
        """In each round every host sends to one other."""
        hosts, addresses, rates = list(self._ports), working(case), []
        if case.request.level == Level.STATIC or (
            case.evidence.survey and any(not miss.instead for miss in case.evidence.survey.misses)
        ):
            return ()
        for step in range(1, min(len(hosts), _RATE_ROUNDS + 1)):
            sources = dict(zip(hosts, hosts[-step:] + hosts[:-step], strict=True))
            answers = self._ask(
                {
                    host: {
                        "do": "pull",
                        "token": self._token,
                        "host": source,
                        "address": addresses[source][1],
                        "port": self._ports[source],
                    }
                    for host, source in sources.items()
                }
            )
            rates += [Rate(sources[host], host, answer["gbps"]) for host, answer in answers.items() if answer["gbps"]]
        return tuple(rates)
