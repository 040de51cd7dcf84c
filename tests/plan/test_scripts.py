"""A script is read and never run. Its launch is read right, or the verdict is inconclusive."""

import os
import shlex
import subprocess
import tracemalloc

import pytest

from launchcheck.plan.command import make_plan
from launchcheck.plan.context import Context
from tests.support.evidence import node, plan_of

RUN = "torchrun --standalone --nproc-per-node"
BY_RANK = "import os, torch\ntorch.cuda.set_device(int(os.environ['LOCAL_RANK']))\n"


@pytest.mark.parametrize(
    "script",
    [
        'a="x  y"; b=(1 "2 3" ""); e=; show $a "$a" "${b[@]}" ${b[1]} ${#b[@]} $e "$e" "$@" $# "$*"',
        'p=/a/b.tar.gz; show ${p##*/} ${p%.*} ${p%%.*} ${p#/} ${p/b/c} ${p:1:3} ${#p} ${p^^} ${u:-"d e"x} ${p:+set}',
        "n=7; (( n /= 2 )); let n+=1; : $((n++)); show $n $((-7 / 2)) $((n % 3 * 2)) $((n > 2))",
        "show a{1,2}b {1..3} '{4,5}' \\{6,7} ~ ~/x a~ *.py '*.py' none*",
        "f() { local v=$1; w=$v; [ $v = in ] && return; w=late; }; v=out; f in; show $v $w",
        "for i in 1 2 3; do [ $i = 2 ] && continue; s+=$i; done; for ((k=0; k<3; k++)); do s+=k; done; show $s",
        'while [ $# -gt 0 ]; do case $1 in -n|--n) n=$2; shift;; --k=*) k=${1#*=};; *) r+=("$1");; esac; shift; done; show $n $k "${r[@]}"',
        "v=1; (v=2); v=3 true; echo | v=4; { u=5; }; show $v $u",
        "if [[ -f train.py && ! -d none ]]; then v=a; elif true; then v=b; fi; [[ abc == a* ]] && w=c; [[ abc == 'a*' ]] || x=d; show $v $w $x",
        "cd home; here=$(cd .. && pwd); pushd / >/dev/null; popd >/dev/null; show $here $PWD $(basename $PWD) $(dirname a/b/)",
        "source site.sh one; show $site $1; exit 0; show dead",
        "a=1 b=2 c=3; d=$a/x/$b/$c; export e=$a-$b.$c:$a/$b/$c; show $d $e $a/$b/$c/$a/$1/$b",
        "set -- a 'b c'; shift; eval 'v=$1'; unset HOME; show \"$v\" ${HOME-gone} ${@:1}",
        "export A=1; B=2; bash -c 'show() { :; }; torchrun train.py $A ${B-none} $0' name",
        "p=/x; p=$p:~/a:~:b~; export q=~/c:~/d; show $p $q k=~/e:~/f --k=~/g a:~/h '~'/i",
        "source lib/where.sh; where; show $here",
        'h=(a:1 b:1); j() { local IFS=$1; shift; echo "$*"; }; show "$(IFS=,; echo "${h[*]}")" "$(j + 1 2)" "${h[*]}"',
        "cd -P link/..; show $PWD",
        "cd link; [ -f ../where.sh ] && v=found; source ../where.sh; where; show $v $here",
        "f() { local d e=1; local e; show ${d-unset} $e; }; f",
        "read -r -d '' v <<E\none $1\nE\nshow $v",
    ],
)
def test_words_come_out_as_bash_makes_them(job, script):
    job.write("site.sh", "site=$1\nreturn\nsite=late")
    job.write("lib/where.sh", "where() { here=${BASH_SOURCE[0]}; }")
    job.write("lib/inner/file", "")
    (job.folder / "link").symlink_to("lib/inner")
    job.write("bin/torchrun", "#!/bin/sh\nprintf '%s\\0' \"$@\"", executable=True)
    script = script.replace("show() { :; }; ", "").replace("show", "torchrun train.py")
    env = {"HOME": "/home/me", "PATH": f"{job.folder}/bin:/usr/bin:/bin"}
    argv = ["bash", "-c", script, "job", "--n", "4", "--k=5", "a b"]
    real = subprocess.run(argv, cwd=job.folder, env=env, capture_output=True, text=True).stdout.split("\0")[:-1]
    read = plan_of(shlex.join(argv), env, job.folder).script.planned_argv[1:]
    is_open = [word.startswith("‹") for word in read]
    assert list(read) == real or (
        sum(is_open) == 1 and list(read[: is_open.index(True)]) == real[: is_open.index(True)]
    )


@pytest.mark.parametrize(
    "script",
    [
        "n=fold3; v=${n##*[^0-9]}",
        "n=fold3; v=${n%[[:digit:]]}",
        "shopt -s extglob; n=007; v=${n##+(0)}",
        "n='*a'; v=${n#\"*\"}",
        "case 3 in [[:digit:]]*) v=a;; *) v=b;; esac",
        "case 3 in *[^0-9]*) v=a;; *) v=b;; esac",
        "p='t*'; case train in $p) v=a;; *) v=b;; esac",
        "if [[ 3 == [[:digit:]] ]]; then v=a; else v=b; fi",
        "all=([^x]*.py); v=${all[0]}",
        "shopt -s nullglob; all=(none*); v=${#all[@]}",
        "set -f; all=(*.py); v=${all[0]}",
        "GLOBIGNORE=train.py; all=(*.py); v=${all[0]}",
        "v=${unset:-~/data}",
        "v=~root/data",
        "n() { >&2 echo counting; echo 2; }; v=$(n)",
        "v=2; smi=$(command -v nvidia-smi) && v=8",
        "a='x y'; all=(${a:+--more=\"$a\"}); v=${all[0]}",
        "CDPATH=/usr; cd lib; v=$PWD",
        "v=outer; f() { local v; torchrun train.py $v; exit; }; f",
    ],
)
def test_what_is_not_followed_gives_no_value(job, script):
    plan = plan_of(shlex.join(["bash", "-c", script + "; torchrun train.py $v"]), {"HOME": "/home/me"}, job.folder)
    assert plan.script.planned_argv[2].startswith("‹")


def test_a_shells_own_options_count_too(job):
    plan = plan_of("bash -O nullglob -c 'torchrun train.py none*'", cwd=job.folder)
    assert plan.script.planned_argv[2].startswith("‹")


def test_a_tilde_in_path(job):
    python = job.write("home/bin/python", "", executable=True)
    job.write("other/python", "", executable=True)
    env = {"HOME": f"{job.folder}/home", "PATH": "~/bin"}
    assert plan_of("python train.py", env, job.folder).program.interpreter == (str(python),)
    assert "~ in PATH" in plan_of("python train.py", env | {"PATH": "~/bin:other"}, job.folder).not_understood[0]


@pytest.mark.parametrize(
    ("script", "verdict"),
    [
        (f"mkdir -p logs; echo a > logs/a; {RUN} 3 train.py > logs/b", "fail"),
        (f"module load cuda\n{RUN} 3 train.py", "fail"),
        (f"[ -d home ] || exit 1\ncd . && {RUN} 3 train.py", "fail"),
        (f"git pull\n{RUN} 3 train.py", "warn"),
        (f"hostname | grep -q big || exit 0\n{RUN} 3 train.py", "warn"),
        (f"{RUN} 3 train.py || {RUN} 2 train.py", "warn"),
        (f"n=3\nsite-name | grep -q small && n=2\n{RUN} $n train.py", "inconclusive"),
        (f"n=3\nsource $(site-file)\n{RUN} $n train.py", "inconclusive"),
        (f'n=3\neval "$(settings)"\n{RUN} $n train.py', "inconclusive"),
        (f"n=3\nwhile read -r line; do n=$line; done < sizes\n{RUN} $n train.py", "inconclusive"),
        ("cat > made.py <<E\nprint(1)\nE\npython made.py", "pass"),
        ("echo 1 > rows.csv\npython reads.py", "pass"),
        ("cp other/rows.csv .\npython reads.py", "pass"),
        ("python reads.py", "fail"),
        ("awk -f split.awk all\npython reads.py", "warn"),
        ("sleep 60\npython reads.py", "warn"),
        ("tail --pid=99 -f /dev/null\npython reads.py", "warn"),
        ("tail -F log | grep -m1 ready\npython reads.py", "warn"),
        ("tail -n 3 log\npython reads.py", "fail"),
        ("shuf --output=rows.csv all\npython reads.py", "warn"),
        ("sed -n '1,2wrows.csv' all\npython reads.py", "warn"),
        ("other/test\npython reads.py", "warn"),
        ("command_not_found_handle() { :; }\npython reads.py", "warn"),
        ("env - python3 plot.py", "pass"),
        ("env -S 'A=1 python' plot.py\npython plot.py", "inconclusive"),
        (f"zsh -c 'n=(2 3); {RUN} $n[1] train.py'", "warn"),
        (f"shopt -s lastpipe\nn=3\necho 2 | read n\n{RUN} $n train.py", "warn"),
        ("python train.py\npython plot.py", "pass"),
        ("evaluate-all --gpus 2\npython plot.py", "inconclusive"),
        ("srun -n1 $(extra) python train.py", "inconclusive"),
        (f"python plot.py -- {RUN} 2 train.py", "inconclusive"),
        ("python -m vllm.entrypoints.openai.api_server", "pass"),
    ],
)
def test_what_was_not_followed_ends_certainty(job, script, verdict):
    job.using("torch").with_gpus(2).write("train.py", BY_RANK)
    job.write("reads.py", "open('rows.csv')")
    job.write("other/rows.csv", "1")
    job.write("plot.py", "print(1)")
    job.write("job.sh", script + "\n")
    result = job.plan("bash job.sh")
    assert result.report["verdict"] == verdict, result.findings


@pytest.mark.parametrize("line", ["cat ready", "read -r word < ready", "grep -m1 go ready"])
@pytest.mark.parametrize(("make", "severity"), [(os.mkfifo, "warning"), (os.mknod, "error")])
def test_to_read_a_fifo_is_to_wait_for_another_process(job, line, make, severity):
    make(job.folder / "ready")
    job.write("reads.py", "open('rows.csv')")
    job.write("job.sh", f"{line}\npython reads.py\n")
    job.plan("bash job.sh").only("data-path-missing", severity)


def test_sbatch_lines_in_a_here_document_are_another_jobs(job):
    job.write("job.sh", f"#!/bin/bash\n{RUN} 1 train.py\nsbatch <<E\n#!/bin/bash\n#SBATCH -t 1\nE\n")
    job.plan("sbatch job.sh").passes()


def test_a_conda_environment_is_worked_out_from_its_files(job):
    job.write("conda/conda-meta/history", "")
    job.write("conda/etc/profile.d/conda.sh", "touch ran")
    job.write("conda/envs/ml/conda-meta/state", '{"env_vars": {"NCCL_ALGO": "Ring"}}')
    job.write("conda/envs/ml/etc/conda/activate.d/site.sh", "export LD_LIBRARY_PATH=$CONDA_PREFIX/lib")
    python = job.write("conda/envs/ml/bin/python", "", executable=True)
    plan = plan_of("bash -c '. conda/etc/profile.d/conda.sh; conda activate ml; python train.py'", cwd=job.folder)
    assert (plan.program.interpreter, plan.static_because) == ((str(python),), None)
    assert plan.env == {"NCCL_ALGO": "Ring", "LD_LIBRARY_PATH": f"{job.folder}/conda/envs/ml/lib"}


@pytest.mark.parametrize(
    ("command", "way"),
    [
        ("bash -c 'module load x; python train.py'", "launchcheck bash -c 'module load x; python train.py'"),
        ("mpirun -n 2 bash -c 'conda activate x; python train.py'", "mpirun -n 2 launchcheck bash -c 'conda activate x; python train.py'"),
    ],
)  # fmt: skip
def test_what_check_must_leave_out_is_skipped_with_the_command_that_checks_it(job, command, way):
    result = job.with_open_mpi().check(command).passes()
    assert result.statuses["allreduce"] == "skipped" and result.detail("allreduce").endswith(way)


def test_check_runs_no_line(job):
    job.with_any_torch().write("own.sh", "touch ran\nexport A=1")
    job.write("job.sh", "source own.sh\nB=$(touch ran)\npython train.py\nsource own.sh\n")
    assert job.check("bash job.sh", BASH_ENV="own.sh").passes().statuses["ranks"] == "pass"
    assert not (job.folder / "ran").exists()


def test_memory_grows_in_proportion_to_the_script(job):
    def peak_bytes(lines):
        job.write("job.sh", "".join(f"export V{n}=1; echo {n} > out{n}; python a.py\n" for n in range(lines)))
        tracemalloc.start()
        plan_of("bash job.sh", cwd=job.folder)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert peak_bytes(1200) < 6 * peak_bytes(300)


@pytest.mark.parametrize(
    "command",
    [
        "torchrun --nnodes {hosts} --nproc-per-node 4 --rdzv-backend c10d --rdzv-endpoint a:1 a.py",
        "bash -c 'deepspeed -H hostfile --no_ssh --node_rank $SLURM_NODEID --master_addr a a.py'",
    ],
)
def test_memory_grows_in_proportion_to_the_hosts_that_each_run_a_launcher(job, command):
    def peak_bytes(hosts):
        launch = "srun " + command.format(hosts=hosts)
        job.write("hostfile", "".join(f"n{number} slots=4\n" for number in range(hosts)))
        job.write("job.sh", f"#!/bin/bash\n#SBATCH -N {hosts} --ntasks-per-node=1\n{launch}\n")
        tracemalloc.start()
        plan = plan_of("sbatch job.sh", cwd=job.folder)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert [rank.env["RANK"] for rank in plan.ranks] == [str(rank) for rank in range(4 * hosts)]
        assert len(plan.hosts) == hosts
        return peak

    assert peak_bytes(200) < 6 * peak_bytes(50)


def test_reading_ends_at_the_deadline():
    plan = make_plan(["bash", "-c", "python a.py"], Context({}, "/", node(), lambda _: 0, deadline=0))
    assert plan.not_understood == ("bash -c, for which the time ran out",)


@pytest.mark.parametrize(
    "script",
    [
        "srun -n1 site-wrapper python train.py",
        f"n=3\nhostname | grep -q small && n=2\n{RUN} $n train.py",
        f"n=3\ngrep -q '^import' train.py && n=2\n{RUN} $n train.py",
        f"which python\n{RUN} $((2 + $?)) train.py",
    ],
)
def test_an_assumption_is_named_and_stops_no_job(job, script):
    job.using("torch").with_gpus(2).write("train.py", BY_RANK)
    job.write("job.sh", script + "\n")
    result = job.run("plan -- bash job.sh")
    assert (result.status, "what was assumed" in result.stdout.splitlines()[-1]) == (0, True)


@pytest.mark.parametrize(
    ("script", "severity"),
    [
        ("mpirun -np 2 --hostfile hosts python train.py", "error"),
        ("sed -i s/1/2/ hosts; mpirun -np 2 --hostfile hosts python train.py", "warning"),
        (". ./size.sh; mpirun -np $n -H localhost:1 python train.py", "error"),
        ("git pull; . ./size.sh; mpirun -np $n -H localhost:1 python train.py", "warning"),
    ],
)
def test_an_earlier_command_may_rewrite_a_file_that_was_read(job, script, severity):
    job.with_open_mpi().write("hosts", "localhost slots=1")
    job.write("size.sh", "n=2")
    job.write("job.sh", script)
    job.plan("bash job.sh").only("not-enough-slots", severity)


@pytest.mark.parametrize(
    "script",
    [
        "mpirun -np 2 -H localhost:1,\\\nlocalhost:1 python train.py",
        "echo localhost slots=2 >lib/hosts; mpirun -np 2 --hostfile link/hosts python train.py",
        "echo localhost slots=2 >& hosts; mpirun -np 2 --hostfile hosts python train.py",
        "printf -vn 2; mpirun -np $n -H localhost:2 python train.py",
        "PATH=$PWD/lib:$PATH; source size.sh; mpirun -np $n -H localhost:2 python train.py",
    ],
)
def test_a_script_that_is_easy_to_misread_gives_no_error(job, script):
    job.with_open_mpi().write("lib/size.sh", "n=2")
    job.write("size.sh", "n=3")
    (job.folder / "link").symlink_to("lib")
    job.write("job.sh", script)
    assert job.plan("bash job.sh").report["verdict"] in ("pass", "inconclusive")


@pytest.mark.parametrize("script", ["\n\ntorchrun \\\n  train.py", "echo 'a\\\nb' \"c\\\nd\" &&\\\ntorchrun train.py"])
def test_an_ordinary_continuation_is_read(job, script):
    assert not plan_of(shlex.join(["bash", "-c", script]), cwd=job.folder).not_understood


def test_cd_goes_back_through_the_link_that_the_shell_came_by(job):
    job.write("lib/inner/file", "")
    (job.folder / "link").symlink_to("lib/inner")
    plan = plan_of("bash -c 'cd ..; torchrun train.py $PWD'", {"PWD": f"{job.folder}/link"}, job.folder / "lib/inner")
    assert plan.script.planned_argv[2] == str(job.folder)


def test_a_function_that_the_caller_has_exported_may_do_anything(job):
    assert plan_of("bash -c 'torchrun train.py'", {"BASH_FUNC_torchrun%%": "() { :; }"}, job.folder).left_out
