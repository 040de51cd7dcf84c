"""Reads the command line, and hands over to one command's module."""

import importlib
import os
import signal
import sys
from collections.abc import Callable, Sequence

from launchcheck import __version__
from launchcheck.cli import arguments
from launchcheck.cli.streams import prepare_streams, say, write
from launchcheck.model.errors import InputError

_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


class _Signalled(BaseException):
    """Unwinds the stack, so that everything the check started is gone before launchcheck is."""


def _unwind(number: int, _frame: object) -> None:
    for each in _ENDING_SIGNALS:
        signal.signal(each, signal.SIG_IGN)  # a second Ctrl-C must not cut the clean-up short
    raise _Signalled(number)


def run(argv: Sequence[str]) -> int:
    return guarded(lambda: _dispatch(arguments.parse(argv)))


def guarded(work: Callable[[], int]) -> int:
    """Turns errors into a line and a status, and has a signal end the check's processes first."""
    prepare_streams()
    for number in _ENDING_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # under nohup it stays ignored, for the job as well
            signal.signal(number, _unwind)
    try:
        return work()
    except InputError as error:
        say(str(error))
        return 2
    except _Signalled as received:
        signal.signal(received.args[0], signal.SIG_DFL)
        os.kill(os.getpid(), received.args[0])
        return 128 + int(received.args[0])
    except Exception as error:
        from launchcheck.cli.bugs import describe_bug

        say(describe_bug(error))
        return 3


def _dispatch(invocation: arguments.Invocation) -> int:
    if invocation.mistake and (invocation.command or not invocation.words):
        raise InputError(invocation.mistake)
    if invocation.take("help"):
        write(sys.stdout, arguments.help_text())
        return 0
    if invocation.take("version"):
        write(sys.stdout, f"launchcheck {__version__}\n")
        return 0
    status: int = importlib.import_module(f"launchcheck.cli.{invocation.command or 'wrap'}").run(invocation)
    return status
