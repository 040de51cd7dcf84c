import contextlib
import os
import threading
from pathlib import Path

from launchcheck.agent.process.supervised import Supervised


def test_a_file_that_a_guest_writes_during_the_removal_goes_too():
    process = Supervised()
    scratch = Path(process.scratch)
    for number in range(5000):
        (scratch / str(number)).touch()
    first = scratch / os.listdir(scratch)[0]

    def write_once_it_has_begun():
        while first.exists():
            continue
        with contextlib.suppress(FileNotFoundError):
            (scratch / "0.journal").touch()

    external_rank = threading.Thread(target=write_once_it_has_begun, daemon=True)
    external_rank.start()
    process.close()
    external_rank.join(10)
    assert not scratch.exists()
