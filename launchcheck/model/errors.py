"""The two kinds of error, by whose fault they are."""


class InputError(ValueError):
    """A bad option or an unreadable input file. Its text is one line that names the cause."""


class ProcessError(Exception):
    """A helper process of launchcheck's did not start, ended or did not answer. Never the job's fault."""
