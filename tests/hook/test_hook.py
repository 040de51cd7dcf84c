"""bash runs the script, once, and launchcheck steps in at each launch."""

import os
import shlex
import signal
import subprocess

import pytest

from tests.support.needs import LAUNCHCHECK
from tests.support.traces import wait_for

STATIC = "--level static --engine direct"
# Its import of torch is never reached, so it starts at once and is a launch all the same.
LAUNCH = "import sys\nprint('job', *sys.argv[1:])\nif sys.argv[1:] == ['torch']:\n    import torch\n"
FAULTY = "open('absent.csv')\n" + LAUNCH
STATE = """
import os, signal, sys
print(sorted(os.environ.items()), sorted(os.listdir('/proc/self/fd')), sys.executable, os.getcwd(), sys.stdin.read())
print(open('/proc/self/cmdline').read(), [line for line in open('/proc/self/status') if line.startswith('Sig')][2:4])
if not sys.argv:
    import torch
"""


@pytest.fixture(autouse=True)
def programs(job):
    job.with_any_torch().write("train.py", LAUNCH)
    job.write("faulty.py", FAULTY)
    job.write("state.py", STATE)


def run(job, command, prefix=f"{LAUNCHCHECK} {STATIC}"):
    options = {"cwd": job.folder, "env": job.env, "input": "typed", "capture_output": True, "text": True}
    return subprocess.run(["bash", "-c", command.replace("LC", prefix)], timeout=200, **options)


def both_ways(job, script, command="LC bash job.sh"):
    job.write("job.sh", script, executable=True)
    bare, checked = run(job, command, "env"), run(job, command)
    assert (checked.returncode, checked.stdout) == (bare.returncode, bare.stdout), checked.stderr
    return bare, checked


@pytest.mark.parametrize(
    "script",
    [
        "python state.py",
        "trap : EXIT; A=1; python state.py $(compgen -v | grep -i '^_.*launchcheck')",
        "f() { :; }; export -f f; export OLDPWD=/usr PS4=x; X=1 python state.py 'a b' ''; echo $?",
        "set -a; trap '' TERM; A=1; nohup env B=2 python state.py </dev/null; env | sort",
        "cd home; exec python ../state.py",
        "bash -c 'python state.py; echo $SHLVL ${BASH_ENV-unset}'",
        "python state.py & wait $!",
        "RANDOM=4 SECONDS=5 HISTCMD=1 SRANDOM=3 EPOCHSECONDS=6 python state.py",
        "export BASH_ENV=own.sh; bash -c 'echo $OWN'; python state.py",
    ],
)
def test_the_job_sees_nothing_of_the_hook(job, script):
    job.write("own.sh", "OWN=read")
    _, checked = both_ways(job, script + "\n")
    assert "Starting the" in checked.stderr


@pytest.mark.parametrize(
    "script",
    [
        "set -eux; true one; echo $_ $0 $LINENO ${BASH_SOURCE[0]}; false | true; echo ${PIPESTATUS[@]}",
        "command -v python deepspeed; type python; type -P srun; hash torchrun 2>/dev/null; echo $?",
        "deepspeed x.py 2>/dev/null; echo $?",
        "f() { trap 'echo returned' RETURN; g; }; g() { :; }; f",
        "trap 'echo before' DEBUG; python -c 'print(1)'",
        "set -E; trap 'echo failed' ERR; python -c 'exit(3)'; echo $?",
        "[[ ab =~ (b) ]]; python -c 'print(1)'; echo ${BASH_REMATCH[1]}",
        "p=$PATH; unset PATH; PATH=$p; python -c 'import sys; print(sys.prefix)'",
        "exec 200>lock 9<train.py; read -r line <&9; python -c 'print(1)'; echo $line",
        "python - <<E\nprint(2)\nE",
        "sleep 30 & kill $!; wait; sleep 0; echo done",
        "python() { echo own; }; python train.py",
        "quiet() { \"$@\" >/dev/null; }; quiet command -v deepspeed; echo $?; find='command -v'; $find python",
        "f() { builtin trap 'echo returned' return; g; }; g() { :; }; f",
        "export SHELLOPTS; bash -c 'echo $-'",
        "exec {BASH_XTRACEFD}>trace; set -x; true; cat trace",
        "set -v\necho one",
        "exec -a other python -c 'print(open(\"/proc/self/cmdline\").read())'",
        "export LC_ALL=xx_XX.UTF-8; python -c 'print(1)' 2>&1",
        "hash python; P=$(hash -t python); echo $P $(LC_ALL=C type -P python) $(\\command -v python)",
        "mkdir -p own; echo 'a=(1); echo ${a[0]}' >own/nice; chmod +x own/nice; PATH=$PWD/own:$PATH; nice",
        "set -eu; one() { echo 1; }; for each in $(declare -F | cut -d' ' -f3); do $each; done",
        "train() { :; }; echo $(compgen -A function); declare -F",
        'twice() { "${@:2}"; ${DRY:-} "${@:2}"; }; twice x command -v python; all() { $*; }; all type -p python',
        "ls >/dev/null; ${WHICH:-command -v} python",
        "ls >/dev/null; ${WHICH:-type} -P python; ls >/dev/null; \"type\" -P python; ls >/dev/null; 'command' -v python",
        "ls >/dev/null; exec 831>a.lock 832>b.lock; python /dev/null",
        "exit 125",
        "end() { echo $(command -v python); }; trap end EXIT; python -V",
        "trap 'type python' EXIT; ls >/dev/null; echo last",
        "trap 'type python' EXIT; ls >/dev/null; (ls >/dev/null)",
        "set -aE; why() { PATH=$PATH:/none; type python; }; trap why ERR; f() { ls absent; }; f; env | grep -c _launchcheck",
        "trap 'command -v python' USR1; kill -USR1 $$; echo went on",
        'look=(command -v python); "${look[@]}"; ${look[*]}; none=; $none type python',
        "f() { trap 'echo returned' RETURN 2>/dev/null; g; }; g() { :; }; f",
        'add() { trap "$1" "$2"; }; g() { :; }; add \'echo before\' DEBUG; g',
        "both=('echo returned' RETURN); f() { trap \"${both[@]}\"; g; }; g() { :; }; f",
        "(exit 125); echo went on",
        "trap 'false; exit' EXIT; ls >/dev/null",
        "trap 'true; exit' EXIT; (exit 3)",
        "set -e; tidy() { [ -d absent ] || return; }; trap tidy EXIT; ls >/dev/null",
        "tidy() { false; exit; }; trap tidy EXIT; ls >/dev/null",
        "ls >/dev/null; a=1 b=2 command -v python",
        "ls >/dev/null; LC_ALL=C type python; lang=C command -v python",
        "set -e; unset -f $(compgen -A function); ls >/dev/null; echo went on",
    ],
)
def test_the_script_goes_as_it_would(job, script):
    bare, checked = both_ways(job, script + "\n")
    own = checked.stderr.rpartition("Starting the job anyway.\n")[2]  # none of these has a launch
    assert sorted(own.splitlines()) == sorted(bare.stderr.splitlines())  # the parts of a pipe trace in any order


@pytest.mark.parametrize("path", ["~/a=b:$PATH", "$PATH:~/a=b"])
def test_the_gate_runs_the_file_that_bash_finds(job, path):
    for name in ("torchrun", "accelerate"):
        job.write(f"home/a=b/{name}", '#!/bin/sh\necho own "$@"', executable=True)
    job.write("other/torchrun", "#!/bin/sh\necho other", executable=True)
    os.symlink("/bin/cat", job.folder / "home/a=b/poetry")
    script = f'export HOME=$PWD/home PATH=$PWD/other:$PATH; PATH="{path}"\n'
    bare, _ = both_ways(job, script + "torchrun train.py; accelerate launch train.py; poetry /proc/self/cmdline\n")
    assert "own launch" in bare.stdout and "poetry\0" in bare.stdout


def test_launches_are_still_checked_beside_a_trap(job):
    job.write(
        "job.sh",
        'trap "echo \\"return $PWD\\" >&2" EXIT INT\nf() { python $1; }\nfor n in 1 2; do f faulty.py; echo $?; done\n',
    )
    assert run(job, "LC bash job.sh").stdout == "125\n125\n"


@pytest.mark.parametrize(
    "line", ["trap : $1", "trap 'ls; exit' TERM", "f() { return; }; trap f TERM", "set +h", "set +o hashall"]
)
def test_a_launch_after_a_line_that_ends_the_hook_is_named(job, line):
    job.write("job.sh", f"{line}\npython train.py\n")
    assert "the hook gives way to line 1 of job.sh" in run(job, "LC bash job.sh INT").stderr


def test_the_scripts_own_bash_env_is_read_once_and_handed_on(job):
    job.write("own.sh", "echo read")
    job.env["BASH_ENV"] = "own.sh"
    both_ways(job, "python state.py; bash -c 'python train.py; echo $BASH_ENV'\n")


@pytest.mark.parametrize(
    "command", ["LC bash <(cat job.sh)", "cat job.sh | LC bash", "LC bash -s one < job.sh", "LC nohup ./job.sh"]
)
def test_a_script_however_it_comes(job, command):
    bare, checked = both_ways(job, "#!/bin/bash\npython train.py $1\n", command)
    assert bare.stdout.startswith("job") and "Check passed" in checked.stderr


def test_no_pipe_is_read(job):
    os.mkfifo(job.folder / "fifo.py")
    for command in ("bash fifo.py", "python fifo.py", "bash -c 'source fifo.py'", "mpirun -f fifo.py python train.py"):
        assert job.plan(command).status in (0, 3)
    both_ways(job, "source $1\npython $2 $A\n", "LC bash job.sh <(echo A=set) <(cat train.py)")


@pytest.mark.parametrize(
    ("script", "status", "printed"),
    [
        ("python $(echo faulty.py | cat); echo after", 125, ""),
        ("f() { python $(cat name); echo inside; }; f | cat; echo after", 125, ""),
        ("trap 'echo tidied' EXIT; python $(cat name) | cat", 125, "tidied"),
        ("trap 'echo tidied' EXIT; python $(cat name)", 125, "tidied"),
        ("bash -c 'python $(cat name); echo inner'; echo after", 125, ""),
        (
            "python faulty.py --dtype bf16 --out runs/launchcheck --note 'pip install x' || echo fell back",
            0,
            "fell back",
        ),
        ("py=python; $py faulty.py || echo fell back", 0, "fell back"),
        ("python faulty.py || echo fell back", 0, "fell back"),
        ("python faulty.py; echo status $?", 0, "status 125"),
        ("python faulty.py & wait $!; echo status $?", 0, "status 125"),
        ("python faulty.py; python train.py", 0, "job"),
        ("python faulty.py; python -c 'import train'", 0, "job"),
        ("python faulty.py; python - < train.py", 0, "job"),
        ("python faulty.py; python entry.py", 0, "job"),
        ("python faulty.py; find . -name train.py -exec python {} ';'", 0, "job"),
        ("trap 'python train.py' EXIT; python faulty.py; true", 0, "job"),
        ("for each in faulty train; do python $each.py; done", 0, "job"),
        ("echo $(python faulty.py) went on", 0, "went on"),
        ("./inner.sh || echo status $?", 0, "status 125"),
        ("nice bash inner.sh || echo status $?", 0, "status 125"),
    ],
)
def test_a_launch_that_fails_its_check_is_not_started(job, script, status, printed):
    job.write("name", "faulty.py")
    job.write("entry.py", "import train")
    job.write("inner.sh", "#!/bin/bash\npython faulty.py", executable=True)
    job.write("job.sh", script + "\n")
    done = run(job, "LC bash job.sh")
    assert (done.returncode, done.stdout.strip()) == (status, printed), done.stderr
    assert "error[data-path-missing]" in done.stderr and "Traceback" not in done.stderr


def test_what_is_certain_stops_the_script_before_its_first_line(job):
    job.write("job.sh", "touch began\npython faulty.py\n")
    assert (run(job, "LC bash job.sh").returncode, (job.folder / "began").exists()) == (125, False)
    assert run(job, "LC --warn-only bash job.sh").returncode == 1
    job.write("job.sh", "LAUNCHCHECK_DISABLE=1 python faulty.py\n")
    assert run(job, "LC bash job.sh").returncode == 1


def test_a_command_that_is_not_known_is_named_and_the_helper_beside_it_is_no_pass(job):
    job.write("plot.py", "print(1)")
    job.write("job.sh", "evaluate-all\npython plot.py\n")
    errors = run(job, "LC bash job.sh").stderr
    assert "line 1 of job.sh" in errors and "Check inconclusive" in errors and "passed" not in errors


def test_a_launch_behind_another_command_is_named(job):
    job.write("job.sh", "python train.py\nflock lock python train.py\n")
    assert "line 2 of job.sh (flock …), it may go unchecked" in run(job, "LC bash job.sh").stderr


def test_a_plain_python_line_that_fails_does_not_keep_other_work_from_being_done(job):
    job.write("plot.py", "open('absent.csv')")
    both_ways(job, "python plot.py\ntar cf results.tar train.py\necho archived\n")


def test_a_module_of_the_jobs_does_not_hide_one_that_the_probe_needs(job):
    job.write("src/token.py", "")
    job.write("src/json.py", "")
    assert run(job, "PYTHONPATH=src LC python train.py").stdout == "job\n"


def test_a_helper_is_neither_checked_nor_stopped(job):
    job.write("helper.py", "open('absent.csv')")
    _, checked = both_ways(job, "python helper.py 2>/dev/null; echo $?; python -c 'import torch'; python train.py\n")
    assert checked.stderr.count("launchcheck  ") == 1


def test_a_script_goes_on_after_a_program_whose_errors_it_discards(job):
    both_ways(job, "python faulty.py 2>/dev/null\necho went on\n")


@pytest.mark.parametrize("around", ["LC bash job.sh", "LC bash job.sh 2>own; cat own >&2"])
def test_no_report_lands_in_the_jobs_log(job, around):
    job.write("job.sh", "echo first >&2\npython train.py >log 2>&1\necho last >&2\n")
    errors = run(job, around).stderr
    assert (job.folder / "log").read_text() == "job\n"
    assert errors.startswith("first\nlaunchcheck") and errors.endswith("Starting the job.\nlast\n")


def test_a_daemon_does_not_keep_the_callers_pipe_open(job):
    job.write("job.sh", "tail -f /dev/null >/dev/null 2>&1 &\necho $!\n")
    os.kill(int(run(job, "LC bash job.sh").stdout), signal.SIGTERM)  # it is still there, and the run has returned


def test_a_launch_that_outlives_its_script(job):
    job.write("job.sh", "(until [ -e go ]; do sleep 0.1; done; python train.py late) >late 2>&1 &\n")
    assert run(job, "LC bash job.sh 2>/dev/null").returncode == 0
    job.write("go", "")
    assert wait_for(lambda: (job.folder / "late").read_text()) == "job late\n"


@pytest.mark.parametrize("wait", ["sleep 0", "timeout 9 true", "ps | cat", "python -c 'import time; time.sleep(0)'"])
def test_a_wait_still_gives_a_background_launch_its_head_start(job, wait):
    job.plant("'launchcheck_probe' in ''.join(sys.argv + [open('/proc/self/cmdline').read()]) and time.sleep(3)")
    job.write(
        "job.sh",
        f"python train.py >/dev/null &\nuntil grep -q '^#begin' /proc/$$/fd/832; do :; done\n{wait}\necho woke >&2\nwait\n",
    )
    assert run(job, "LC bash job.sh").stderr.endswith("Starting the launch.\nwoke\n")


def test_a_helper_in_a_loop_is_read_once_and_again_when_it_has_changed(job):
    job.write("step.py", "import sys\nprint(*sys.argv[1:])\n")
    job.write(
        "job.sh",
        "for i in 1 2 3; do python step.py $i; done\ngrep -c '^#begin' /proc/$$/fd/832\n"
        "cp faulty.py step.py\npython train.py\npython step.py || echo $?\n",
    )
    assert run(job, "LC bash job.sh").stdout.split() == ["1", "2", "3", "1", "job", "125"]


def test_a_sleep_waits_for_a_launch_that_another_shell_has_started(job):
    job.plant("'launchcheck_probe' in ''.join(sys.argv + [open('/proc/self/cmdline').read()]) and time.sleep(3)")
    job.write(
        "job.sh",
        "(python train.py >/dev/null &)\nuntil grep -q '^#begin' /proc/$$/fd/832; do :; done\nsleep 1\necho woke >&2\n",
    )
    assert run(job, "LC bash job.sh").stderr.endswith("Starting the launch.\nwoke\n")


@pytest.mark.parametrize(
    ("before", "status"),
    [("cp data/* . &", 1), ("echo >$RANDOM.csv &", 1), ("cp data/* . & wait", 125), ("date >gpus.log &", 125)],
)
def test_a_background_command_may_still_make_the_input(job, before, status):
    job.write("data/notes", "")
    job.write("job.sh", f"{before}\npython faulty.py\n")
    assert run(job, "LC bash job.sh").returncode == status


@pytest.mark.parametrize(
    ("lines", "is_stopped"),
    [
        ("setsid -f cp data/notes .\npython faulty.py", False),
        ("exec 3< <(cp data/notes .)\npython faulty.py", False),
        ("cp data/notes . | python faulty.py", False),
        ("cp data/notes . | cat\npython faulty.py", True),
        ("cat data/notes | python faulty.py | tee out.txt", True),
    ],
)
def test_other_commands_that_run_beside_the_launch(job, lines, is_stopped):
    job.write("data/notes", "")
    job.write("job.sh", lines + "\n")
    stderr = run(job, "LC bash job.sh").stderr
    assert ("error" if is_stopped else "warning") + "[data-path-missing]" in stderr


@pytest.mark.parametrize(
    "line",
    [
        "export -n PATH",
        "declare +x PATH",
        "kept=$PATH; unset PATH; PATH=$kept",
        "kept=$PATH; unset $(compgen -e); PATH=$kept",
    ],
)
def test_a_path_that_is_not_exported(job, line):
    bare, _ = both_ways(job, f"{line}\npython train.py\n")
    assert bare.stdout == "job\n"


def test_the_scripts_own_bash_env_reaches_a_nested_script(job):
    job.write("init.sh", "greet() { echo hello; }\n")
    job.write("inner.sh", "#!/bin/bash\ngreet && python train.py\n", executable=True)
    bare, _ = both_ways(job, 'export BASH_ENV=./init.sh\n./inner.sh\necho "$BASH_ENV"\n')
    assert bare.stdout == "hello\njob\n./init.sh\n"


@pytest.mark.parametrize(
    ("lines", "command"),
    [
        ("set -e; trap 'exit 0' EXIT; F=absent.csv; [ -f $F ]", "LC bash job.sh"),
        ("F=absent.csv; F=job.sh :", "LC sh job.sh"),
        ("F=absent.csv; ls", "ls() { touch $F; }; export -f ls; rm -f absent.csv; F= LC bash job.sh"),
    ],
)
def test_a_launch_out_of_reach_after_lines_that_are_easy_to_misread(job, lines, command):
    job.write("reads.py", "import sys\nopen(sys.argv[1])\n")
    bare, _ = both_ways(job, f"{lines}\n{job.prefix}/bin/python reads.py $F\n", command)
    assert bare.returncode == 0


@pytest.mark.parametrize("launch", ["python uses.py", "torchrun --standalone made.py"])
@pytest.mark.parametrize(("end", "status"), [("&", 1), ("& wait", 125)])
def test_a_background_command_may_still_make_a_module_or_the_program(job, launch, end, status):
    job.using("torch").write("data/notes", "")
    job.write("uses.py", "import made, torch")
    job.write("job.sh", f"cp data/* . {end}\n{launch}\n")
    assert run(job, "LC bash job.sh").returncode == status


@pytest.mark.parametrize(
    "script",
    [
        "set +e\npython faulty.py torch",
        "python faulty.py torch\nmake -v",
        "./other\npython faulty.py torch",
        "python faulty.py torch\npython work.py",
    ],
)
def test_a_failing_side_step_does_not_end_the_script(job, script):
    job.write("work.py", "print('worked')")
    job.write("other", "#!/usr/bin/env perl\n", executable=True)
    both_ways(job, script + "\necho went on\n")


@pytest.mark.parametrize(("size", "has_begun"), [("2", False), ("$(echo 2)", True)])
def test_only_a_plain_list_of_commands_is_stopped_before_it_begins(job, size, has_begun):
    job.with_open_mpi().write("job.sh", f"echo begun\nmpirun -np {size} -H localhost:1 python train.py\necho late\n")
    done = run(job, "LC bash job.sh")
    assert (done.returncode, done.stdout) == (125, "begun\n" * has_begun)


def test_a_launch_under_nohup_has_its_name_and_outlives_a_hangup_during_its_check(job):
    job.plant("'launchcheck_probe' in ''.join(sys.argv + [open('/proc/self/cmdline').read()]) and time.sleep(2)")
    job.write(
        "job.sh",
        "nohup python train.py &\nuntil read -r name </proc/$!/comm && [ $name = nohup ]; do :; done\nkill -HUP $!\nwait\n",
    )
    assert run(job, "LC bash job.sh").stdout == "job\n"


def test_bash_c_still_becomes_its_last_command(job):
    job.write("pid.py", "import os; print(os.getpid())")
    with job.start(f"{STATIC} bash -c 'python pid.py'") as process:
        assert process.communicate()[0] == f"{process.pid}\n"


@pytest.mark.parametrize(("shell", "word"), [("bash", "{python}"), ("sh", "python"), ("bash", "PATH=$PATH python")])
def test_a_launch_out_of_reach_is_named_and_checked_beforehand(job, shell, word):
    word = word.format(python=shlex.quote(f"{job.prefix}/bin/python"))
    job.write("job.sh", f"echo\n{word} train.py\n")
    done = run(job, f"LC {shell} job.sh")
    assert done.stdout == "\njob\n" and "line 2 of job.sh is not checked as it starts" in done.stderr
    job.write("job.sh", f"{word} faulty.py\n")
    assert run(job, f"LC {shell} job.sh").returncode == 125
    job.write("job.sh", f"{word} faulty.py || echo fell back\n")
    assert run(job, f"LC {shell} job.sh").stdout == "fell back\n"


@pytest.mark.parametrize(
    ("options", "config", "env"),
    [
        ("--warn-only", "timout = 5", ""),
        ("--warn-only --timout 5", "", ""),
        ("--level slow --warn-only", "", ""),
        ("--warn-only --json", "", ""),
        ("--warn-only --inventory absent.xml", "", ""),
        ("", "warn-only = true\n[[", ""),
        ("--warn-only --config pipe", "", "mkfifo pipe;"),
        ("", "[[", "LAUNCHCHECK_WARN_ONLY=1"),
        ("--timout 5", "[[", "LAUNCHCHECK_DISABLE=1"),
    ],
)
def test_our_own_trouble_stops_nothing(job, options, config, env):
    job.write("launchcheck.toml", config)
    done = run(job, f"{env} LC {options} python train.py")
    assert (done.returncode, done.stdout) == (0, "job\n"), done.stderr


def test_without_warn_only_a_bad_config_file_is_an_error(job):
    job.write("launchcheck.toml", "timout = 5")
    assert run(job, "LC python train.py").returncode == 2


def test_bash_x_traces_nothing_of_the_hook(job):
    bare, checked = both_ways(job, "python train.py\n", "LC bash -x job.sh")
    traces = [[line for line in each.stderr.splitlines() if line.startswith("+")] for each in (bare, checked)]
    assert traces == [["+ python train.py"]] * 2


def test_a_trap_on_return_may_change_the_folder(job):
    job.write("data/rows", "")
    bare, _ = both_ways(job, "f() { cd data; trap 'cd ..; trap - RETURN' RETURN; }\nf\npython train.py\n")
    assert bare.stdout == "job\n"


def test_a_script_can_tell_that_it_is_not_sourced(job):
    job.write("job.sh", "#!/bin/bash\n[[ $_ != $0 ]] && exit\npython train.py\n", executable=True)
    assert [run(job, "LC ./job.sh", each).stdout for each in ("", f"{LAUNCHCHECK} {STATIC}")] == ["job\n"] * 2


@pytest.mark.parametrize(
    "script",
    [
        "D=rows; export D=other F=$D.csv; python read.py $F",
        "name=rows; f() { local name=$1 file=$name.csv; python read.py $file; }; f other",
        "f() { ls; } >made.csv; f; python read.py made.csv",
        "f() { ls; } >made.csv 2>&1; f; python read.py made.csv",
    ],
)
def test_the_path_that_bash_comes_to(job, script):
    job.write("rows.csv", "1\n")
    job.write("read.py", "import sys\nopen(sys.argv[1])\nprint('read')\n")
    job.write("job.sh", script + "\n")
    done = run(job, "LC bash job.sh")
    assert (done.returncode, done.stdout) == (0, "read\n"), done.stderr


@pytest.mark.parametrize("line", ["command type python", 'step() { "${@:2}"; }; step where type python'])
def test_type_shows_the_real_command(job, line):
    bare, _ = both_ways(job, f"ls >/dev/null\n{line}\npython train.py\n")
    assert bare.stdout.startswith("python is /")


def test_the_jobs_variables_may_have_the_gates_names(job):
    job.write("train.py", "import os\nprint(*(os.environ['lc_' + each] for each in ('path', 'names', 'entry')))")
    bare, _ = both_ways(job, "export lc_path=a lc_names=b lc_entry=c\npython train.py\n")
    assert bare.stdout == "a b c\n"
