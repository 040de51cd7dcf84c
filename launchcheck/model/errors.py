"""The one error that is the user's to fix."""


class InputError(ValueError):
    """A bad option or an unreadable input file. Its text is one line that names the cause."""
