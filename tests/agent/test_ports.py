import socket
import time
from contextlib import closing

import pytest

from launchcheck.agent.agent import Agent
from launchcheck.agent.host.network import busy_port
from launchcheck.model.messages import End, FindFreePort
from launchcheck.model.plan import Port


def test_a_port_whose_holder_is_on_its_way_out_is_free(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = Port(holder.getsockname()[1], "--master-port", "--master-port {}")
        assert busy_port(port, 0.1).number == port.number
        monkeypatch.setattr(time, "sleep", lambda seconds: holder.close())
        assert busy_port(port, 600) is None


def test_the_port_for_a_trials_store_is_kept_for_it_until_the_trial_ends():
    with closing(Agent()) as agent, socket.socket() as stranger:
        number = agent.handle(FindFreePort()).number
        with pytest.raises(OSError, match="in use"):
            stranger.bind(("", number))
        socket.create_server(("", number)).close()  # as the store binds it
        agent.handle(End())
        stranger.bind(("", number))
