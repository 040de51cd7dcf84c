"""The way to the watcher. Its token lies in a file that only the job's user can read."""

import contextlib
import json
import os
import socket
from typing import Any, Dict, Optional, Tuple

DOOR_FILE = "door.json"
_MOST_KNOCKS = 30


def parts_of(token: str) -> Tuple[str, bytes, bytes]:
    """The Unix socket's name, what the watcher says first, and the answer. So a stranger's service is sent nothing."""
    return "\0launchcheck-" + token[:16], token[16:48].encode() + b"\n", token[48:].encode() + b"\n"


def read_door(folder: str) -> Dict[str, Any]:
    with open(os.path.join(folder, DOOR_FILE), encoding="utf-8") as file:
        return dict(json.load(file))


def knock(door: Dict[str, Any]) -> Optional[socket.socket]:
    """A connection that never blocks. None where nobody answers."""
    name, greeting, answer = parts_of(door["token"])
    for address in door["addresses"] if door["port"] else [name]:
        with contextlib.suppress(OSError), contextlib.ExitStack() as unless_it_works:
            if door["port"]:
                line = unless_it_works.enter_context(socket.create_connection((address, door["port"]), 1))
            else:
                line = unless_it_works.enter_context(socket.socket(socket.AF_UNIX))
                line.settimeout(1)
                line.connect(address)
            if line.recv(len(greeting)) == greeting:
                line.sendall(answer, socket.MSG_NOSIGNAL)
                line.setblocking(False)
                unless_it_works.pop_all()
                return line
    return None


class Reporter:
    def __init__(self, folder: str) -> None:
        self._where, self._knocks = read_door(folder), 0
        self._line: Any = None
        self._unsent = b""
        os.register_at_fork(
            after_in_child=self._hang_up
        )  # or a data loader's workers would hide that the rank has gone

    def _hang_up(self) -> None:
        if self._line:
            self._line.close()
        self._line, self._knocks = None, _MOST_KNOCKS

    def tell(self, beat: Dict[str, Any]) -> None:
        """It never waits for the watcher: a beat that does not fit is dropped."""
        is_of_interest = "error" in beat or ("rank" in beat and "state" not in beat) or beat.get("has_group")
        if self._line is None and is_of_interest and self._knocks < _MOST_KNOCKS:
            self._knocks += 1
            self._line = knock(self._where)
        if self._line:
            self._unsent = self._unsent or json.dumps(beat).encode() + b"\n"
            with contextlib.suppress(OSError):
                self._unsent = self._unsent[self._line.send(self._unsent, socket.MSG_NOSIGNAL) :]
