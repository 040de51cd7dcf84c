"""The folder from which a watched job's Python processes load the hook."""

import json
import os
import socket
import tempfile
from typing import Optional, Sequence

from launchcheck.agent.bundle import sources
from launchcheck.agent.watch.variables import PREFIX
from launchcheck.model.codec import encode
from launchcheck.model.watch import Door
from launchcheck.probe.door import DOOR_FILE

_MODULES = ("__init__.py", "watched.py", "door.py", "eyes.py", "spots.py", "journal.py")


def new_door(addresses: Sequence[str] = ()) -> Door:
    """With addresses, it is for other hosts too."""
    if not addresses:
        return Door(os.urandom(40).hex())
    with socket.socket() as free:
        free.bind(("", 0))
        return Door(os.urandom(40).hex(), free.getsockname()[1], tuple(addresses))


def make_folder(door: Door, parent: Optional[str]) -> str:
    """Only its owner can enter it. Raises OSError."""
    if parent:
        os.makedirs(parent, exist_ok=True)
    folder, probe = tempfile.mkdtemp(prefix=PREFIX, dir=parent), sources("probe")
    files = {f"launchcheck_probe/{name}": probe[name] for name in _MODULES}
    files.update({"hook/sitecustomize.py": probe["hook.py"], DOOR_FILE: json.dumps(encode(door)).encode()})
    for name, content in files.items():
        os.makedirs(os.path.dirname(os.path.join(folder, name)), exist_ok=True)
        with open(os.path.join(folder, name), "wb") as file:
            file.write(content)
    return os.path.abspath(folder)
