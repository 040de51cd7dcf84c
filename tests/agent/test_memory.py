import pytest

from launchcheck.agent.host.memory import read_memory


@pytest.mark.parametrize(
    ("filesystem", "membership", "file", "unlimited"),
    [
        ("cgroup2 cgroup2 rw", "0::/job/task", "memory.max", "max"),
        ("cgroup cgroup rw,memory", "4:memory:/job/task", "memory.limit_in_bytes", str(2**63 - 4096)),
    ],
)
def test_the_limit_may_be_on_a_cgroup_above_ours(job, filesystem, membership, file, unlimited):
    job.write("proc/meminfo", "MemTotal: 1000 kB\nMemAvailable: 600 kB\n")
    job.write("proc/self/mountinfo", f"30 20 0:26 / {job.folder}/cgroup rw shared:4 - {filesystem}\n")
    job.write("proc/self/cgroup", membership)
    job.write(f"cgroup/job/task/{file}", unlimited)
    assert read_memory(str(job.folder / "proc")).limit_bytes is None
    job.write(f"cgroup/job/{file}", "4096")
    memory = read_memory(str(job.folder / "proc"))
    assert (memory.total_bytes, memory.available_bytes, memory.limit_bytes) == (1024000, 614400, 4096)
