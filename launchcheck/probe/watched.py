"""Runs in every Python process of a watched job. Once one imports torch, it tells the watcher where it stands."""

import _thread
import contextlib
import sys


class _AtTorchsImport:
    """A finder that finds nothing. A process that never imports torch pays for no more than this."""

    def __init__(self, folder: str) -> None:
        self._folder, self._main_thread = folder, _thread.get_ident()

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "torch.distributed" and self._folder:
            folder, self._folder = self._folder, ""
            with contextlib.suppress(Exception):  # such as when the watch is over, and its folder has gone
                from .door import Reporter
                from .eyes import Eyes

                Eyes(self._main_thread, Reporter(folder).tell).open()


def begin(folder: str) -> None:
    sys.meta_path.insert(0, _AtTorchsImport(folder))
