"""A job's folder and environment, in which tests run the installed `launchcheck` as a user would."""

import json
import os
import shlex
import shutil
import subprocess
import textwrap

from tests.support import gpus
from tests.support.needs import ENVS, LAUNCHCHECK, ROOT, job_env, need_program

TORCH_PROGRAM = "import torch\nimport torch.distributed\n"
HOROVOD_PROGRAM = "import torch\nimport horovod.torch\n"


class Result:
    def __init__(self, process):
        self.status, self.stdout, self.stderr = process.returncode, process.stdout, process.stderr

    @property
    def report(self):
        assert self.stdout.startswith("{"), self.stderr
        return json.loads(self.stdout)

    @property
    def findings(self):
        """Those that count: errors and warnings."""
        return [finding for finding in self.report["findings"] if finding["severity"] != "note"]

    @property
    def statuses(self):
        return {check["name"]: check["status"] for check in self.report["checks"]}

    def detail(self, name):
        return next(check["detail"] for check in self.report["checks"] if check["name"] == name)

    def ran_on(self, engine):
        """Asserts which engine the report names, since Ray falls back to `direct` with no more than a note."""
        assert self.report["engine"] == engine, self.report["findings"]
        return self

    def only(self, code, severity="error"):
        """Asserts that this is the one finding of its severity, and that it comes first."""
        found = [finding for finding in self.findings if finding["severity"] in ("error", severity)]
        assert [(finding["code"], finding["severity"]) for finding in found] == [(code, severity)], self.findings
        if severity == "error":
            assert (self.report["verdict"], self.status) == ("fail", 1)
        return found[0]

    def passes(self):
        assert (self.report["verdict"], self.status, self.findings) == ("pass", 0, []), (
            self.findings or self.report["checks"]
        )
        return self


def with_enough_time(attempt, timeout_s, reached=lambda result: "time ran out" not in result.stdout):
    """For a fault that shows at the deadline. If a slow machine has not got that far, --timeout is raised, as advised."""
    for factor in (1, 3, 9):
        result = attempt(f"--timeout {timeout_s * factor}")
        if reached(result):
            break
    return result


class Job:
    def __init__(self, folder, gpu_libraries):
        self.folder = folder
        self.engine_option = "--engine direct"  # for `check`; the `engine` fixture changes it
        self._gpu_libraries = gpu_libraries
        self._hook = ["import os, signal, sys, time", "from plant import after_import, instead_of, rank"]
        (folder / "home").mkdir()
        self.env = {
            "PATH": "/usr/bin:/bin",
            "HOME": str(folder / "home"),
            "LAUNCHCHECK_HISTORY": "0",  # or a busy machine would show as a drop
            "XDG_STATE_HOME": str(folder / "state"),
            "XDG_CACHE_HOME": str(folder / "cache"),
            "LANG": "C.UTF-8",
            "OPENBLAS_NUM_THREADS": "1",  # its idle threads spin during each import
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
            "CUDA_VISIBLE_DEVICES": "",  # so that a developer's own GPUs change no result
        }
        if not os.path.exists("/proc/driver/nvidia"):
            del self.env["CUDA_VISIBLE_DEVICES"]
        self.write("train.py", TORCH_PROGRAM)

    def using(self, environment):
        """Activates one of scripts/setup's environments. launchcheck is installed in none of them."""
        self.prefix = job_env(environment)
        self.env["PATH"] = f"{self.prefix}/bin:/usr/bin:/bin"
        if environment.startswith("horovod"):
            self.write("train.py", HOROVOD_PROGRAM)
        elif (self.folder / "train.py").read_text() == HOROVOD_PROGRAM:
            self.write("train.py", TORCH_PROGRAM)
        return self

    def with_torchs_group(self):
        """Horovod's environment loads fastest of those with torchrun. This job leaves its Horovod unused."""
        self.using("horovod-gloo").write("train.py", TORCH_PROGRAM)
        return self

    def with_any_torch(self):
        """For a test that any version serves: 1.7 loads in a third of the time."""
        return self.using("torch-1.7" if (ENVS / "torch-1.7/.recipe").exists() else "torch")

    def with_open_mpi(self):
        need_program("orterun")
        return self.using("torch")

    def with_open_mpi_5(self):
        """Returns its mpirun. Like Intel's, it comes with no Python."""
        return f"{job_env('openmpi5')}/bin/mpirun"

    def with_intel_mpi(self):
        """Returns its mpiexec."""
        prefix = job_env("intel-mpi")
        self.env["PATH"] += f":{prefix}/bin"
        return f"{prefix}/bin/mpiexec"

    def write(self, name, text, executable=False):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        path.chmod(0o755 if executable else 0o644)
        return path

    def example(self, name):
        shutil.copy(ROOT / "examples" / name, self.folder / "train.py")
        return self

    def plant(self, code):
        """Adds to a `sitecustomize` on the job's PYTHONPATH."""
        self._hook.append(textwrap.dedent(code))
        self.write("hooks/sitecustomize.py", "\n".join(self._hook))
        self.env["PYTHONPATH"] = f"{self.folder / 'hooks'}:{gpus.STANDIN}"
        return self

    def with_gpus(self, cards, **host):
        """NVML and libcuda show these GPUs: a number of healthy A100s, or a list of dicts."""
        self.write("scenario", gpus.scenario([{}] * cards if isinstance(cards, int) else cards, **host))
        self.env |= {"STANDIN_SCENARIO": str(self.folder / "scenario"), "LD_LIBRARY_PATH": str(self._gpu_libraries())}
        self.env.pop("CUDA_VISIBLE_DEVICES", None)
        return self

    def with_cuda(self, cards, **host):
        """The same, and torch runs on them."""
        return self.with_gpus(cards, **host).plant("import gpu_torch")

    def command(self, words):
        return [LAUNCHCHECK, *(shlex.split(words) if isinstance(words, str) else words)]

    def start(self, words, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(self.command(words), cwd=self.folder, env=self.env, **pipes | options)

    def run(self, words, before=(), **env):
        options = {"cwd": self.folder, "env": self.env | env, "stdin": subprocess.DEVNULL, "timeout": 900}
        result = Result(
            subprocess.run([*before, *self.command(words)], capture_output=True, text=True, errors="replace", **options)
        )
        assert "Traceback" not in result.stderr.partition("Starting the job")[0], result.stderr
        return result

    def check(self, command, options="", **env):
        return self.run(f"check --json {self.engine_option} {options} -- {command}", **env)

    def plan(self, command, options="", **env):
        return self.run(f"plan --json {options} -- {command}", **env)
