import contextlib
import sys

import pytest

from launchcheck.engines.relay import Relay
from launchcheck.model.errors import ProcessError
from launchcheck.model.messages import Failed, Greet, pack
from launchcheck.model.trial import RankResult, Trial


def relay_that_answers(reply):
    code = f"from launchcheck.engines.relay import serve; serve(lambda: ('', lambda request: {{host: {reply} for host in request.messages}}))"
    return contextlib.closing(Relay([sys.executable, "-c", code], {}))


def test_an_answer_that_cannot_be_read_is_launchchecks_failure_and_not_the_users():
    with relay_that_answers("{'type': 'Nonsense'}") as relay, pytest.raises(ProcessError) as raised:
        relay.deliver({"node1": Greet()}, 30)
    assert "an answer could not be read" in str(raised.value)


def test_the_answers_of_all_hosts_together_may_be_longer_than_a_line():
    hosts = [f"node{number}" for number in range(2048)]
    with relay_that_answers("{'type': 'Failed', 'fields': {'reason': host.ljust(40_000)}}") as relay:
        assert relay.deliver(dict.fromkeys(hosts, Greet()), 120) == {host: Failed(host.ljust(40_000)) for host in hosts}


def test_a_message_for_many_hosts_is_sent_once():
    with relay_that_answers("{'type': 'Failed', 'fields': {'reason': str(id(request.messages[host]))}}") as relay:
        replies = relay.deliver(dict.fromkeys("abc", Greet()) | {"d": Greet()}, 30)
    assert replies["a"] == replies["b"] == replies["c"] != replies["d"]


def test_a_stack_that_a_hosts_ranks_share_travels_once():
    trial = Trial("job", (), tuple(RankResult(number, "node1", stack="in all_reduce") for number in range(8)))
    assert str(pack(trial)).count("in all_reduce") == 1
