"""The reasons for which a launcher stops before it starts a rank."""

from launchcheck.model.plan import Mistake


class Refused(Exception):
    """The launcher would stop here without starting a rank."""

    subject: str | None = None  # the file or option that could not be read

    def __init__(self, message: str, fix: str, code: str = "launcher-failed", certain: bool = True) -> None:
        super().__init__(message)
        self.mistake = Mistake(code, message, fix, certain)


class Malformed(Refused):
    """A file or an option's value that the launcher cannot parse."""

    def __init__(self, launcher: str, subject: str, fix: str, reason: str = "", certain: bool = True) -> None:
        message = f"{launcher} cannot read {subject}"
        super().__init__(f"{message}: {reason}" if reason else message, fix, certain=certain)
        self.subject = subject


class Unreadable(Refused):
    """A file that the launcher needs and cannot open. It is no mistake if an earlier command may make the file."""

    def __init__(self, name: str, reason: str, fix: str = "", code: str = "launcher-failed") -> None:
        super().__init__(f"cannot read {name}: {reason}", fix, code)
        self.subject = name


class OnlyTheJobCanRead(Unreadable):
    """A pipe, a file in a container, or one that the script has yet to write."""
