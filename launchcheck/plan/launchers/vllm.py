"""vLLM's server. Source: engine/arg_utils.py, config/parallel.py, config/model.py and v1/worker/utils.py of 0.36."""

import math
from collections.abc import Sequence
from dataclasses import replace

from launchcheck.model.ray_job import GpuDemand, RayJob
from launchcheck.model.server import Server
from launchcheck.plan.context import Context, Launch
from launchcheck.plan.interpreter import installed_file_has
from launchcheck.plan.launchers import serving
from launchcheck.plan.models import find_model
from launchcheck.plan.options import Options, Parsed
from launchcheck.plan.ray_jobs import may_have_a_cluster

OPTIONS = Options(
    """
    --tensor-parallel-size|-tp= --pipeline-parallel-size|-pp= --prefill-context-parallel-size|-pcp=
    --data-parallel-size|-dp= --data-parallel-size-local|-dpl= --data-parallel-rank|-dpn= --data-parallel-backend|-dpb=
    --data-parallel-external-lb|-dpe --distributed-executor-backend= --nnodes|-n= --node-rank|-r= --master-addr=
    --master-port= --device-ids= --device= --model= --revision= --download-dir= --hf-overrides= --hf-config-path=
    --config= --config-format= --host= --port= --uds= --headless --api-server-count|-asc=
    --gpu-memory-utilization|--device-memory-utilization= --kv-cache-memory-bytes= --disable-extensible-kv-cache
    --quantization|-q= --cpu-offload-gb= --offload-group-size= --load-format=
    """,
    "argparse",
)
_OF_A_REPLICA = ("tensor-parallel-size", "pipeline-parallel-size", "prefill-context-parallel-size")
_LEAST_DEFAULT_FRACTION = 0.9  # it has been 0.9 and 0.92


def read(argv: Sequence[str], start: int, context: Context, launch: Launch) -> None:
    options = serving.read_options(OPTIONS, argv, start, context, launch)
    replica = math.prod(serving.size(options, name) for name in _OF_A_REPLICA)
    replicas = serving.size(options, "data-parallel-size")
    launch.program = serving.server_program(argv, launch, context, talk_to_each_other=replicas == 1 and replica > 1)
    if (
        options.text("distributed-executor-backend", "mp") not in ("mp", "uni", "ray")
        or options.text("device") == "cpu"
    ):
        launch.not_understood.append(str(options.last("distributed-executor-backend", "device")))
    if _uses_a_ray_cluster(options, replica, context, launch):
        origin = " and ".join(map(str, options.every(*_OF_A_REPLICA, "data-parallel-size"))) or "vLLM"
        launch.ray = RayJob("", launch.own_python[:1], demand=GpuDemand(replica * replicas, origin))
        launch.world_size = replica * replicas
    else:
        _lay_out(options, replica, replicas, context, launch)
    _read_the_model(argv[start + 1 :], options, replica, replicas, context, launch)
    if not (options.last("headless", "uds") or (launch.group and launch.group.node_rank)):
        port = serving.http_port(options, 8000, "0.0.0.0")
        # Before it had this test, it always let another vLLM share its port.
        is_exclusive = installed_file_has(
            launch.own_python, "vllm/entrypoints/launchers/launcher.py", b"if reuse_port:", context
        )
        launch.port = port and replace(
            port, is_shared=not is_exclusive or replicas > 1 or bool(options.last("api-server-count"))
        )


def _uses_a_ray_cluster(options: Parsed, replica: int, context: Context, launch: Launch) -> bool:
    """With no cluster to join, it starts a Ray on this host, whose workers lie as its own would."""
    if not may_have_a_cluster(context):
        return False
    if "ray" in (options.text("distributed-executor-backend"), options.text("data-parallel-backend")):
        return True
    # Releases without that message turn to Ray by themselves when this host has too few GPUs.
    refuses = installed_file_has(launch.own_python, "vllm/config/parallel.py", b"is larger than the number of", context)
    has_too_few = replica > (context.count_gpus(context.env) or replica)
    is_old = not refuses and installed_file_has(launch.own_python, "vllm/__init__.py", b"", context)
    return bool(
        has_too_few
        and (is_old or "RAY_ADDRESS" in context.env)
        and not (refuses or options.last("nnodes", "distributed-executor-backend"))
    )


def _lay_out(options: Parsed, replica: int, replicas: int, context: Context, launch: Launch) -> None:
    sizes = options.every(*_OF_A_REPLICA, "data-parallel-size")
    master = (options.text("master-addr", "127.0.0.1"), options.text("master-port", "29501"))
    group = serving.hosts_of(options, replica * replicas, sizes, master)
    here = replica * replicas // group.most_hosts
    if group.most_hosts == 1:  # other commands may start the other replicas
        is_one_of_many = options.last("data-parallel-rank", "data-parallel-external-lb")
        here = replica * (1 if is_one_of_many else serving.size(options, "data-parallel-size-local", replicas, least=0))
    ordinals = list(range(min(here, 10**6 + 1)))
    if chosen := options.last("device-ids"):
        numbers = [int(each) for each in chosen.value.split(",") if each.strip().isdecimal()]
        ordinals = numbers[:here] if len(numbers) >= here else []
    if not ordinals:
        launch.not_understood.append(str(chosen or options.last("data-parallel-size-local")))
        return
    serving.lay_out(group, ordinals, context, launch)
    if len(sizes) == 1 and here == launch.world_size:
        launch.rank_count = sizes[0].rank_count()


def _read_the_model(
    words: Sequence[str], options: Parsed, replica: int, replicas: int, context: Context, launch: Launch
) -> None:
    name = options.text("model") if options.last("model") and words[0].startswith("-") else serving.model_name(words)
    model = find_model(name, context, options.text("revision", "main"), options.text("download-dir"))
    if serving.option_like("hf-overrides|hf-config-path|config-format", words, options):
        model = None
    tensor_size = serving.size(options, "tensor-parallel-size")
    launch.mistakes += serving.heads_mistakes(
        model, tensor_size, options.last("tensor-parallel-size"), is_always_tested=True
    )
    # The experts of a mixture are spread over the replicas too.
    shards = replica * (1 if model and not model.has_experts else replicas)
    shrinks = serving.option_like(serving.MAY_SHRINK_THE_WEIGHTS, words, options)
    launch.server = _with_fraction(serving.server("vLLM", name, model, shards, shrinks), options, context, launch)


def _with_fraction(server: Server, options: Parsed, context: Context, launch: Launch) -> Server:
    given = options.last("gpu-memory-utilization")

    def has(text: bytes) -> bool:
        files = ("vllm/v1/worker/utils.py", "vllm/v1/worker/gpu_worker.py")
        return any(installed_file_has(launch.own_python, file, text, context) for file in files)

    is_only_a_cap = has(b"enable_extensible_kv_cache") and not options.last("disable-extensible-kv-cache")
    return replace(
        server,
        memory_fraction=serving.fraction(given) if given else _LEAST_DEFAULT_FRACTION,
        fraction_option="--gpu-memory-utilization",
        needs_fraction_free=not is_only_a_cap,
        fraction_doubt=None if has(b"is less than desired GPU memory") else "some releases of vLLM start all the same",
    )
