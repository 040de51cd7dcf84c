"""What a supervisor and its owner tell each other. Named tuples, since every trial waits for a supervisor to load."""

from typing import Dict, List, NamedTuple, Optional, Tuple


class Command(NamedTuple):
    """The one program that a supervisor starts."""

    argv: List[str]
    env: Dict[str, str]
    cwd: str
    limits: Dict[str, Tuple[int, ...]]
    output_path: str
    redirected_streams: List[int]  # those that go there


class News(NamedTuple):
    """First the scratch folder or an error, and later how the program ended."""

    scratch: Optional[str] = None
    error: Optional[str] = None
    exit_status: Optional[int] = None
