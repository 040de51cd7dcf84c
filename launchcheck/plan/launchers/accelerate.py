"""accelerate launch, which hands several processes over to torchrun. Source: accelerate/commands/launch.py of 1.16."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace

from launchcheck.model.node import NodeFacts
from launchcheck.model.plan import VISIBLE, Rank
from launchcheck.plan.context import Context, Launch
from launchcheck.plan.hosts import read_launcher_file
from launchcheck.plan.interpreter import launcher_python, with_folder_on_the_python_path
from launchcheck.plan.launchers import torchrun
from launchcheck.plan.models import hugging_face_home
from launchcheck.plan.options import Given, Options, Parsed
from launchcheck.plan.refusals import Refused
from launchcheck.plan.settings_file import as_options, parse_settings

OPTIONS = Options(
    """
    --config-file= --num-processes= --num-machines= --machine-rank= --main-process-ip= --main-process-port= --gpu-ids=
    --cpu --multi-gpu --tpu --use-deepspeed --use-fsdp --use-megatron-lm --use-parallelism-config --same-network
    --rdzv-backend= --rdzv-conf= --module|-m --no-python --quiet|-q --debug --mixed-precision= --enable-cpu-affinity
    --num-cpu-threads-per-process= --dynamo-backend= --dynamo-mode= --dynamo-use-fullgraph --dynamo-use-dynamic
    --dynamo-use-regional-compilation --tee|-t= --log-dir= --role= --max-restarts= --monitor-interval= --tpu-cluster
    --no-tpu-cluster --tpu-use-sudo --vm= --env= --main-training-function= --downcast-bf16 --zero-stage=
    --gradient-accumulation-steps= --gradient-clipping= --fp8-use-autocast-during-eval --mpirun-hostfile= --help|-h
    --deepspeed-multinode-launcher=
    """,
    "argparse",
    families=(
        "--fsdp-",
        "--megatron-lm-",
        "--fp8-",
        "--parallelism-config-",
        "--deepspeed-",
        "--offload-",
        "--zero3-",
        "--aws-",
    ),
)
_MODES = {"multi-gpu": "MULTI_GPU", "use-deepspeed": "DEEPSPEED", "use-fsdp": "FSDP", "use-megatron-lm": "MEGATRON_LM"}


def read(argv: Sequence[str], start: int, context: Context, launch: Launch) -> None:
    options = OPTIONS.parse(argv, start + 1)
    launch.program_at = options.end
    launch.own_options = ("num-processes", "num-machines", "multi-gpu", "gpu-ids", "main-process-port")
    launch.not_understood += options.unknown + [
        str(option) for option in options.every("help", "tpu", "mpirun-hostfile")
    ]
    launch.own_python = launch.own_python or launcher_python(argv[0], context)
    if not options.last("no-python"):
        launch.python, launch.program_is_module = launch.own_python[:1], bool(options.last("module"))
    _lay_out(options, context, launch)


def _lay_out(options: Parsed, context: Context, launch: Launch) -> None:
    config = _config(options, context)
    options.given[:0] = config or []  # the command line wins
    gpus, processes = context.count_gpus(context.env), options.last("num-processes")
    total = processes.number(least=0) if processes else gpus or 1
    mode = _mode(options, total, gpus, has_config=config is not None)
    ids = options.text("gpu-ids", "all")
    devices = {} if ids == "all" else {VISIBLE: ids}
    if mode in _MODES.values() and not options.last("cpu"):
        if total > 1 and _turns_p2p_off(context.node):
            devices |= {"NCCL_P2P_DISABLE": "1", "NCCL_IB_DISABLE": "1"}
        if mode == "DEEPSPEED":
            devices |= with_folder_on_the_python_path(context, first=False)
        _as_torchrun(options, total, context, launch)
        if mode == "DEEPSPEED" and options.text("deepspeed-multinode-launcher", "pdsh") != "standard":
            launch.group = None  # one command starts every host
    else:
        launch.ranks, launch.world_size = [Rank(0, 0, context.node.host)], 1
        if options.last("cpu", "use-cpu"):
            devices["ACCELERATE_USE_CPU"] = "True"
    launch.ranks = [replace(rank, env=rank.env | devices) for rank in launch.ranks]


def _mode(options: Parsed, total: int, gpus: int | None, has_config: bool) -> str:
    """accelerate's distributed_type."""
    flag, processes = options.last(*_MODES), options.last("num-processes")
    is_typed = processes and processes.words  # accelerate makes this test before it reads its file
    if flag and flag.name == "multi-gpu" and is_typed and total < 2:
        raise Refused(f"--multi_gpu needs at least 2 processes, and has {processes}", "leave out --multi_gpu")
    if flag:
        return _MODES[flag.name]
    if not has_config and total > 1 and (gpus or 0) > 1:
        return "MULTI_GPU"
    return options.text("distributed-type")


def _turns_p2p_off(node: NodeFacts) -> bool:
    """Source: check_cuda_p2p_ib_support in accelerate/utils/environment.py."""
    driver = tuple(map(int, re.findall("[0-9]+", node.driver or "")))
    return any("RTX 40" in (gpu.name or "") for gpu in node.gpus) and driver < (550, 40, 7)


def _as_torchrun(options: Parsed, total: int, context: Context, launch: Launch) -> None:
    machines = options.last("num-machines")
    hosts = machines.number() if machines else 1
    processes = options.last("num-processes")
    if total < hosts:
        raise Refused(
            f"{processes or 'the number of processes'} is the total, and leaves none for each of {hosts} machines",
            "give the total over all machines",
        )
    given = [
        Given("nproc-per-node", "--num_processes", (str(total // hosts),), range(0)),
        Given("nnodes", "--num_machines", (str(hosts),), range(0)),
    ]
    port = options.last("main-process-port")
    given.append(
        replace(port, name="master-port") if port else Given("master-port", "--main_process_port", ("29500",), range(0))
    )
    given += options.every("role", "max-restarts", "rdzv-conf")
    if hosts > 1:
        given += [
            replace(option, name=name)
            for own, name in (("machine-rank", "node-rank"), ("main-process-ip", "master-addr"))
            for option in options.every(own)
        ]
        if options.text("rdzv-backend", "static") != "static":
            endpoint = f"{options.text('main-process-ip')}:{port.value if port else 29500}"
            given += [
                *options.every("rdzv-backend"),
                Given("rdzv-endpoint", "--main_process_ip", (endpoint,), range(0)),
            ]
    if launch.python is not None:
        launch.python = torchrun.ranks_python(context, launch)
    torchrun.lay_out(Parsed(given), context, launch)
    launch.rank_count = processes.rank_count() if processes else None
    if hosts == 1:
        launch.port = None  # it takes another port when this one is busy


def default_config(context: Context) -> str:
    return os.path.join(hugging_face_home(context.env), "accelerate", "default_config.yaml")


def _config(options: Parsed, context: Context) -> list[Given] | None:
    """The file's settings as options; None when there is no file."""
    default = default_config(context)
    name = options.text("config-file", default)
    text = read_launcher_file(name, context, missing_ok=name == default)
    if text is None or (name == default and options.last("cpu")):
        return None
    return _config_options(text, name)


def _config_options(text: str, name: str) -> list[Given]:
    settings = parse_settings(text, name, "accelerate", "write it with: accelerate config")
    nested = settings.get("deepspeed_config")
    given = as_options({**settings, **(nested if isinstance(nested, dict) else {})}, name)
    return [option for option in given if option.name not in ("module", "no-python")]
