"""The files that the job will see. Planning and reading go through this, because a container's are not this host's."""

import contextlib
import glob
import itertools
import os
import stat
from dataclasses import dataclass
from typing import Tuple

LONGEST_LOOK_S = 5.0  # at one path. After that its file system is taken to hang


@dataclass(frozen=True)
class FileInfo:
    mode: int = 0  # st_mode, of what a link leads to. 0 where there is nothing
    size_bytes: int = 0
    is_readable: bool = False
    is_executable: bool = False
    is_a_broken_link: bool = False


class Files:
    """This host's. A subclass for other files replaces the first five methods."""

    def info(self, path: str) -> FileInfo:
        try:
            status = os.stat(path)
        except (OSError, ValueError):
            return FileInfo(is_a_broken_link=os.path.lexists(path))
        return FileInfo(status.st_mode, status.st_size, os.access(path, os.R_OK), os.access(path, os.X_OK))

    def read(self, path: str, most_bytes: int) -> bytes:
        """Raises OSError."""
        with open(path, "rb") as file:
            return file.read(most_bytes)

    def names_in(self, folder: str) -> Tuple[str, ...]:
        try:
            return tuple(sorted(os.listdir(folder)))
        except (OSError, ValueError):
            return ()

    def matching(self, pattern: str, most: int = 10_000) -> Tuple[str, ...]:
        return tuple(sorted(itertools.islice(glob.iglob(pattern), most)))

    def realpath(self, path: str) -> str:
        return os.path.realpath(path)

    def exists(self, path: str) -> bool:
        return bool(self.info(path).mode)

    def lexists(self, path: str) -> bool:
        return self.info(path) != FileInfo()

    def isfile(self, path: str) -> bool:
        return stat.S_ISREG(self.info(path).mode)

    def isdir(self, path: str) -> bool:
        return stat.S_ISDIR(self.info(path).mode)

    def is_a_command(self, path: str) -> bool:
        info = self.info(path)
        return stat.S_ISREG(info.mode) and info.is_executable

    def beginning(self, path: str, most_bytes: int) -> bytes:
        """Of a regular file. Empty for anything else: what is taken from a pipe is gone."""
        with contextlib.suppress(OSError):
            if self.isfile(path):
                return self.read(path, most_bytes)
        return b""


HOST_FILES = Files()
