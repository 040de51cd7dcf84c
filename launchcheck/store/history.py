"""Earlier runs, in the user's state directory: a folder for each set of hosts, and a file for each run.

No file is ever changed, so jobs need no lock. Nothing here raises: history is not worth stopping a job for.
"""

import contextlib
import hashlib
import json
import os
import shutil
from collections.abc import Mapping, Sequence

from launchcheck.model.codec import decode, encode
from launchcheck.model.errors import InputError
from launchcheck.model.history import PastRun
from launchcheck.store.files import read_user_file, write_whole

_SCHEMA = 1
_RUNS_KEPT, _FOLDERS_KEPT = 10, 200
_LARGEST_FILE_BYTES = 2**16


class History:
    def __init__(self, env: Mapping[str, str], key: Sequence[str]) -> None:
        """Runs are compared when their keys are the same."""
        state = env.get("XDG_STATE_HOME", "")
        state = (
            state if os.path.isabs(state) else os.path.join(env.get("HOME") or os.path.expanduser("~"), ".local/state")
        )
        self._root = os.path.join(state, "launchcheck", "history")
        self._folder = os.path.join(self._root, hashlib.sha256(os.fsencode(" ".join(key))).hexdigest()[:16])

    def _paths(self) -> list[str]:
        with contextlib.suppress(OSError):
            return sorted(
                each.path for each in os.scandir(self._folder) if each.name.endswith(".json") and each.is_file()
            )
        return []

    def read(self) -> tuple[PastRun, ...]:
        """Oldest first. A damaged file, or one of a newer schema, is passed over."""
        runs = []
        for path in self._paths()[-_RUNS_KEPT:]:
            with contextlib.suppress(ValueError, TypeError, KeyError, RecursionError):
                document = json.loads(read_user_file(path, _LARGEST_FILE_BYTES))
                runs += [decode(PastRun, document)] if document["schema"] == _SCHEMA else []
        return tuple(runs)

    def add(self, run: PastRun) -> None:
        with contextlib.suppress(OSError, InputError):
            os.makedirs(self._folder, exist_ok=True)
            name = f"{run.time:017.6f}-{os.urandom(3).hex()}.json"
            write_whole(os.path.join(self._folder, name), json.dumps({"schema": _SCHEMA, **encode(run)}) + "\n")
            for path in self._paths()[:-_RUNS_KEPT]:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(path)
            folders = sorted(os.scandir(self._root), key=lambda folder: folder.stat().st_mtime)
            for folder in folders[:-_FOLDERS_KEPT]:
                shutil.rmtree(folder.path, ignore_errors=True)
