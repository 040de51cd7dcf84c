"""Gives up on planning when a file system hangs. No signal ends such a call, so the work runs in a thread."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from launchcheck.model.files import LONGEST_LOOK_S, FileInfo, Files

T = TypeVar("T")


class FileSystemHangs(Exception):
    """Its argument is the path."""


class WatchedFiles(Files):
    def __init__(self) -> None:
        self._call: tuple[str, float] | None = None  # the path that is being looked at, and since when

    def run(self, work: Callable[[], T]) -> T:
        """`work` reads through this object. Raises FileSystemHangs, and whatever `work` does."""
        results: list[T] = []
        errors: list[BaseException] = []

        def attempt() -> None:
            try:
                results.append(work())
            except BaseException as error:
                errors.append(error)

        thread = threading.Thread(target=attempt, daemon=True)
        thread.start()
        while thread.is_alive():
            thread.join(0.5)
            if (call := self._call) and time.monotonic() - call[1] > LONGEST_LOOK_S:
                raise FileSystemHangs(call[0])
        if errors:
            raise errors[0]
        return results[0]

    @contextlib.contextmanager
    def _looking_at(self, path: str) -> Iterator[None]:
        self._call = (path, time.monotonic())
        try:
            yield
        finally:
            self._call = None

    def info(self, path: str) -> FileInfo:
        with self._looking_at(path):
            return super().info(path)

    def read(self, path: str, most_bytes: int) -> bytes:
        with self._looking_at(path):
            return super().read(path, most_bytes)

    def names_in(self, folder: str) -> tuple[str, ...]:
        with self._looking_at(folder):
            return super().names_in(folder)

    def matching(self, pattern: str, most: int = 10_000) -> tuple[str, ...]:
        with self._looking_at(pattern):
            return super().matching(pattern, most)

    def realpath(self, path: str) -> str:
        with self._looking_at(path):
            return super().realpath(path)
