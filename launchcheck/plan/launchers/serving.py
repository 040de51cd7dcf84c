"""What vLLM's and SGLang's servers have in common: workers that follow from the parallel sizes, a model and a port."""

import ipaddress
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from launchcheck.model.plan import UNKNOWN, Group, Mistake, Port
from launchcheck.model.program import Import, Program, ProgramKind, TorchGroup
from launchcheck.model.server import Server
from launchcheck.model.words import listed
from launchcheck.plan.context import Context, Launch
from launchcheck.plan.hosts import Position, place_group, read_launcher_file
from launchcheck.plan.interpreter import launcher_python
from launchcheck.plan.models import LocalModel
from launchcheck.plan.options import Given, Options, Parsed, within_limit
from launchcheck.plan.refusals import Refused
from launchcheck.plan.settings_file import as_options, parse_settings

# In both servers, the code of these models asserts that the heads divide. Others may pad them.
_ASSERT_THEIR_HEADS = re.compile(r"(Llama|Mistral|Mixtral|Qwen2|Qwen3|Qwen3Moe)ForCausalLM")
MAY_SHRINK_THE_WEIGHTS = "quant|offload|load-format|^--kt-|torchao|modelopt|override|layers|fp8|fp4|-only$"


def read_options(table: Options, argv: Sequence[str], start: int, context: Context, launch: Launch) -> Parsed:
    """The command line wins over the file that --config names."""
    options = table.pick(argv, start + 1)
    launch.program_at = start
    launch.own_python = launch.own_python or launcher_python(argv[0], context)
    launch.not_understood += [word for word in argv[start:] if word.partition("=")[0] in ("-h", "--help", "--dry-run")]
    launch.not_understood += [word for word in argv[start:] if word.startswith(UNKNOWN + "@")]
    if name := options.text("config"):
        settings = parse_settings(read_launcher_file(name, context) or "", name, launch.launcher)
        rows = ((table.row("--" + each.name), each) for each in as_options(settings, name))
        options.given[:0] = [replace(each, name=row[0]) for row, each in rows if row]
    return options


def size(options: Parsed, name: str, default: int = 1, least: int = 1) -> int:
    option = options.last(name)
    return within_limit(option.number(least)) if option else default


def server_program(argv: Sequence[str], launch: Launch, context: Context, talk_to_each_other: bool) -> Program:
    """Replicas need not reach each other, so a fault between them need not stop the job."""
    package, by_module = launch.launcher, "-m" in argv[: launch.program_at]
    python = launch.own_python[:1] or (("python",) if context.opaque else ())
    return Program(
        ProgramKind.PACKAGED,
        package,
        python,
        imports=(Import(package, certain=by_module), Import("torch", certain=True)),
        arguments=tuple(argv[launch.program_at + 1 :]),
        cwd=context.cwd,
        needs_a_gpu_a_rank=True,
        group=TorchGroup("default", f"{package}'s workers", reached=talk_to_each_other),
        arguments_unread="only the sizes, the model, the memory and the port are",
    )


def hosts_of(options: Parsed, workers: int, sizes: Sequence[Given], master: tuple[str, str]) -> Group:
    hosts, node_rank = size(options, "nnodes"), size(options, "node-rank", default=0, least=0)
    if workers % hosts:
        message = f"{options.last('nnodes')} does not divide the {workers} workers of {' and '.join(map(str, sizes)) or 'one GPU'}"
        raise Refused(
            message,
            f"--nnodes {math.gcd(workers, hosts)}, or sizes whose product is a multiple of {hosts}",
            "parallel-config",
        )
    if node_rank >= hosts > 1:
        message = f"{options.last('node-rank')} is past the last of {hosts} hosts"
        raise Refused(message, "number the hosts from 0", "parallel-config")
    return Group(hosts, hosts, True, node_rank if hosts > 1 else 0, *master)


def lay_out(group: Group, ordinals: Sequence[int], context: Context, launch: Launch) -> None:
    """`ordinals` has the cuda:N of each of a host's workers."""

    def variables(position: Position) -> dict[str, object]:
        return {"RANK": position.rank, "LOCAL_RANK": ordinals[position.local_rank], "GROUP_RANK": position.host_index}

    launch.world_size = within_limit(len(ordinals) * group.most_hosts)
    launch.ranks = place_group(group, len(ordinals), variables, context)
    launch.group = group if group.most_hosts > 1 else None


def http_port(options: Parsed, default: int, default_host: str) -> Port | None:
    option, host = options.last("port"), options.text("host", default_host)
    number = option.value if option else str(default)
    try:
        address = str(ipaddress.IPv4Address("127.0.0.1" if host == "localhost" else host))
    except ValueError:
        return None
    if not re.fullmatch("[0-9]{1,5}", number) or not 0 < int(number) < 65536:
        return None
    return Port(int(number), str(option or "the server's default"), "--port {}", address=address)


def fraction(option: Given | None) -> float | None:
    is_a_share = option and re.fullmatch(r"0?\.[0-9]{1,20}|1(\.0{0,20})?", option.value)
    return float(option.value) if option and is_a_share else None


def model_name(words: Sequence[str]) -> str:
    """The first word that is neither an option nor what follows one."""
    pairs = zip(["", *words], words, strict=False)
    return next((word for before, word in pairs if not word.startswith("-") and not re.fullmatch("-[^=]*", before)), "")


def option_like(pattern: str, words: Sequence[str], options: Parsed) -> str | None:
    """Both servers have many options for one purpose, and gain more with each release."""
    spellings = [word.partition("=")[0] for word in words if word.startswith("-")]
    spellings += ["--" + each.name for each in options.given]
    return next((each for each in spellings if re.search(pattern, each.replace("_", "-"))), None)


def server(name: str, model_name: str, model: LocalModel | None, shards: int, shrinks: str | None) -> Server:
    """`shrinks` is an option with which the weights take less on the GPUs than in their files."""
    doubt = f"with {shrinks} they may take less" if shrinks else None
    if model and not (doubt or model.is_half_precision):
        doubt = "they may be loaded at a lower precision"
    return Server(name, model_name, shards, model.weights_bytes if model else None, doubt)


def heads_mistakes(
    model: LocalModel | None, tensor_size: int, option: Given | None, is_always_tested: bool
) -> Iterator[Mistake]:
    """`is_always_tested`: the server itself refuses, whatever the model's code would do."""
    if not (model and model.heads and option):
        return
    heads, kv_heads = model.heads, model.kv_heads or model.heads

    def fits_kv(number: int) -> bool:
        return kv_heads % number == 0 or number % kv_heads == 0

    asserts = bool(_ASSERT_THEIR_HEADS.fullmatch(model.architecture))
    fitting = [str(number) for number in range(1, min(heads, 256) + 1) if heads % number == 0 and fits_kv(number)]
    lower = max(int(number) for number in fitting if int(number) <= tensor_size)
    fix = f"{option.spelling} {lower}; the sizes that fit are {listed(fitting, 12)}"
    if heads % tensor_size:
        message = f"{option} does not divide the model's {heads} attention heads ({model.config_path})"
        yield Mistake("parallel-config", message, fix, certain=is_always_tested or asserts)
    elif not fits_kv(tensor_size):
        message = f"{option} neither divides the model's {kv_heads} key-value heads nor is a multiple of them ({model.config_path})"
        yield Mistake("parallel-config", message, fix, certain=asserts)
