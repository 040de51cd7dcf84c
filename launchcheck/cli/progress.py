"""Shows what the check is doing: one live line on a terminal, plain lines in a log."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator

from launchcheck.cli.streams import is_terminal, say
from launchcheck.model.activity import Activity, ShowActivity

_QUIET_S = 10.0  # a log gets a line for each phase, and one for a stage that lasts this long


@contextlib.contextmanager
def showing_progress() -> Iterator[ShowActivity]:
    with contextlib.ExitStack() as stack:
        yield _live_line(stack) if _in_the_foreground() else _log_lines()


def _in_the_foreground() -> bool:
    try:
        return is_terminal(sys.stderr) and os.tcgetpgrp(2) == os.getpgrp()
    except OSError:
        return is_terminal(sys.stderr)


def _log_lines() -> ShowActivity:
    last: Activity | None = None
    said_at = time.monotonic()

    def show(activity: Activity) -> None:
        nonlocal last, said_at
        if activity.starts_ranks and (last is None or last.doing != activity.doing):
            activity = activity._replace(stage=None)
        elif activity == last or time.monotonic() < said_at + _QUIET_S:
            return
        say(str(activity))
        last, said_at = activity, time.monotonic()

    return show


def _live_line(stack: contextlib.ExitStack) -> ShowActivity:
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

    def show(activity: Activity) -> None:
        spinner.update(text=Text(f"launchcheck: {activity}"))
        live.refresh()

    return show
