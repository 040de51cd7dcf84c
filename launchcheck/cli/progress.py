"""Shows what the check is doing: one live line on a terminal, plain lines in a log."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator

from launchcheck.cli.streams import is_terminal, say

_QUIET_S = 10.0  # a log gets a line for each phase, and one for a stage that lasts this long


@contextlib.contextmanager
def showing_progress() -> Iterator[Callable[[str], None]]:
    with contextlib.ExitStack() as stack:
        yield _live_line(stack) if _in_the_foreground() else _log_lines()


def _in_the_foreground() -> bool:
    try:
        return is_terminal(sys.stderr) and os.tcgetpgrp(2) == os.getpgrp()
    except OSError:
        return is_terminal(sys.stderr)


def _log_lines() -> Callable[[str], None]:
    said, said_at = "", time.monotonic()

    def show(text: str) -> None:
        nonlocal said, said_at
        new_phase = text.startswith(("probing", "trying", "rehearsing")) and not said.startswith(text.partition(":")[0])
        if new_phase or (text != said and time.monotonic() > said_at + _QUIET_S):
            say(text.partition(":")[0] if new_phase else text)
            said, said_at = text, time.monotonic()

    return show


def _live_line(stack: contextlib.ExitStack) -> Callable[[str], None]:
    try:
        from rich.console import Console
        from rich.live import Live
        from rich.spinner import Spinner
        from rich.text import Text
    except ImportError:
        return _log_lines()
    spinner = Spinner("line")
    live = Live(
        spinner,
        console=Console(stderr=True),
        transient=True,
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    stack.enter_context(live)

    def show(text: str) -> None:
        spinner.update(text=Text(f"launchcheck: {text}"))
        live.refresh()

    return show
