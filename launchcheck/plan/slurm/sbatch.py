"""sbatch: reads the #SBATCH lines, and makes up the environment that Slurm would give the script."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace

from launchcheck.model.node import NodeFacts
from launchcheck.model.plan import UNKNOWN, Mistake
from launchcheck.plan.context import Context, Launch, unknown
from launchcheck.plan.hosts import read_launcher_file
from launchcheck.plan.options import Options, Parsed, from_variables
from launchcheck.plan.refusals import Refused
from launchcheck.plan.scripts import Script
from launchcheck.plan.shell.syntax import heredoc_lines
from launchcheck.plan.slurm import allocation as slurm
from launchcheck.plan.slurm.partition import check_request
from launchcheck.plan.slurm.site_options import note_unknown_options

OPTIONS = Options(
    slurm.SHARED_OPTIONS
    + """--wrap= --array|-a= --wait|-W --parsable --requeue --no-requeue --export-file= --get-user-env? --gid= --uid=
    --ignore-pbs --kill-on-invalid-dep= --wait-all-nodes= --batch= --test-only""",
    "getopt",
)
# Of the options that bear on a plan, those that sbatch also takes from a variable.
_ALSO_VARIABLES = (
    "partition", "clusters", "export", "job-name", "output", "error", "gres", "gpus", "gpus-per-node", "gpus-per-task", "gpu-bind",
    "tres-per-task", "tres-bind", "exclusive", "constraint", "container", "get-user-env", "ignore-pbs",
)  # fmt: skip
_OPTION_VARIABLES = {"SBATCH_" + name.upper().replace("-", "_"): name for name in _ALSO_VARIABLES}


def read_batch(argv: Sequence[str], context: Context, launch: Launch) -> tuple[Script, Context] | None:
    """The script, and the context that it would run in; None for one that comes on stdin."""
    given = OPTIONS.parse(argv, 1)
    if given.last("wrap"):
        script = Script("--wrap", given.text("wrap"), ("sh",))
    elif given.end < len(argv):
        script = _read_script(argv[given.end :], given.text("chdir"), context)
    else:
        return None
    directives = _directives(script, launch)
    options = Parsed(
        directives.given + from_variables(_OPTION_VARIABLES, context.env) + given.given
    )  # the last one wins
    note_unknown_options(OPTIONS, given, argv, launch)
    launch.not_understood += _other_directives(script, options) + slurm.unread_requests(options, context.env)
    launch.mistakes += _logs_without_a_folder(options, context)
    asked = slurm.read_resources(options)
    check_request(options, asked, context, launch)
    other_source = _other_source_of_variables(options)
    passed_on = {"HOME", "USER", *options.text("export").split(",")} if other_source else context.env
    env = {
        name: value
        for name, value in context.env.items()
        if name in passed_on and not name.startswith(("SLURM_", "SLURMD_", "CUDA_VISIBLE_"))
    }
    env |= slurm.exported_values(options.text("export"))
    env |= _job_variables(options, asked, launch) | {"SLURM_SUBMIT_DIR": context.cwd}
    launch.gpu_flag = asked.gpu_words
    batch_host = slurm.unnamed_hosts(1, context)[0]
    image = slurm.container_option(options)
    inside = replace(
        context,
        env=env,
        cwd=context.path(options.text("chdir")) if options.last("chdir") else context.cwd,
        node=NodeFacts(batch_host),
        count_gpus=lambda variables: (
            len(variables["CUDA_VISIBLE_DEVICES"].split(",")) if "CUDA_VISIBLE_DEVICES" in variables else None
        ),
        in_batch_script=True,
        left_out=context.left_out or _what_it_waits_for(options),
        opaque=bool(image or other_source),
        unknown_env=context.unknown_env or (f"sbatch {other_source}" if other_source else None),
        container=f"sbatch {image.spelling}" if image else None,
    )
    return script, inside


def _other_source_of_variables(options: Parsed) -> str | None:
    """With these, the script gets those of a new login or of a file, and not those that are set here."""
    if option := options.last("export-file", "get-user-env"):
        return option.spelling
    return None if "ALL" in options.text("export", "ALL").upper().split(",") else "--export without ALL"


def _what_it_waits_for(options: Parsed) -> str | None:
    """An earlier job, or the user, may still bring its files."""
    option = options.last("dependency", "hold", "begin")
    return f"what the job waits for ({option}) is still to come" if option else None


def _find_script(name: str, folder: str, context: Context) -> str:
    """sbatch looks in the folder of --chdir, and then on PATH. Source: search_path in src/common/proc_args.c."""
    if name.startswith((".", "/")):
        return name
    paths = (os.path.join(each, name) for each in (folder, *context.env.get("PATH", "").split(os.pathsep)))
    return next((path for path in paths if context.files.exists(context.path(path))), name)


def _read_script(words: Sequence[str], folder: str, context: Context) -> Script:
    text = read_launcher_file(_find_script(words[0], folder, context), context, code="program-not-found") or ""
    if not text.startswith("#!"):
        cause = "it begins with a byte-order mark" if text.startswith("\ufeff") else "it does not begin with #!"
        raise Refused(f"sbatch refuses {words[0]}, line 1: {cause}", "make #!/bin/bash its very first bytes")
    if "\r\n" in text:
        line = text.count("\n", 0, text.index("\r\n")) + 1
        raise Refused(
            f"sbatch refuses {words[0]}, line {line}: it has DOS line ends", f"dos2unix {shlex.quote(words[0])}"
        )
    shell, *flags = [word for word in text[2:].partition("\n")[0].split() if not word.endswith("/env")] or ["sh"]
    return Script(
        words[0],
        text,
        (unknown("$0"), *words[1:]),
        shell=os.path.basename(shell),
        options=tuple(flag for flag in flags if re.fullmatch("-[eux]+", flag)),
    )


def _directives(script: Script, launch: Launch) -> Parsed:
    words: list[str] = []
    past_the_header = False
    inside_a_text: set[int] | None = None
    for number, line in enumerate(script.text.splitlines(), 1):
        past_the_header = past_the_header or not re.match(r"\s*(#|$)", line)
        if line.startswith("#SBATCH") and past_the_header:
            inside_a_text = heredoc_lines(script.text) if inside_a_text is None else inside_a_text
            if number in inside_a_text:  # it is another job's
                continue
            message = f"{script.name}, line {number}: Slurm ignores an #SBATCH line that follows a command"
            launch.mistakes.append(
                Mistake("misplaced-option", message, "move it above the first command", certain=False)
            )
        elif line.startswith("#SBATCH"):
            try:
                words += _words_of_a_directive(line[7:])
            except ValueError as error:
                raise Refused(f"{script.name}, line {number}: {error}", "close the quote") from error
    parsed = OPTIONS.parse(words, 0)
    parsed.unknown += words[parsed.end : parsed.end + 1]  # `hetjob`, or a stray word
    note_unknown_options(OPTIONS, parsed, words, launch)
    return parsed


def _words_of_a_directive(text: str) -> list[str]:
    """Unlike a shell, sbatch drops a last backslash, and heeds one inside single quotes."""
    lexer = shlex.shlex(text.rstrip("\\"), posix=True)
    lexer.whitespace_split, lexer.escapedquotes = True, "\"'"
    return list(lexer)


def _other_directives(script: Script, options: Parsed) -> list[str]:
    """sbatch reads these too, and they may ask for hosts, tasks and GPUs."""
    kinds = "SLURM +-" if options.last("ignore-pbs") else "SLURM +-|PBS +-[ldwv]|BSUB +-"
    found = re.search(f"^#(?={kinds})[A-Z]+", script.text, re.MULTILINE)
    return [f"the {found[0]} lines of {script.name}"] if found else []


def _logs_without_a_folder(options: Parsed, context: Context) -> Iterator[Mistake]:
    """Slurm opens them before the script's first line, so a mkdir there comes too late. From 23.02 it makes the folder."""
    for option in filter(None, (options.last("output"), options.last("error"))):
        folder = os.path.dirname(option.value)
        path = os.path.join(context.path(options.text("chdir")), re.sub("[^/]*%.*", "", folder))
        if UNKNOWN in path or (context.files.isdir(path) and "%" not in folder) or context.is_written(path):
            continue
        release = re.search(r"slurm\S* (\d+)\.", context.ask(["sbatch", "--version"])[1])
        if int(release[1]) >= 23 if release else "%" in folder:
            return
        outcome = "Slurm then ends the job at once, with no log" if release else "before 23.02, Slurm then ends the job"
        message = f"the folder of {option} does not exist; {outcome}"
        fix = f"mkdir -p {shlex.quote(os.path.join(options.text('chdir'), folder))}"
        yield Mistake(
            "script-failed", message, fix if "%" not in folder else "put no % in the folder's name", False, path=path
        )
        return


def _allocate(asked: slurm.Resources, launch: Launch) -> tuple[int | None, list[int]]:
    """The number of tasks, if it is given, and the tasks on each host. Notes in `launch` the GPUs of a host."""
    per_host = asked.tasks_per_host
    hosts = asked.likely_hosts
    tasks = asked.tasks or (hosts * per_host if per_host else None)
    on_each = slurm.spread(tasks or hosts, hosts)
    launch.layout_guessed = asked.hosts_are_guessed
    launch.gpus_per_host = asked.gpus_on_each(hosts) or (asked.gpus_per_task and asked.gpus_per_task * on_each[0])
    return tasks, on_each


def _takes_whole_hosts(options: Parsed) -> bool:
    exclusive = options.last("exclusive")
    return exclusive is not None and exclusive.values not in (("user",), ("mcs",))


def _job_variables(options: Parsed, asked: slurm.Resources, launch: Launch) -> dict[str, str]:
    tasks, on_each = _allocate(asked, launch)
    gpus_on_host: int | str | None = launch.gpus_per_host
    if gpus_on_host and _takes_whole_hosts(options):
        # The script then gets every GPU of its host, however few it asks for.
        launch.gpus_per_host, gpus_on_host = None, unknown("$SLURM_GPUS_ON_NODE")
    values = {
        "SLURM_JOB_ID": unknown("$SLURM_JOB_ID"),
        "SLURM_JOB_NAME": options.text("job-name") or None,
        "SLURM_JOB_NUM_NODES": len(on_each),
        "SLURM_NNODES": len(on_each),
        "SLURM_NTASKS": tasks,
        "SLURM_NPROCS": tasks,
        "SLURM_NTASKS_PER_NODE": asked.tasks_per_host,
        "SLURM_TASKS_PER_NODE": ",".join(map(str, on_each)),
        "SLURM_NODEID": 0,
        "SLURM_PROCID": 0,
        "SLURM_LOCALID": 0,
        "SLURM_GPUS_ON_NODE": gpus_on_host,
        "SLURM_GPU_BIND": slurm.gpu_binding(options, {}),
        "SLURM_GPUS_PER_TASK": asked.gpus_per_task,
        "SLURM_GPUS_PER_NODE": options.text("gpus-per-node") or None,
        "SLURM_GPUS": options.text("gpus") or None,
        "SLURM_CPUS_PER_TASK": options.text("cpus-per-task") or None,
        "CUDA_VISIBLE_DEVICES": ",".join(map(str, range(launch.gpus_per_host or 0))) or None,
    }
    return {name: str(value) for name, value in values.items() if value is not None}
