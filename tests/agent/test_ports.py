import socket
import time

from launchcheck.agent.host.network import busy_port
from launchcheck.model.plan import Port


def test_a_port_whose_holder_is_on_its_way_out_is_free(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = Port(holder.getsockname()[1], "--master-port", "--master-port {}")
        assert busy_port(port, 0.1).number == port.number
        monkeypatch.setattr(time, "sleep", lambda seconds: holder.close())
        assert busy_port(port, 600) is None
