"""What a runtime's reader returns."""

from collections.abc import Mapping
from dataclasses import dataclass

from launchcheck.model.container import Container


@dataclass(frozen=True)
class ContainerCommand:
    container: Container
    command_at: int  # the index of the first word after the image
    variables: Mapping[str, str]  # those that the command's own words set inside
    not_understood: tuple[str, ...] = ()
    entry_point: tuple[str, ...] = ()  # that the command gives, in front of its words
    runs_images_script: bool = False  # apptainer run
