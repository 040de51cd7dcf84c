import os
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tests.support")

from tests.support import needs  # noqa: E402
from tests.support.cluster import running_cluster  # noqa: E402
from tests.support.gpus import build_libraries  # noqa: E402
from tests.support.job import Job  # noqa: E402
from tests.support.traces import Traces  # noqa: E402

END_TO_END = Path(__file__).parent / "e2e"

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


@pytest.fixture(params=["ray", "direct"])
def engine(request, job):
    """Runs the test's checks once on each engine. Ray is the default, so it gets no option."""
    job.engine_option = "" if request.param == "ray" else f"--engine {request.param}"
    return request.param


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


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="only the tests that need no job environment")
    parser.addoption("--update-golden", action="store_true", help="rewrite tests/golden from its evidence and logs")
    parser.addoption("--alone", choices=("exclude", "only"), help="what to do with the tests marked `alone`")


def pytest_configure(config):
    needs.quick = config.option.quick
    if hasattr(config, "workerinput"):  # xdist made this folder's parent, but in another /tmp than the worker's
        Path(config.option.basetemp).parent.mkdir(parents=True, exist_ok=True)


def pytest_ignore_collect(collection_path, config):
    return True if config.option.quick and collection_path == END_TO_END else None


def pytest_collection_modifyitems(config, items):
    if config.option.alone:
        _keep_only(config, items, alone=config.option.alone == "only")
    # Long files start first, so that no worker is left with one at the end.
    tests_in = Counter(item.path for item in items)
    items.sort(key=lambda item: (END_TO_END not in item.path.parents, -tests_in[item.path], item.path))


def _keep_only(config, items, alone):
    kept, others = [], []
    for item in items:
        is_alone = item.get_closest_marker("alone") is not None
        (kept if is_alone == alone else others).append(item)
    config.hook.pytest_deselected(items=others)
    items[:] = kept
