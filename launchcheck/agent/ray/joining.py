"""Joins the user's Ray, in the relay. If it cannot, the last line that it prints is the reason.

Ray itself would retry a dead port for half a minute, and crash on a host that is none of its nodes.
"""

import contextlib
import os
import socket
import sys
from typing import Any

_CONNECT_S = 5.0


def join(address: str, **options: Any) -> Any:
    """With no address, Ray takes RAY_ADDRESS or the cluster that was last started here."""
    is_for_client = "://" in address
    host, _, port = address.rpartition("://")[2].rpartition(":")
    if port.isdecimal():
        try:
            socket.create_connection((host.strip("[]"), port), _CONNECT_S).close()
        except (OSError, UnicodeError) as error:
            sys.exit(f"no Ray answers at {address}: {error}")
    import ray

    try:
        if port.isdecimal() and not is_for_client and not _has_a_node_here(address):
            sys.exit(f"this host is not a node of the Ray at {address}")
        return ray.init(address=address or "auto", log_to_driver=False, **options)
    except Exception as error:  # Ray has many kinds, and their last lines say least
        sys.exit(f"cannot join the Ray at {address or 'auto'}: {type(error).__name__}: {' '.join(str(error).split())}")


def _has_a_node_here(address: str) -> bool:
    """A driver talks to its node through a socket file."""
    from ray._raylet import GcsClient  # type: ignore[attr-defined]  # it is compiled

    with contextlib.suppress(ImportError):  # with no token, the client would end this process without a word
        from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled

        ensure_token_if_auth_enabled(None, create_token_if_missing=False)
    nodes = GcsClient(address=address).get_all_node_info(timeout=_CONNECT_S).values()
    return any(os.path.exists(node.raylet_socket_name) for node in nodes)
