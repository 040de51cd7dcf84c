import contextlib
import threading

import pytest

from launchcheck.agent.channel import Channel, ChannelClosed, receive_from_each
from launchcheck.model.errors import InputError, ProcessError
from launchcheck.model.messages import Lost, pack, unpack


@pytest.fixture
def pair():
    with contextlib.ExitStack() as channels:

        def make():
            near, far = Channel.pair()
            return [channels.enter_context(contextlib.closing(each)) for each in (near, Channel.over(far))]

        yield make


def test_values_arrive_whole_and_in_order_past_heartbeats(pair):
    near, far = pair()
    values = [{"text": "two\nlines \udcff"}, "x" * 2**22, [0]]

    def send():
        for value in values:
            far.send_heartbeat()
            far.send(value, 60)

    threading.Thread(target=send).start()
    assert [near.receive(60) for _ in values] == values
    assert near.receive(0) is None


def test_what_was_sent_before_the_end_is_still_read(pair):
    near, far = pair()
    far.send("last")
    far.close()
    assert near.receive(1) == "last"
    with pytest.raises(ChannelClosed):
        near.receive(1)


def test_a_send_that_nobody_reads_has_a_deadline(pair):
    with pytest.raises(ProcessError, match="stopped listening"):
        pair()[0].send("x" * 2**22, 0.05)


def test_each_failure_stands_in_place_of_its_own_value(pair):
    pairs = {name: pair() for name in ("good", "garbled", "gone", "silent")}
    pairs["good"][1].send(7)
    pairs["garbled"][1].send_line(b"Welcome to the cluster", 1)
    pairs["gone"][1].close()
    values = receive_from_each({name: near for name, (near, _) in pairs.items()}, 0.05)
    assert {name: str(value) for name, value in values.items()} == {
        "good": "7",
        "garbled": "it sent no JSON",
        "gone": "it ended",
        "silent": "no answer in 0 s",
    }


def test_a_message_keeps_its_type():
    assert unpack(pack(Lost("no route", 255))) == Lost("no route", 255)


@pytest.mark.parametrize("packed", [[], {"type": []}, {"type": "Message"}, {"type": "Lost", "fields": {"reason": 1}}])
def test_anything_else_is_refused(packed):
    with pytest.raises(InputError):
        unpack(packed)
