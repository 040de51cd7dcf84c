"""Two parts of the standard library that Python 3.7 lacks. The agent has to run there."""

import sys
from enum import Enum


class StrEnum(str, Enum):
    """A member equals its value, and prints as it."""

    __str__ = str.__str__
    __format__ = str.__format__  # type: ignore[assignment]


if sys.version_info >= (3, 8):
    from functools import cached_property as cached_property
else:

    class cached_property:
        def __init__(self, compute):
            self._compute = compute

        def __get__(self, instance, _owner):
            if instance is None:
                return self
            return instance.__dict__.setdefault(self._compute.__name__, self._compute(instance))
