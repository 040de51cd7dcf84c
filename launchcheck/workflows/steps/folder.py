"""The working directory, by a path that leads to it."""

import os

from launchcheck.model.errors import InputError


def working_directory() -> str:
    """Its own path may not, as under `sudo -u` below somebody's private home. The job still finds its files."""
    try:
        path = os.getcwd()
    except FileNotFoundError as error:
        raise InputError("the working directory no longer exists") from error
    return path if os.path.isdir(path) else f"/proc/{os.getpid()}/cwd"
