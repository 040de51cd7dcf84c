import ast

import pytest

from launchcheck.model.plan import PROBE
from launchcheck.plan.launchers.table import LAUNCHERS, PLAIN_PYTHON
from tests.support.evidence import plan_of
from tests.support.needs import ROOT


@pytest.mark.parametrize(
    "command",
    [
        "python t.py",
        "torchrun --nproc-per-node 2 t.py",
        "deepspeed --num_gpus 2 t.py",
        "accelerate launch --num_processes 2 t.py",
        "horovodrun -np 2 python t.py",
        "mpirun -np 2 python t.py",
        "srun -n 2 python t.py",
    ],
)
def test_a_launcher_is_really_run_unless_the_probe_can_fork_its_ranks(command):
    plan = plan_of(command)
    assert plan.ranks and plan.traits == LAUNCHERS[command.split()[0]].traits
    assert (PROBE in plan.launcher_argv) != plan.traits.forks_its_ranks


def test_nothing_outside_plan_compares_a_launchers_name():
    names, package = set(LAUNCHERS) - {PLAIN_PYTHON, "ray"}, ROOT / "launchcheck"  # ray is a module's name too
    comparisons = [
        f"{path.name}:{node.lineno}"
        for path in package.rglob("*.py")
        if not path.is_relative_to(package / "plan")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Compare)
        and any(isinstance(part, ast.Constant) and part.value in names for part in ast.walk(node))
    ]
    assert comparisons == []
