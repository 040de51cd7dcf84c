"""Every launchcheck command in a code block of the docs is run as it is written, and every link leads somewhere."""

import re
from pathlib import Path

import pytest

from tests.support.needs import LAUNCHCHECK, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCKS = [
    block for page in PAGES for block in re.findall(r"^```\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
]
COMMAND = re.compile(r"^(?:(?:srun|mpirun) .*)?launchcheck [-a-z].*?(?=\s+#|$)", re.MULTILINE)
JOB_SCRIPT = "#!/bin/bash\n#SBATCH --gres=gpu:2\npython train.py\n"


@pytest.mark.parametrize(
    "commands", list(filter(None, map(COMMAND.findall, BLOCKS))), ids=lambda commands: commands[0][:40]
)
def test_the_commands_of_a_block(job, cluster, commands):
    """At the static level, and with a program that only leaves a mark: the probe has tests of its own."""
    needs_new_torch = any("torchrun" in command for command in commands)
    job.using("torch" if needs_new_torch else "horovod-gloo").write("train.py", "open('started', 'w')")
    job.write("job.sh", JOB_SCRIPT)
    job.write("slurm-123.out", "done\n")
    job.env |= {
        "PATH": f"{job.env['PATH']}:{Path(LAUNCHCHECK).parent}",
        "LAUNCHCHECK_LEVEL": "static",
        "LAUNCHCHECK_DEVICE": "cpu",
        "LAUNCHCHECK_ENGINE": "direct",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
    }
    without_gpus = dict(job.env)
    job.with_gpus(2).run("snapshot --output node.json")
    job.env = without_gpus
    for command in commands:
        hosts = command.replace("a:2,b:2", "node1:2,node2:2").replace(
            "--nnodes 2 --node-rank K --master-addr HOST", "--nnodes 1"
        )
        done = cluster.shell(job, f"salloc -N2 {hosts}" if command.startswith("launchcheck srun") else hosts)
        assert done.returncode == 0, (command, done.stdout, done.stderr)


def test_the_readmes_run(job):
    command, *shown = next(block for block in BLOCKS if block.startswith("$ ")).splitlines()
    variable, _, *words = command.split()[1:]
    result = job.using("horovod").with_gpus(4).run(words, **dict([variable.split("=")]))

    def plain(lines):
        return [re.sub(r"(?<=no GPU on )\S+|[\d.]+ s\b", "", line) for line in lines]

    assert (result.status, plain(result.stderr.splitlines())) == (125, plain(shown))


def test_the_python_example(job):
    [code] = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs/usage.md").read_text(), re.MULTILINE | re.DOTALL)
    job.using("torch").with_gpus(1).command = lambda _: [Path(LAUNCHCHECK).with_name("python"), "-c", code]
    assert job.run("").stdout.startswith("fail device-ordinal-out-of-range torchrun")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        headings = re.findall("^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
