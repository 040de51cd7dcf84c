"""Generated jobs that work. Each must end, print and leave the same behind launchcheck as by itself.

A job is a program that needs things, the ways in which those come to be there, and a script around it. The seed decides.
"""

import random
import shlex
import shutil
import textwrap

import pytest

from tests.support.cluster import running_cluster
from tests.support.needs import LAUNCHCHECK

SEEDS = range(48)
# How a program reaches a statement, and how it leaves one unreached or harmless.
RUNS = [
    "{do}",
    "def step{n}():\n    {do}\nstep{n}()",
    "class Step{n}:\n    def __call__(self):\n        {do}\nStep{n}()()",
    "class Base{n}:\n    def __init__(self):\n        {do}\nclass Step{n}(Base{n}):\n    pass\nStep{n}()",
    "def step{n}():\n    {do}\nfor each in dict(a=step{n}).values():\n    each()",
    "import threading\ndef step{n}():\n    {do}\nthread = threading.Thread(target=step{n})\nthread.start()\nthread.join()",
    "def step{n}():\n    yield\n    {do}\nlist(step{n}())",
    "def now{n}(f):\n    return f()\n@now{n}\ndef step{n}():\n    {do}",
    "exec({do!r})",
    "if os.getpid():\n    {do}",
]
SKIPS = [
    "try:\n    {do}\nexcept Exception:\n    pass",
    "if not os.getpid():\n    {do}",
    "def unused{n}():\n    {do}",
    "import contextlib\nwith contextlib.suppress(Exception):\n    {do}",
    "def guarded{n}():\n    if os.getpid():\n        return\n    {do}\nguarded{n}()",
    "if torch.cuda.is_available() and os.path.exists('absent'):\n    {do}",
]
FAULTS = ["open('absent{n}.csv')", "import absent{n}", "torch.cuda.set_device(7)", "os.listdir('absent{n}')"]
# What the program does with a thing, how Python makes it, and how the shell does.
NEEDS = [
    (
        "print(open('rows{n}.csv').read())",
        ["open('rows{n}.csv', 'w').close()", "os.system('cp seed rows{n}.csv')", "shutil.copy('seed', 'rows%d.csv' % {n})"],
        ["cp seed rows{n}.csv", "[ -f rows{n}.csv ] || cat seed > rows{n}.csv", "echo rows{n}.csv | xargs touch", "x=$(cp seed rows{n}.csv)"],
    ),
    (
        "print(os.listdir('data{n}'))",
        ["os.makedirs('data{n}', exist_ok=True)", "os.system('mkdir -p data{n}')"],
        ["mkdir -p data{n}", "for d in data{n}; do test -d $d || install -d $d; done", "python -c 'import os; os.mkdir(\"data{n}\")'"],
    ),
    (
        "import module{n}",
        ["sys.path.append('vendor')", "__import__('site').addsitedir('vendor')"],
        ["export PYTHONPATH=$PWD/vendor", "cp vendor/module{n}.py .", "source settings.sh", "eval \"$(cat settings.sh)\""],
    ),
]  # fmt: skip
AROUND = [
    "{launch}",
    "go() {{ {launch}; }}\ngo",
    "for round in 1 2; do {launch}; done",
    "if [ -e seed ]; then {launch}; else python absent.py; fi",
    "case $(echo a | cat) in a) {launch} ;; *) python absent.py ;; esac",
    "({launch}) 2>&1 | tee log | sort",
    "{launch} &\nwait $!",
    "python absent.py 2>/dev/null || {launch}",
    "bash -c {quoted}",
    "eval {quoted}",
    "{launch}\n[ -e seed ] && exit 0\npython absent.py",
]
AFTER = ["", "rm -rf rows*.csv data*", "source tidy.sh", "echo status $?", "exit 3"]
ALONE = ["python train.py", "env A=1 python -u train.py", "$(command -v python) train.py", "python -m train"]
# One rank on each of two hosts that share no /tmp. They take turns, so that both may make what they need.
ACROSS = ["mpirun -np 2 -H node3,node4 -x PYTHONPATH -x PYTHONDONTWRITEBYTECODE {python} train.py"]


def generate(seed, python):
    choose = random.Random(seed).choice
    is_across = seed % 8 == 0
    program, script = ["import os, shutil, sys, torch"], [choose(["", "set -eu", "set -o pipefail", "cd home; cd .."])]
    for n in range(3):
        use, in_python, in_shell = choose(NEEDS)
        if choose([True, False]):
            program.append(choose(RUNS).format(n=n, do=choose(in_python).format(n=n)))
        else:
            script.append(choose(in_shell).format(n=n))
        program += [choose(SKIPS).format(n=n, do=choose(FAULTS).format(n=n)), use.format(n=n)]
    program += [choose(["", "sys.exit(0)\nimport absent", "if os.getpid():\n    sys.exit()\nopen('absent.csv')"])]
    launch = choose(ACROSS if is_across else ALONE).format(python=python)
    script += [choose(AROUND).format(launch=launch, quoted=shlex.quote(launch)), choose(AFTER)]
    return {
        "train.py": ("import fcntl\nturn = open('seed')\nfcntl.flock(turn, fcntl.LOCK_EX)\n" if is_across else "")
        + "\n".join(program),
        "job.sh": "\n".join(script) + "\n",
        "seed": "",
        "home/keep": "",
        "settings.sh": "export PYTHONPATH=$PWD/vendor\necho read >> count\n",
        "tidy.sh": "rm -f seed\necho tidied >> count\n",
        **{f"vendor/module{n}.py": "" for n in range(3)},
    }


@pytest.fixture(scope="module")
def apart(tmp_path_factory):
    tmp_path_factory.getbasetemp()  # the one part of /tmp that the hosts share must be there when they start
    with running_cluster(4) as running:
        yield running


@pytest.mark.parametrize("seed", SEEDS)
def test_a_working_job_ends_prints_and_leaves_the_same(job, apart, seed):
    job.with_open_mpi().with_any_torch().env |= {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONPATH": "/nowhere"}
    files, folder = generate(seed, job.prefix / "bin/python"), job.folder / "job"

    def outcome(prefix):
        shutil.rmtree(folder, ignore_errors=True)
        for name, text in files.items():
            job.write(f"job/{name}", text)
        done = apart.shell(job, f"cd job; {prefix} bash job.sh", host="node3")
        left = {str(path): path.is_file() and sorted(path.read_text().split()) for path in folder.rglob("*")}
        return (done.returncode, sorted(done.stdout.split()), left), done.stderr

    bare, errors = outcome("")
    shown = textwrap.indent(files["job.sh"] + files["train.py"], "    ")
    assert bare[0] in (0, 3) and "Traceback" not in errors + "".join(bare[1]), shown + errors
    checked, errors = outcome(f"{LAUNCHCHECK} --engine direct")
    assert checked == bare, shown + errors
    assert "launchcheck" in errors and "itself failed" not in errors, shown + errors
