import contextlib
import sys

import pytest

from launchcheck.engines.relay import Relay
from launchcheck.model.errors import ProcessError
from launchcheck.model.messages import Greet


def test_an_answer_that_cannot_be_read_is_launchchecks_failure_and_not_the_users():
    answers = """print('""', flush=True); input(); print('{"node1": {"type": "Nonsense"}}', flush=True); input()"""
    with contextlib.closing(Relay([sys.executable, "-c", answers], {})) as relay, pytest.raises(ProcessError) as raised:
        relay.deliver({"node1": Greet()}, 30)
    assert "an answer could not be read" in str(raised.value)
