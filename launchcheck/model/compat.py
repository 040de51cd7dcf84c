"""Two parts of the standard library that Python 3.7 lacks. The agent has to run there."""

import sys
from enum import Enum


class StrEnum(str, Enum):
    """A member equals its value, and prints as it."""

    # Not `__str__ = str.__str__`, which Python 3.7's Enum would replace with its own.
    def __str__(self) -> str:
        return str.__str__(self)

    def __format__(self, format_spec: str) -> str:
        return format(str(self), format_spec)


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
