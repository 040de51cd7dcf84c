"""Which of the program's calls make a process group, and which start workers."""

import re
from typing import Any

from launchcheck.model.enums import Collective
from launchcheck.model.program import TorchGroup, UseKind, Workers
from launchcheck.program.calls import MORE_ARGUMENTS, Call, RecordUse
from launchcheck.program.certainty import Certainty
from launchcheck.program.environment import Environment
from launchcheck.program.lightning import TRAINER, names_a_cluster_environment
from launchcheck.program.values import ExternalObject, Known, count_in, text_of, texts_in, uncertain

SPAWN = re.compile(r"torch\.multiprocessing\.(spawn|start_processes)")
_GROUP = re.compile(r"torch\.distributed\.(distributed_c10d\.)?(init_process_group|new_group)")
# These make an NCCL group with a GPU for each rank, unless one of the keywords or variables says otherwise.
_FRAMEWORK = re.compile(
    r"accelerate\.(\w+\.)?(Accelerator|PartialState)|deepspeed\.(comm\.)?(initialize|init_distributed)"
    r"|transformers\.(Seq2Seq)?TrainingArguments|torch\.distributed\.(device_mesh\.)?init_device_mesh"
)
_OVERRIDING_KEYWORDS = {"cpu", "use_cpu", "no_cuda", "dist_backend", "ddp_backend", "backend", "kwargs_handlers", "dist_init_required", MORE_ARGUMENTS}  # fmt: skip
_OVERRIDING_VARIABLES = ("ACCELERATE_USE_CPU", "DS_ACCELERATOR")
_LIGHTNING_GOES_BY = ("SLURM_NTASKS", "SLURM_NTASKS_PER_NODE", "SLURM_NNODES", "SLURM_JOB_NAME")
_TRAINS_IN_A_GROUP = re.compile(r"transformers\.(Seq2Seq)?Trainer|trl\.\w+Trainer")
_OTHER_WORKERS = re.compile(
    r"ray\.(init|remote|train|tune|serve).*|sglang\.(Engine|Runtime)|(accelerate\.notebook_launcher|horovod\.run)"
    r"|torch\.distributed\.(run|launch|launcher)\.(api\.)?(main|run|launch|elastic_launch)|detectron2\.engine\.launch|ignite\.distributed\.(Parallel|spawn)"
    r"|submitit\.\w+Executor"
)
_LAUNCHER = re.compile(r"\b(torchrun|deepspeed|horovodrun|mpirun|mpiexec|srun|accelerate launch|torch\.distributed\.)")
_COLLECTIVES = {
    Collective.ALLGATHER: r"all_gather\w*",
    Collective.REDUCESCATTER: r"reduce_scatter\w*",
    Collective.ALLTOALL: r"all_to_all\w*",
}
_SENDS = re.compile(
    r"torch\.distributed\.(all_\w+|barrier|broadcast\w*|gather\w*|reduce\w*|scatter\w*)|torch\..*\.DistributedDataParallel"
)
_NEEDS_NO_OTHER_COLLECTIVE = re.compile(r"(get|is)_\w+|\w+_process_group|new_group|all_reduce|reduce|broadcast|barrier")


def _backend_named_by(given: Any) -> str:
    """One of the values of TorchGroup.backend."""
    if not isinstance(given, Known):
        return "unknown"
    if given.value is None:
        return "default"
    return next((each for each in ("nccl", "gloo", "mpi") if each in str(given.value).lower()), "unknown")


def _goes_by_variables(init_method: Any) -> bool:
    return init_method == Known(None) or text_of(init_method) == "env://"


class Parallel:
    def __init__(self, walk: Certainty, record: RecordUse, env: Environment) -> None:
        self._walk, self._record, self._env = walk, record, env
        self.group: TorchGroup | None = None
        self.has_own_size = False  # the group may have other ranks than the launcher starts
        self.has_own_ranks = False  # or it may number them otherwise
        self.has_own_rendezvous = self.has_own_timeout = False
        self.stated_size: int | None = None
        self._ranks_may_be_alone = False  # each in a group of its own, since the size was not followed
        self.uses_the_group = False  # NCCL starts only then
        self.is_expected_on_gpus = False  # for NCCL, or for a framework that takes them unasked
        self.variables: dict[str, str | None] | None = None  # as they were when the ranks first met
        self.workers: Workers | None = None
        self.collectives: set[Collective] = set()  # besides the all-reduce
        self.may_use_other_collectives = False
        self._has_own_cluster_environment = False

    @property
    def hides_slurm_from_lightning(self) -> bool:
        changes_its_signs = any(map(self._env.may_have_changed, _LIGHTNING_GOES_BY))
        return self._has_own_cluster_environment or changes_its_signs

    def see(self, call: Call) -> None:
        starts_at_once = bool(_GROUP.fullmatch(call.name)) and "device_id" in call.keywords
        self.uses_the_group |= (starts_at_once or bool(_SENDS.fullmatch(call.name))) and self._walk.is_expected
        self._has_own_cluster_environment |= names_a_cluster_environment(call)
        if TRAINER.fullmatch(call.name):
            self._lightning(call)
        else:
            self._see_group(call)
            self._see_workers(call)
            self._see_collective(call)

    def _see_collective(self, call: Call) -> None:
        if not call.name.startswith("torch.distributed."):
            return
        word = call.name.removeprefix("torch.distributed.").removeprefix("distributed_c10d.")
        self.may_use_other_collectives |= not _NEEDS_NO_OTHER_COLLECTIVE.fullmatch(word)
        # With a group or with split sizes, it may need fewer links than the probe tries. So may any send.
        is_among_all = (
            len(call.arguments) <= 2 and call.keywords.keys() <= {"op", "async_op"} and not call.has_unknown_arguments
        )
        for collective, pattern in _COLLECTIVES.items():
            if re.fullmatch(pattern, word) and is_among_all and self._walk.is_expected:
                self.collectives.add(collective)

    def _see_group(self, call: Call) -> None:
        name = call.name
        if _GROUP.fullmatch(name):
            is_first = name.endswith("init_process_group")
            backend = call.given("backend", 0 if is_first else 2)
            if is_first:
                self._see_rendezvous(call, call.given("init_method", 1))
                size = call.given("world_size", 3)
                self._see_size(size, call.given("init_method", 1))
                self.has_own_size |= text_of(backend) == "fake"
                self.has_own_ranks |= not self._is_the_launchers_rank(call.given("rank", 4))
                self._make_group(backend, is_among_the_ranks=size != Known(1))
            elif backend != Known(None):
                is_of_all = call.given("ranks", 0) == Known(None)
                self._make_group(backend if is_of_all else uncertain(backend))
        elif _FRAMEWORK.fullmatch(name) and self.group is None:
            self._see_rendezvous(call, call.keywords.get("init_method", Known(None)))
            self._see_size(Known(None), Known(None))
            backend = Known("nccl") if self._framework_uses_nccl(call) else None
            if name.endswith("PartialState"):  # it shares the GPUs out, and serves work that needs no collective
                backend = backend and uncertain(backend)
            self._make_group(backend, by_a_framework=True, is_among_the_ranks=not self._leaves_each_task_alone(name))
        elif _TRAINS_IN_A_GROUP.fullmatch(name) and self.group is None:
            self._make_group(
                Known(None), by_a_framework=True, is_among_the_ranks=not self._leaves_each_task_alone(name)
            )
        elif name == "horovod.torch.init":
            self.has_own_ranks |= call.given("comm", 0) != Known(None) or call.has_unknown_arguments
            if self.variables is None:
                self.variables = self._env.changes()

    def _leaves_each_task_alone(self, framework: str) -> bool:
        """Accelerate, and what is built on it, goes by LOCAL_RANK, which srun and mpirun do not set."""
        is_accelerate = framework.startswith(("accelerate.", "transformers.", "trl."))
        has_one = self._env.may_have("LOCAL_RANK") and text_of(self._env.item(Known("LOCAL_RANK"))) != "-1"
        return is_accelerate and self._env.has_peers and not has_one

    def _see_size(self, given: Any, init_method: Any) -> None:
        variable, is_changed = self._env.item(Known("WORLD_SIZE")), self._env.may_have_changed("WORLD_SIZE")
        if given in (Known(None), Known(-1)):
            if _goes_by_variables(init_method) and not is_changed:
                return
            given = variable if _goes_by_variables(init_method) else None  # a URL can hold the size
        size = count_in(given)
        if is_changed or not size or size != count_in(variable):
            self.has_own_size = True
            self.stated_size = size or self.stated_size
            self._ranks_may_be_alone |= self._env.has_peers and not size

    def _is_the_launchers_rank(self, given: Any) -> bool:
        if given == Known(None):
            given = self._env.item(Known("RANK")) if self._env.may_have_changed("RANK") else self._env.rank
        own, launchers = (
            getattr(each, "values", None) or [getattr(each, "value", None)] for each in (given, self._env.rank)
        )
        return list(map(str, own)) == list(map(str, launchers))

    def _framework_uses_nccl(self, call: Call) -> bool:
        if call.keywords.keys() & _OVERRIDING_KEYWORDS or any(
            self._env.item(Known(each)) for each in _OVERRIDING_VARIABLES
        ):
            return False
        if call.name.endswith("mesh"):
            return text_of(call.first("device_type")) == "cuda"
        # A positional argument may be one of those keywords. The first of TrainingArguments is only a folder.
        return not call.arguments or call.name.endswith("Arguments")

    def _see_workers(self, call: Call) -> None:
        if SPAWN.fullmatch(call.name):
            number = call.given("nprocs", 2, default=1)
            if number == ExternalObject("torch.cuda.device_count") or count_in(number) > 1:
                self._start(call.name, one_a_gpu=True, most=count_in(number))
            elif count_in(number) != 1:
                self._start(call.name, one_a_gpu=False)
        elif _OTHER_WORKERS.fullmatch(call.name) or self._is_a_launch(call) or self._is_a_parallel_server(call):
            self._start(call.name, one_a_gpu=False)

    def _see_rendezvous(self, call: Call, init_method: Any) -> None:
        names_another = call.has_unknown_arguments or bool(call.keywords.keys() & {"store", "distributed_port"})
        sets_the_port = self._env.may_have_changed("MASTER_PORT")
        self.has_own_rendezvous |= not _goes_by_variables(init_method) or names_another or sets_the_port
        self.has_own_timeout |= "timeout" in call.keywords or len(call.arguments) > 2 or call.has_unknown_arguments

    def _make_group(self, given: Any, by_a_framework: bool = False, is_among_the_ranks: bool = True) -> None:
        backend = _backend_named_by(given)
        if (
            backend == "nccl"
            and str(given.value).lower() == "nccl"
            and is_among_the_ranks
            and not self._lets_ranks_share()
        ):
            known = uncertain(given) if self._ranks_may_be_alone else given
            self._record(UseKind.NCCL, "", known, guarded=by_a_framework)  # which takes the CPU if it finds no GPU
        takes_gpus = backend == "nccl" or (by_a_framework and backend == "default")
        self.is_expected_on_gpus |= takes_gpus and given.certain and self._walk.is_expected
        # A framework does without a group when its process is the only one.
        reached = self._walk.is_expected and (self._env.has_peers or not by_a_framework)
        reached &= is_among_the_ranks and not (backend == "unknown" and text_of(given))  # such as fake, xla or ccl
        group = TorchGroup(backend, self._walk.place(), backend != "unknown" and given.certain, reached)
        if self.group is None:
            self.group, self.variables = group, self._env.changes()
        elif self.group.backend != backend:  # two branches name different back ends
            likely = group if backend == "nccl" else self.group
            self.group = TorchGroup(likely.backend, likely.place, False, likely.reached)

    def _lets_ranks_share(self) -> bool:
        """NCCL takes two ranks on one GPU if it is told to, or if they seem to be on different hosts."""
        told = self._env.item(Known("NCCL_MULTI_RANK_GPU_ENABLE"))
        is_told = told is not None and not (text_of(told) == "0" and told.certain)
        return is_told or "NCCL_HOSTID" in self._env.changes()

    def _lightning(self, call: Call) -> None:
        """It starts a process for each GPU, unless a launcher has."""
        devices = call.given("devices", default="auto")
        is_alone = count_in(devices) == 1 and not call.keywords.keys() & {"strategy", "num_nodes"}
        if text_of(call.keywords.get("accelerator")) == "cpu":
            self._make_group(Known("gloo"), by_a_framework=True, is_among_the_ranks=not is_alone)
            return
        has_the_default = "gloo" not in repr(call.values) and not call.has_unknown_arguments
        backend = Known(None) if text_of(call.given("accelerator", default="auto")) else uncertain(Known(None))
        self._make_group(backend if has_the_default else None, by_a_framework=True, is_among_the_ranks=not is_alone)
        if self._env.has_peers:
            return
        if isinstance(devices, Known) and devices.value in ("auto", -1, "-1"):
            self._start(call.name, one_a_gpu=True)
        elif count_in(devices) != 1 and len(getattr(devices, "items", None) or ()) != 1:
            self._start(call.name, one_a_gpu=count_in(devices) > 1, most=count_in(devices))

    @staticmethod
    def _is_a_launch(call: Call) -> bool:
        if not call.name.startswith(("subprocess.", "os.system", "os.exec")):
            return False
        return bool(_LAUNCHER.search(" ".join(texts_in(call.first("args")))))

    @staticmethod
    def _is_a_parallel_server(call: Call) -> bool:
        return call.name == "vllm.LLM" and count_in(call.given("tensor_parallel_size", default=1)) != 1

    def _start(self, name: str, one_a_gpu: bool, most: int = 0) -> None:
        self.workers = self.workers or Workers(name, self._walk.place(), one_a_gpu, most or None)
