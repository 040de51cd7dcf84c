"""SGLang's server. Source: srt/arg_groups/, srt/entrypoints/engine.py and its data parallel controller, of 1.0.1."""

from collections.abc import Sequence
from dataclasses import replace

from launchcheck.model.plan import Group, Mistake
from launchcheck.model.ray_job import GpuDemand, RayJob
from launchcheck.plan.context import Context, Launch
from launchcheck.plan.launchers import serving
from launchcheck.plan.models import find_model
from launchcheck.plan.options import Options, Parsed, within_limit
from launchcheck.plan.ray_jobs import may_have_a_cluster

OPTIONS = Options(
    """
    --tp-size|--tensor-parallel-size= --pp-size|--pipeline-parallel-size= --dp-size|--data-parallel-size=
    --attn-dp-size|--attention-data-parallel-size= --attn-cp-size|--attention-context-parallel-size=
    --enable-dp-attention --nnodes= --node-rank= --dist-init-addr|--nccl-init-addr= --base-gpu-id= --gpu-id-step=
    --model-path|--model= --revision= --download-dir= --json-model-override-args= --config= --host= --port= --device=
    --mem-fraction-static= --quantization= --cpu-offload-gb= --offload-group-size= --load-format= --use-ray
    --model-type= --num-gpus=
    """,
    "argparse",
)


def read(argv: Sequence[str], start: int, context: Context, launch: Launch) -> None:
    options = serving.read_options(OPTIONS, argv, start, context, launch)
    tensor_size, stages = serving.size(options, "tp-size"), serving.size(options, "pp-size")
    # With that switch, which releases before 1.0 have, the data parallel groups lie within the tensor parallel one.
    replicas = 1 if options.last("enable-dp-attention") else serving.size(options, "dp-size")
    replica = within_limit(tensor_size * stages)
    launch.program = serving.server_program(argv, launch, context, talk_to_each_other=replicas == 1 and replica > 1)
    launch.not_understood += map(str, options.every("model-type", "num-gpus"))  # another kind of server
    if options.text("device", "cuda") != "cuda":
        launch.not_understood.append(str(options.last("device")))
    if replicas > 1 and serving.size(options, "nnodes") > 1:
        launch.not_understood.append(f"{options.last('dp-size')} on several hosts")
    sizes = options.every("tp-size", "pp-size")
    if options.last("use-ray") and may_have_a_cluster(context):
        launch.world_size = replica * replicas
        launch.ray = RayJob(
            "", launch.own_python[:1], demand=GpuDemand(launch.world_size, " and ".join(map(str, sizes)))
        )
    else:
        address, _, port = options.text("dist-init-addr").rpartition(":")
        group = serving.hosts_of(options, replica, sizes, (address.strip("[]"), port))
        serving.lay_out(group, _ordinals(options, group, replicas), context, launch)
        launch.mistakes += _without_an_address(options, group)
    if (
        len(sizes) == 1
        and len(launch.ranks) == replica
        and not (launch.group or options.last("base-gpu-id", "gpu-id-step"))
    ):
        launch.rank_count = sizes[0].rank_count()
    if not (launch.group and launch.group.node_rank):
        launch.port = serving.http_port(options, 30000, "127.0.0.1")
    _read_the_model(argv[start + 1 :], options, replica, context, launch)


def _ordinals(options: Parsed, group: Group, replicas: int) -> list[int]:
    tensor_size, stages, hosts = serving.size(options, "tp-size"), serving.size(options, "pp-size"), group.most_hosts
    first, step = serving.size(options, "base-gpu-id", default=0, least=0), serving.size(options, "gpu-id-step")
    stages_here, tensor_here = max(stages // hosts, 1), tensor_size // max(hosts // stages, 1)
    within_limit(replicas * stages_here * tensor_here)
    return [
        first + replica * tensor_size * stages * step + stage * tensor_here + part * step
        for replica in range(replicas)
        for stage in range(stages_here)
        for part in range(tensor_here)
    ]


def _without_an_address(options: Parsed, group: Group) -> list[Mistake]:
    if group.most_hosts == 1 or options.last("dist-init-addr"):
        return []
    message = (
        f"with {options.last('nnodes')} and no --dist-init-addr, each host waits for the others at its own address"
    )
    return [
        Mistake("rendezvous-timeout", message, "--dist-init-addr HOST:PORT, with the first host's name", certain=False)
    ]


def _read_the_model(words: Sequence[str], options: Parsed, replica: int, context: Context, launch: Launch) -> None:
    name = options.text("model-path") or serving.model_name(words)
    model = find_model(name, context, options.text("revision", "main"), options.text("download-dir"))
    # With these, the heads are split over fewer ranks, or are others than the file says.
    if not options.last("enable-dp-attention", "attn-dp-size", "attn-cp-size", "json-model-override-args"):
        tensor_size = serving.size(options, "tp-size")
        launch.mistakes += serving.heads_mistakes(model, tensor_size, options.last("tp-size"), is_always_tested=False)
    shrinks = serving.option_like(serving.MAY_SHRINK_THE_WEIGHTS, words, options)
    launch.server = replace(
        serving.server("SGLang", name, model, replica, shrinks),
        memory_fraction=serving.fraction(options.last("mem-fraction-static")),
        fraction_option="--mem-fraction-static",
    )
