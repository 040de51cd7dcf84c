import functools

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tests.support")

from tests.support.cluster import running_cluster  # noqa: E402
from tests.support.gpus import build_libraries  # noqa: E402
from tests.support.job import Job  # noqa: E402
from tests.support.traces import Traces  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=150, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def gpu_libraries(tmp_path_factory):
    @functools.cache
    def built():
        folder = tmp_path_factory.mktemp("standin")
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
    with running_cluster() as running:
        yield running
