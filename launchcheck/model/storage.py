"""Where the job writes, what it takes from Hugging Face's cache, and how those places stand on a host."""

from dataclasses import dataclass
from typing import Optional, Tuple


@dataclass(frozen=True)
class Output:
    path: str
    origin: str  # "--output_dir runs/a", or "train.py:12"
    is_cache: bool = False
    certain: bool = False  # every rank is seen to make it


@dataclass(frozen=True)
class HubItem:
    """A model or a data set that an offline job names by its id."""

    name: str
    is_data_set: bool
    origin: str
    offline_by: str  # HF_HUB_OFFLINE=1
    cache: str
    paths: Tuple[str, ...]  # any of which would hold it


@dataclass(frozen=True)
class OutputState:
    nearest: str = ""  # the path itself, or the nearest folder above it that exists
    errno: int = 0  # why nothing can be written there
    free_bytes: Optional[int] = None
    quota_bytes: Optional[int] = None  # what the user's quota has left
    hangs: bool = False
    sees_first_host: Optional[bool] = None  # whether a file that the job's first host made there is seen here
