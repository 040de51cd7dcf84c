"""A container's files, as its agent tells of them."""

import base64
import os
from collections.abc import Callable
from typing import Any

from launchcheck.model.files import FileInfo, Files
from launchcheck.model.messages import ListFolder, MatchFiles, Message, ReadFile, ResolvePath, StatFile


class ContainerFiles(Files):
    def __init__(self, ask: Callable[[Message[Any]], Any]) -> None:
        """`ask` raises ProcessError when no answer comes."""
        self._ask = ask
        self._answers: dict[Message[Any], Any] = {}

    def _answer(self, question: Message[Any]) -> Any:
        if question not in self._answers:
            self._answers[question] = self._ask(question)
        return self._answers[question]

    def info(self, path: str) -> FileInfo:
        info: FileInfo = self._answer(StatFile(path))
        return info

    def read(self, path: str, most_bytes: int) -> bytes:
        content = self._answer(ReadFile(path, most_bytes))
        if content.errno:
            raise OSError(content.errno, os.strerror(content.errno), path)
        return base64.b64decode(content.base64)

    def names_in(self, folder: str) -> tuple[str, ...]:
        return tuple(self._answer(ListFolder(folder)).names)

    def matching(self, pattern: str, most: int = 10_000) -> tuple[str, ...]:
        return tuple(self._answer(MatchFiles(pattern, most)).names)

    def realpath(self, path: str) -> str:
        return str(self._answer(ResolvePath(path)).names[0])
