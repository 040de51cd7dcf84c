import subprocess

import pytest

from tests.support.needs import LAUNCHCHECK, need_program

CASES = [
    ("--eng", "--engine"),
    ("--level f", "full"),
    ("check --ignore p2p", "p2p-broken"),
    ("--strict expl", "explain"),
    ("codes slow", "slow-host"),
]


def bash(line):
    script = f'source <({LAUNCHCHECK} completion bash); COMP_WORDS=(launchcheck {line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _launchcheck; echo "${{COMPREPLY[@]}}"'
    return subprocess.check_output(["bash", "-c", script], text=True).split()


@pytest.mark.parametrize(("line", "word"), CASES)
def test_bash_and_fish(job, line, word):
    script = f"{LAUNCHCHECK} completion fish | source; complete -C 'launchcheck {line}'"
    assert word in bash(line)
    assert word in subprocess.check_output([need_program("fish"), "-c", script], env=job.env, text=True).split()


def test_the_jobs_words_are_not_ours():
    assert bash("torchrun --le") == []


def test_zsh_loads_it(job):
    script = f"autoload -U compinit; compinit -u -D; source <({LAUNCHCHECK} completion zsh); print $_comps[launchcheck]"
    assert "_launchcheck" in subprocess.check_output([need_program("zsh"), "-c", script], env=job.env, text=True)
