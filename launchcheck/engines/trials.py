"""Runs trials on agents, and keeps their clock: torch's own timeout does not bound a hang."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from launchcheck.agent.agent import Message
from launchcheck.agent.process.supervised import ProcessError
from launchcheck.agent.trial.running import LAST_LOOK_S
from launchcheck.engines.connection import Connection, HeadStart, Messages
from launchcheck.model.codec import decode, encode
from launchcheck.model.enums import Purpose
from launchcheck.model.stages import GROUP_STAGES, TORCH_GROUP_STAGES, Stage
from launchcheck.model.trial import Progress, RankEnvironment, RankResult, Store, Trial, TrialSpec, merge_trials

_GRACE_S = 3.0  # after one rank breaks, for the others to show whether they break too
_STRAGGLERS_S = 15.0  # after one rank of a rehearsal is done, for those that may never take a step
_ANSWER_S = 10.0
_LONG_ANSWER_S = 30.0  # for reading binaries, or waiting until killed ranks have gone


class _Watch:
    """One trial, as far as its agents have told."""

    def __init__(self, spec: TrialSpec, here: str, timeout_s: float) -> None:
        self.spec, self.timeout_s = spec, timeout_s
        self.shares: dict[str, list[int]] = {here: []} if spec.launcher_argv else {}
        for position, rank in enumerate(spec.config.ranks):
            self.shares.setdefault(rank.host, []).append(position)
        self.starters = [here] if spec.launcher_argv else list(self.shares)
        self.deadline = time.monotonic() + timeout_s - LAST_LOOK_S
        self.patience_s = spec.patience_s and min(spec.patience_s, timeout_s / 3)
        self.stage = Stage.START
        self.timed_out = self.stalled = False
        self._grace_ends: float | None = None

    def part(self, host: str) -> TrialSpec:
        config, own = self.spec.config, self.shares[host]
        config = replace(
            config,
            ranks=tuple(config.ranks[position] for position in own),
            ordinals=tuple(config.ordinals[position] for position in own if config.ordinals),
            variables=self.spec.host_variables.get(host, {}) | self.spec.changes,
        )
        return replace(self.spec, config=config, host_variables={}, members=())

    def stop_within(self, seconds: float) -> None:
        self._grace_ends = self._grace_ends or time.monotonic() + seconds

    def is_over(self, parts: Sequence[Progress]) -> bool:
        ranks = [rank for part in parts for rank in zip(part.stages, part.ended, part.broke, strict=True)]
        self.stage = min((stage or Stage.START for stage, _, _ in ranks), key=lambda stage: stage.position)
        left = [part.exit_status is not None for part in parts]
        if any(part.misplaced for part in parts):
            return True
        if all(ended for _, ended, _ in ranks) or (any(left) if self.spec.launcher_argv else all(left)):
            return True
        broken = [stage for stage, _, broke in ranks if broke]
        broken += [Stage.START for part in parts if part.exit_status is not None and not all(part.ended)]
        if (
            broken and self.spec.purpose != Purpose.INSPECT
        ) or self.stage == Stage.TEARDOWN:  # a slow exit is not worth the deadline
            self.stop_within(_GRACE_S)
        # A rank that broke by itself will never join the group, so those who wait for it have no more to tell.
        never_joins = broken and not any(stage in GROUP_STAGES for stage in broken)
        if never_joins and all(ended or stage in GROUP_STAGES for stage, ended, _ in ranks):
            return True
        if self._grace_ends:
            return time.monotonic() > min(self._grace_ends, self.deadline)
        live = [stage for stage, ended, _ in ranks if not ended]
        waiting = all(
            stage in (*TORCH_GROUP_STAGES, self.spec.config.timed_stack)
            or (self.spec.doubts_launcher and stage in (None, *GROUP_STAGES))
            for stage in live
        )
        # A slow start gets all the time there is, unless a dead link is known that would explain it.
        waiting = waiting and (self.spec.doubts_launcher or not any(part.starting_nccl for part in parts))
        self.stalled = bool(self.patience_s and waiting and min(part.silent_s for part in parts) > self.patience_s)
        self.timed_out = self.stalled or time.monotonic() > self.deadline
        return self.timed_out

    def trial(self, answers: Messages) -> Trial:
        spec = self.spec
        parts = [
            decode(Trial, answers[host]["trial"])
            if "trial" in answers.get(host, ())
            else Trial(
                spec.purpose,
                spec.config.stages,
                tuple(RankResult(rank.rank, host) for rank in self.part(host).config.ranks),
            )
            for host in self.shares
        ]
        return replace(
            merge_trials(parts, by_launcher=bool(spec.launcher_argv)),
            timeout_s=3 * self.patience_s if self.stalled and self.patience_s else self.timeout_s,
            stalled=self.stalled,
            members=spec.members,
            changes=spec.changes,
        )


class _RehearsalWatch(_Watch):
    """Which processes are ranks shows only as they take steps."""

    def is_over(self, parts: Sequence[Progress]) -> bool:
        done = sum(sum(part.ended) for part in parts)
        if done >= max(self.spec.config.size, *(part.world_size for part in parts)) or any(
            part.exit_status is not None for part in parts
        ):
            return True
        if done or any(any(part.broke) for part in parts):
            self.stop_within(_STRAGGLERS_S if done else _GRACE_S)
        if self._grace_ends:
            return time.monotonic() > min(self._grace_ends, self.deadline)
        self.timed_out = time.monotonic() > self.deadline
        return self.timed_out


class Runner:
    """Runs trials that share no host side by side. `lost` collects the hosts whose agents went away, and why."""

    def __init__(self, agents: Connection, here: str, settings: Mapping[str, RankEnvironment]) -> None:
        self._agents, self._here, self._settings = agents, here, settings
        self.lost: dict[str, str] = {}

    def ask(self, messages: Messages, timeout_s: float = _ANSWER_S) -> Messages:
        answers = self._agents.ask({host: each for host, each in messages.items() if host not in self.lost}, timeout_s)
        self.lost |= {host: answer["lost"] for host, answer in answers.items() if "lost" in answer}
        for host, answer in answers.items():
            if "error" in answer:
                raise ProcessError(answer["error"] if host == self._here else f"{host}: {answer['error']}")
        return answers

    def _tell(self, watches: Sequence[_Watch], message: Message, timeout_s: float = _ANSWER_S) -> Messages:
        return self.ask({host: message for watch in watches for host in watch.shares}, timeout_s)

    def run(
        self,
        specs: Sequence[TrialSpec],
        timeout_s: float,
        on_stage: Callable[[str], None],
        should_stop: Callable[[], bool],
    ) -> list[Trial]:
        watches = running = [
            (_RehearsalWatch if spec.purpose == Purpose.REHEARSAL else _Watch)(spec, self._here, timeout_s)
            for spec in specs
        ]
        results: Messages = {}
        try:
            self._start(watches)
            while running:
                left_s = running[0].deadline - time.monotonic()
                answers = self._tell(running, {"do": "poll"}, min(_ANSWER_S, max(_ANSWER_S / 2, left_s)))
                stop = should_stop()
                over = [watch for watch in running if self._is_over(watch, answers, stop)]
                on_stage(min((watch.stage for watch in running), key=lambda stage: stage.position))
                # Every host is looked at before any rank is ended, or its peers would show that as a fault.
                asked = {
                    host: {"do": "result", "timed_out": watch.timed_out} for watch in over for host in watch.shares
                }
                results |= self.ask(asked, _LONG_ANSWER_S if specs[0].purpose == Purpose.INSPECT else _ANSWER_S)
                self._tell(over, {"do": "end"}, _LONG_ANSWER_S)
                running = [watch for watch in running if watch not in over]
        except ProcessError:
            self._tell(running, {"do": "end"}, _LONG_ANSWER_S)
            raise
        return [watch.trial(results) for watch in watches]

    def _is_over(self, watch: _Watch, answers: Messages, stop: bool) -> bool:
        if stop:
            watch.stop_within(1.0)
        return any(host in self.lost for host in watch.shares) or watch.is_over(
            [decode(Progress, answers[host]["progress"]) for host in watch.shares]
        )

    def _start(self, watches: Sequence[_Watch]) -> None:
        spanning = {watch.spec.config.ranks[0].host: watch for watch in watches if watch.spec.store_address}
        for host, answer in self.ask(dict.fromkeys(spanning, {"do": "free_port"})).items():
            spec = spanning[host].spec
            store = Store(spec.store_address or "", answer.get("port", 0), spec.config.ranks[0].rank)
            spanning[host].spec = replace(spec, config=replace(spec.config, store=store))
        orders = {}
        for watch in watches:
            launched = bool(watch.spec.launcher_argv)
            name = "lc-" + os.urandom(6).hex() if launched and len(watch.shares) > 1 else None
            for host in watch.shares:
                setting = encode(self._settings[self._here if launched else host])
                orders[host] = {
                    "do": "prepare",
                    "spec": encode(watch.part(host)),
                    "setting": setting,
                    "scratch_name": name,
                }
        starts = {host: {"do": "start"} for watch in watches for host in watch.starters}
        if self._here == HeadStart.STARTER:
            self.ask({self._here: orders.pop(self._here)})
            self.ask({self._here: starts.pop(self._here)})
        self.ask(orders, _LONG_ANSWER_S)
        self.ask({} if self.lost else starts)
