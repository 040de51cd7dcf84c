import contextlib
import hashlib
import itertools
import os

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tests.support")

from tests.support.cluster import running_cluster  # noqa: E402
from tests.support.gpus import build_libraries  # noqa: E402
from tests.support.job import Job  # noqa: E402
from tests.support.traces import Traces  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=150, database=None)
settings.register_profile("fuzz", deadline=None, max_examples=int(os.environ.get("FUZZ_EXAMPLES", 1)), database=None)
settings.load_profile("fuzz" if "FUZZ_EXAMPLES" in os.environ else "seeded")


@pytest.fixture(scope="session")
def gpu_libraries(tmp_path_factory):
    def built():
        folder = tmp_path_factory.getbasetemp() / "standin"
        if not (folder / "libcuda.so.1").exists():
            folder.mkdir(exist_ok=True)
            build_libraries(folder)
        return folder

    return built


@pytest.fixture
def job(tmp_path, gpu_libraries):
    return Job(tmp_path, gpu_libraries)


@pytest.fixture
def traces(job):
    return Traces(job.env["HOME"])


@pytest.fixture(scope="module")
def cluster():
    """Two hosts with sshd and Slurm, which no test changes."""
    with running_cluster(2, slurm_conf="") as running:
        yield running


@pytest.fixture
def hosts(job):
    """Four hosts with sshd, for one test to break."""
    with running_cluster(4) as running:
        yield running.of(job)


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session):
    """Under scripts/test, each worker runs the files that it is the first to claim."""
    claims = os.environ.get("TEST_CLAIMS")
    if not claims or session.testsfailed or session.config.option.collectonly:
        return None
    files = [list(items) for _, items in itertools.groupby(session.items, lambda item: item.path)]
    for items in sorted(files, key=lambda items: "e2e" not in items[0].path.parts):
        with contextlib.suppress(FileExistsError):
            os.mkdir(os.path.join(claims, hashlib.sha256(items[0].nodeid.encode()).hexdigest()))
            for item, following in zip(items, [*items[1:], None], strict=True):
                item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
    return True
