"""Describes a failure of launchcheck itself in one line."""

import os
import traceback


def describe_bug(error: Exception) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{os.sep.join(frame.filename.split(os.sep)[-2:])}:{frame.lineno}"
    return f"the check is inconclusive, because launchcheck itself failed: {type(error).__name__}: {error} ({place})"
