"""Whether ranks that other commands start may write files while this one waits for them.

The walk covers every rank of the plan, so it has seen what those write. It has not seen what other ranks do.
"""

import re

from launchcheck.model.plan import Plan
from launchcheck.program.calls import Call
from launchcheck.program.certainty import Certainty
from launchcheck.program.environment import Environment
from launchcheck.program.harmless import Effect
from launchcheck.program.values import Known

# Every collective comes after one of these.
_RENDEZVOUS = re.compile(r"torch\.distributed\.(\w+\.)?init_process_group|horovod\.\w+\.init|mpi4py\..*")
_RANK_VARIABLES = ("RANK", "HOROVOD_RANK")
_SIZE_VARIABLES = ("WORLD_SIZE", "HOROVOD_SIZE")


def _has_a_command_for_each_host_or_task(plan: Plan) -> bool:
    if plan.task_of or (plan.group and plan.group.most_hosts > 1):
        return True
    return len(plan.hosts) > 1 and plan.remote is None and not plan.traits.is_scheduler


class Peers:
    def __init__(self, walk: Certainty, plan: Plan, env: Environment) -> None:
        self._walk, self._env = walk, env
        self._has_no_launcher = plan.traits.is_plain_python and not plan.task_of
        self._commands_may_differ = _has_a_command_for_each_host_or_task(plan)
        self._has_met_them = False

    def see(self, call: Call, in_spawned_worker: bool) -> None:
        is_rendezvous = bool(_RENDEZVOUS.fullmatch(call.name))
        self._has_met_them |= is_rendezvous
        started_by_hand = (
            is_rendezvous and self._has_no_launcher and not in_spawned_worker and self._expects_peers(call)
        )
        # The same program, given other arguments or variables, may take a branch that the walk has left out.
        took_another_branch = self._has_met_them and self._commands_may_differ and self._walk.branched_on_input
        if started_by_hand or took_another_branch:
            self._walk.record_effect(Effect.FILES, "a wait for ranks that another command starts")

    def _expects_peers(self, call: Call) -> bool:
        size = call.given("world_size", 3) if call.last_word == "init_process_group" else Known(None)
        if size not in (Known(None), Known(-1)):
            return not _is_one(size)
        if any(_is_one(self._env.item(Known(name))) for name in _SIZE_VARIABLES):
            return False
        has_an_address = call.given("init_method", 1) not in (Known(None), Known("env://"))  # a URL can hold the size
        return has_an_address or any(map(self._env.may_have, (*_RANK_VARIABLES, *_SIZE_VARIABLES)))


def _is_one(value: object) -> bool:
    return isinstance(value, Known) and value.certain and str(value.value) == "1"
