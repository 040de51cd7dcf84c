"""One check shared by the copies of launchcheck inside a job.

Each copy sends the leader its evidence. The leader answers with numbers and stage names, each copy probes its own
ranks, and the leader judges the whole and tells everyone the verdict. Nothing that is sent is ever executed.
"""

import contextlib
import socket
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from launchcheck.agent.process.supervised import Line, ProcessError
from launchcheck.engines.fallback import Agents
from launchcheck.engines.in_job.merge import merge_evidence
from launchcheck.engines.in_job.peers import Place
from launchcheck.engines.in_job.rendezvous import callers, lead_or_call, leading
from launchcheck.model.codec import decode, encode
from launchcheck.model.enums import Device, EngineName, Verdict
from launchcheck.model.errors import InputError
from launchcheck.model.evidence import Evidence
from launchcheck.model.plan import Rank
from launchcheck.model.report import Report
from launchcheck.model.stages import Stage
from launchcheck.model.trial import Store, Trial, merge_trials
from launchcheck.model.words import numbered
from launchcheck.plan.groups import own_ranks
from launchcheck.rules.judge import judge
from launchcheck.strategy.next_trials import job_trial, may_probe

_PATIENCE_S = 20.0  # past a copy's own deadline: the leader may have started later
_BAD_MESSAGE = (ProcessError, InputError, KeyError, TypeError, ValueError)


class Meeting:
    def __init__(
        self,
        place: Place,
        own: Evidence,
        agents: Agents,
        env: Mapping[str, str],
        deadline: float,
        seal: Callable[[Evidence], Evidence],
    ) -> None:
        """`seal` takes the secrets out of evidence, and is applied before any of it leaves this process."""
        self._place, self._own, self._agents, self._env, self._deadline, self._seal = (
            place,
            own,
            agents,
            env,
            deadline,
            seal,
        )
        self._lines: list[Line] = []

    def hold(self) -> Report:
        found = lead_or_call(self._place, self._env, self._deadline)
        try:
            if isinstance(found, socket.socket):
                with leading(found, self._place, _addresses(self._own), self._env):
                    return self._lead(found)
            if found:
                self._lines.append(found[0])
                with contextlib.suppress(*_BAD_MESSAGE):
                    return self._follow(*found)
            return self._alone(
                "the first copy "
                + ("went away" if found else f"never answered at {', '.join(self._place.addresses) or 'any address'}")
            )
        finally:
            for line in self._lines:
                line.close()

    def _alone(self, reason: str) -> Report:
        """With no leader there is no shared verdict, and all that do not stop must start."""
        return judge(self._seal(replace(self._own, absent=reason)))

    def _follow(self, line: Line, address: str) -> Report:
        line.send(
            {
                "pass": self._place.digest("caller"),
                "index": self._place.index,
                "evidence": encode(self._seal(self._own)),
            }
        )
        while True:
            message = line.receive(max(0, self._deadline - time.monotonic()) + _PATIENCE_S)
            if "verdict" in message:
                report = judge(self._seal(self._own))
                return replace(report, verdict=Verdict(message["verdict"]), findings=(), told_by_peer=True)
            if "ranks" in message:
                trial = self._probe(message, address, lambda: line.receive(0) is not None)
                line.send({"trial": encode(trial)})

    def _probe(self, config: Mapping[str, Any], address: str, should_stop: Callable[[], bool]) -> Trial | None:
        """This copy's ranks, with its own interpreter and variables, as part of the whole group."""
        spec = job_trial(replace(self._own, plan=replace(self._own.plan, ranks=tuple(own_ranks(self._own.plan)))))
        ranks = tuple(
            replace(rank, rank=int(number)) for rank, number in zip(spec.config.ranks, config["ranks"], strict=True)
        )
        shared = replace(
            spec.config,
            ranks=ranks,
            size=int(config["size"]),
            device=Device.CUDA if config["device"] == "cuda" else Device.CPU,
            thorough=bool(config["thorough"]),
            stages=tuple(stage for stage in Stage if stage in config["stages"]),
            ordinals=tuple(map(int, config["ordinals"])),
            store=Store(address, int(config["port"]), int(config["store_rank"])),
        )
        evidence = self._agents.add_shared_trial(
            self._own, replace(spec, config=shared, patience_s=None), float(config["timeout_s"]), should_stop
        )
        return self._seal(evidence).job_trial

    def _lead(self, server: socket.socket) -> Report:
        copies: list[tuple[Any, Line | None, Evidence]] = [(self._place.index, None, self._seal(self._own))]
        with contextlib.closing(callers(server, self._place, self._deadline)) as arriving:
            for line, message in arriving:
                self._lines.append(line)
                with contextlib.suppress(*_BAD_MESSAGE):
                    evidence = decode(Evidence, message["evidence"])
                    copies += [(message["index"], line, evidence)] * len(evidence.nodes[:1])
                if len(copies) == self._place.size:
                    break
        server.close()
        copies.sort(key=lambda copy: copy[0] if isinstance(copy[0], int) else 0)
        complete = len(copies) == self._place.size
        evidence, ranks = merge_evidence([copy[2] for copy in copies], self._place.starter, complete)
        if not complete:
            evidence = replace(evidence, absent=self._name_the_absent([copy[0] for copy in copies]))
        elif may_probe(evidence):
            evidence = self._probe_together(evidence, [copy[1] for copy in copies], ranks)
        report = judge(self._seal(evidence))
        for line in self._lines:
            with contextlib.suppress(ProcessError):
                line.send({"verdict": report.verdict})
        return report

    def _name_the_absent(self, present: list[Any]) -> str:
        if self._place.index is None:
            return f"only {len(present)} of {self._place.size} hosts arrived"
        absent = set(range(self._place.size)) - {index for index in present if isinstance(index, int)}
        return f"{numbered('node rank' if self._place.starter == 'the user' else 'task', absent)} never arrived"

    def _probe_together(self, evidence: Evidence, lines: list[Line | None], ranks: list[list[Rank]]) -> Evidence:
        whole = job_trial(evidence).config
        with socket.create_server(("127.0.0.1", 0)) as spare:
            port = spare.getsockname()[1]
        timeout_s = self._agents.left_s() - 0.5
        common = {
            "size": len(whole.ranks),
            "device": whole.device,
            "thorough": whole.thorough,
            "stages": whole.stages,
            "port": port,
        }
        common |= {"store_rank": ranks[lines.index(None)][0].rank, "timeout_s": timeout_s}
        orders = [
            common | {"ranks": [rank.rank for rank in own], "ordinals": [whole.ordinals[rank.rank] for rank in own]}
            for own in ranks
        ]
        trials: dict[int, Trial | None] = {}
        told_to_stop = False

        def collect() -> bool:
            """Takes the results that have come. Once one is bad, those who still wait are told to stop."""
            nonlocal told_to_stop
            for index, line in enumerate(lines):
                try:
                    if line and index not in trials and (message := line.receive(0)):
                        trials[index] = decode(Trial, message["trial"])
                except _BAD_MESSAGE:
                    trials[index] = None
            if not told_to_stop and any(
                trial is None or not (trial.finished or trial.timed_out) for trial in trials.values()
            ):
                told_to_stop = True
                self._tell_all([{"stop": True}] * len(lines), lines)
            return told_to_stop

        self._tell_all(orders, lines)
        trials[lines.index(None)] = self._probe(orders[lines.index(None)], "127.0.0.1", collect)
        while len(trials) < len(lines) and time.monotonic() < self._deadline + _PATIENCE_S / 2:
            collect()
            time.sleep(0.01)
        lost = [rank.rank for index, own in enumerate(ranks) if trials.get(index) is None for rank in own]
        if lost:
            return replace(
                evidence,
                engine=EngineName.DIRECT,
                absent=f"the copy with {numbered('rank', lost)} went away during the check",
            )
        merged = merge_trials([trial for _, trial in sorted(trials.items()) if trial])
        return replace(evidence, engine=EngineName.DIRECT, trials=(*evidence.trials, merged))

    @staticmethod
    def _tell_all(messages: list[dict[str, Any]], lines: list[Line | None]) -> None:
        for message, line in zip(messages, lines, strict=True):
            with contextlib.suppress(ProcessError):  # its silence is noticed when the results are collected
                if line:
                    line.send(message)


def _addresses(evidence: Evidence) -> list[str]:
    node = evidence.nodes[0]
    return [node.host, *(name for name in node.names if name[0].isdigit() and not name.startswith("127."))]
