"""Models external code for the walk, and records the devices, paths and groups that the program uses through it."""

import ast
import contextlib
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from launchcheck.model.plan import UNKNOWN, VISIBLE, Plan
from launchcheck.model.program import DEVICE_KINDS, PATH_KINDS, Program, Use, UseKind
from launchcheck.program import hydra_app
from launchcheck.program.arguments import Parser
from launchcheck.program.calls import UNKNOWN_ARGUMENTS, Call, pure_value
from launchcheck.program.certainty import ProgramEnded
from launchcheck.program.command_line import CommandLine
from launchcheck.program.devices import Devices
from launchcheck.program.environment import Environment
from launchcheck.program.harmless import Effect, effect_of, effect_of_method, is_harmless_manager, only_reads_arguments
from launchcheck.program.libraries import see_library
from launchcheck.program.parallel import SPAWN, Parallel
from launchcheck.program.paths import Paths
from launchcheck.program.peers import Peers
from launchcheck.program.stacks import Stacks
from launchcheck.program.values import (
    ByRank,
    Container,
    External,
    ExternalObject,
    Function,
    Known,
    Member,
    Scope,
    count_in,
    text_of,
    texts_in,
)
from launchcheck.program.walk import Walk

_CONSTANTS = {"os.sep": "/", "os.path.sep": "/", "os.pardir": "..", "os.curdir": ".", "typing.TYPE_CHECKING": False}
_EXITS = ("sys.exit", "exit", "quit", "os._exit", "SystemExit")
_IMPORT_MACHINERY = re.compile(r"sys\.(path|modules|meta_path)\b|site\.")
_SETTINGS = re.compile(r"sys\.(stdout|stderr|dont_write_bytecode)|(torch\.backends|matplotlib|PIL|logging)\..*")
_MAY_SET_VARIABLES = re.compile(r"exec|os\.(putenv|unsetenv)|(dotenv|runpy)\..*")
_IMPORTS_BY_NAME = re.compile(r"__import__|importlib\.(import_module|util\.spec_from_file_location)")
# These import the modules that a file names, and one of those may add to the import path.
_MAY_UNPICKLE = re.compile(r"(pickle|torch|numpy)\.(loads?|Unpickler)|yaml\.(full_)?load(_all)?|(joblib|pandas)\.(load|read_pickle)")  # fmt: skip
# These change the process in which a later import runs: they load a library, raise a limit, or start afresh.
_PREPARES_THE_PROCESS = re.compile(r"ctypes\..*|resource\.(setrlimit|prlimit)|os\.exec\w+|sys\.setdlopenflags")
# Pinning a tensor starts CUDA, and so does a backward pass on the CPU. Only the settings are known not to.
_MAY_START_CUDA = re.compile(r"(torch|cupy|jax|numba|pycuda|tensorflow|ctypes)\.")
_ONLY_SETS = re.compile(r"torch\.(manual_seed$|device$|set_|use_|backends\.|multiprocessing\.set_|autograd\.set_)")
_REACHED_THROUGH_ANOTHER = re.compile(r"^.+\.(?=(sys|os)$)")  # as in os.sys
_RETURN_THE_MODULE = ("to", "cuda", "cpu", "train", "eval", "half", "float", "bfloat16")
_READ_A_TABLE = ("items", "keys", "values", "get", "copy", "index", "count")
_NO_VALUE = Known(None)


class Observer:
    def __init__(
        self, walk: Walk, plan: Plan, program: Program, env: Mapping[str, str], cwd: str, has_gpus: bool
    ) -> None:
        self._walk, self._plan, self._has_gpus = walk, plan, has_gpus
        self.asked_for_gpus = False
        self.computes = False  # it calls torch, Horovod or mpi4py, and does not just import them
        self.calls_other_packages = False  # it does more than import them
        self.changes_import_path = False
        self.configures_mpi = False  # through mpi4py.rc, which can keep it from starting
        self.has_changed_its_process = False
        self.catches_first_gpu_use: bool | None = None  # None until there is one
        self.env = Environment(walk, plan, env)
        self.paths = Paths(walk, self._record, cwd, walk.sources.disk)
        self.command_line = CommandLine(walk, self._record, program, self.env.local_rank)
        self.devices = Devices(walk, self._record, self.env.local_rank)
        self.parallel = Parallel(walk, self._record, self.env)
        self.stacks = Stacks(walk)
        self._peers = Peers(walk, plan, self.env)
        # The functions whose whole effect is modelled.
        self._models: dict[str, Callable[[Call], Any]] = {
            "argparse.ArgumentParser": self.command_line.call,
            "transformers.HfArgumentParser": self.command_line.dataclasses_parser,
            "transformers.hf_argparser.HfArgumentParser": self.command_line.dataclasses_parser,
            hydra_app.DECORATOR: self.command_line.hydra_decorator,
            "deepspeed.add_config_arguments": self.command_line.call,
            "os.getenv": self.env.call,
            "os.chdir": lambda call: self.paths.change_folder(call.first("path")),
            "contextlib.chdir": self._change_folder_for_a_while,
            "sys.path.append": self._extend_import_path,
            "sys.path.insert": self._extend_import_path,
            "vars": lambda call: call.first(),  # a namespace stands for its own dict
            "getattr": lambda call: walk.attribute(call.arguments[0], call.arguments[1].value),
            "setattr": self._set_attribute,
            "torch.cuda.is_available": self._cuda_is_available,
            "torch.distributed.get_rank": self._rank,
            "horovod.torch.rank": self._rank,
            "horovod.torch.local_rank": self._horovod_local_rank,
            **dict.fromkeys(_EXITS, self._exit),
        }

    def _record(self, kind: UseKind, value: str, known: Known = _NO_VALUE, certain: bool = True, **more: Any) -> None:
        walk, is_path = self._walk, kind in PATH_KINDS
        after = walk.files_gap if is_path or walk.source_may_change else walk.gap
        certain = certain and known.certain and walk.always_runs and not after
        visible, spelled_out = self.env.visible, self.command_line.is_spelled_out(known.flag)
        self.env.cuda_is_initialized |= kind in DEVICE_KINDS
        if kind in DEVICE_KINDS and self.catches_first_gpu_use is None:
            self.catches_first_gpu_use = walk.catches_errors
        if is_path and walk.speculating:
            return
        guarded = more.pop("guarded", False) or self.asked_for_gpus
        walk.uses.append(
            Use(
                kind,
                value,
                walk.place(),
                certain,
                known.origin,
                known.flag,
                visible,
                guarded,
                spelled_out,
                after=after,
                **more,
            )
        )

    def named(self, name: str) -> Any:
        name = _REACHED_THROUGH_ANOTHER.sub("", name)
        self.changes_import_path |= bool(_IMPORT_MACHINERY.match(name))
        self.configures_mpi |= name.startswith("mpi4py.rc")
        if name == "sys.argv":
            return self.command_line.argv
        if name.startswith("torch.distributed.Backend."):
            return Known(name.rpartition(".")[2].lower())
        return Known(_CONSTANTS[name]) if name in _CONSTANTS else External(name)

    def item(self, owner: External, key: Any) -> Any:
        if owner.name == "os.environ":
            return self.env.item(key)
        if owner.name != "sys.path":
            self._walk.escape(owner, key)
        return None

    def store_item(self, owner: External, key: Any, value: Any) -> None:
        if owner.name != "os.environ":
            self.store(owner.name, value)
            return
        self.env.set(key, value)
        if text_of(key) == VISIBLE and self.env.visible != UNKNOWN:
            self._record(UseKind.VISIBLE, value.value, value)

    def store(self, name: str, value: Any) -> None:
        self.changes_import_path |= bool(_IMPORT_MACHINERY.match(name))
        self._walk.escape(value)
        is_setting = _SETTINGS.fullmatch(name) and (
            name.startswith("sys.") or not isinstance(value, Function | External)
        )
        if name == "sys.argv":
            self._walk.change(self.command_line.argv)
        elif not is_setting:
            self._walk.record_effect(Effect.ANYTHING, f"the change of {name}")

    def has_variable(self, key: Any) -> Any:
        return self.env.has(key)

    def see_comparison(self, operands: Sequence[Any]) -> None:
        self.devices.see_comparison(operands)

    def see_remainder(self, dividend: ast.expr, divisor: Any) -> None:
        self.devices.see_remainder(dividend, divisor)

    def has_prepared(self) -> bool:
        """Whether an import here finds another path, or other variables, libraries or limits, than the probe's does."""
        return self.changes_import_path or self.env.differs_from_the_probes or self.has_changed_its_process

    def enter(self, manager: Any) -> None:
        self.devices.enter(manager)

    def lose_variables(self) -> None:
        self.env.lose()

    def doubt_network_variables(self) -> None:
        self.env.own_code_was_missed = True

    def call(self, call: Call) -> Any:
        value = pure_value(call, self.paths.cwd, self.env.item(Known("HOME")), self._walk.realpath)
        is_an_iterator = call.name == "map" and call.node not in self._walk.iterated  # it may be used up, unlike a list
        if value is not None and not is_an_iterator:
            return value
        model = self._model_of(call)
        return model(call) if model else self._call_without_a_model(call)

    def _call_without_a_model(self, call: Call) -> Any:
        self.computes |= call.name.startswith(("torch.", "horovod.", "mpi4py."))
        self.calls_other_packages |= "." in call.name and call.name.partition(".")[0] not in sys.stdlib_module_names
        self.changes_import_path |= any(re.search(r"^pip3?$|pip3? install", each) for each in _texts(call))
        self.env.cuda_is_initialized |= bool(_MAY_START_CUDA.match(call.name) and not _ONLY_SETS.match(call.name))
        self.has_changed_its_process |= bool(_PREPARES_THE_PROCESS.fullmatch(call.name))
        if _MAY_SET_VARIABLES.fullmatch(call.name):
            self.env.lose()
        if _IMPORTS_BY_NAME.fullmatch(call.name):
            self.doubt_network_variables()
        if _MAY_UNPICKLE.fullmatch(call.name):
            self._walk.doubt_imports(call.name)
        self.devices.see(call)
        self.parallel.see(call)
        self.stacks.see(call)
        see_library(call, self._walk, self._record, self.parallel.has_own_size)
        self._peers.see(call, in_spawned_worker=self.parallel.workers is not None)
        self.command_line.see(call)
        if SPAWN.fullmatch(call.name) and isinstance(call.first("fn"), Function):
            return self._spawn(call)
        if not self.paths.see(call):
            self._walk.record_effect(_effect_of_call(call), call.name or f".{call.method}()")
        self._escape_arguments(call)
        return self._result(call)

    def _model_of(self, call: Call) -> Callable[[Call], Any] | None:
        if isinstance(call.owner, Parser):
            return self.command_line.call
        if call.method == hydra_app.DECORATED:
            return self.command_line.hydra_call
        if call.name.startswith("os.environ."):
            return self.env.call
        return self._models.get(call.name) if self._fits_its_model(call) else None

    def _fits_its_model(self, call: Call) -> bool:
        """Some models cover only one form of the call."""
        match call.name:
            case "sys.path.append" | "sys.path.insert":
                return bool(call.arguments)
            case "vars":
                return isinstance(call.first(), Scope) and not (call.first().of_class or call.first().is_module)
            case "setattr":
                return len(call.arguments) == 3 and _is_a_known_name(call.arguments[1])
            case "getattr":
                return len(call.arguments) == 2 and _is_a_known_name(call.arguments[1])
            case "horovod.torch.rank" | "torch.distributed.get_rank":
                return not (call.values or self.parallel.workers or self.parallel.has_own_ranks)
        return True

    def _set_attribute(self, call: Call) -> None:
        owner, name, value = call.arguments
        self._walk.assign_attribute(owner, name.value, value)

    def _change_folder_for_a_while(self, call: Call) -> None:
        self.paths.change_folder(None)
        self._walk.record_effect(Effect.ANYTHING, call.name)

    def _exit(self, call: Call) -> None:
        status = call.first()
        fails = isinstance(status, Known) and status.certain and status.value not in (0, None, 256)
        self._walk.end(may_succeed=not fails)

    def _cuda_is_available(self, _call: Call) -> Known | None:
        self.asked_for_gpus = self.env.cuda_is_initialized = True
        return Known(self._has_gpus) if self.env.visible is None else None

    def _rank(self, _call: Call) -> Any:
        return None if self._plan.traits.is_plain_python else self.env.rank

    def _horovod_local_rank(self, _call: Call) -> Any:
        is_the_launchers = self._plan.traits.serves_horovod or self._plan.task_of
        return self.env.local_rank if is_the_launchers and not self.parallel.has_own_ranks else None

    def _extend_import_path(self, call: Call) -> None:
        folder, walk = self.paths.absolute(call.arguments[-1]), self._walk
        index = count_in(call.first()) if call.last_word == "insert" else None
        is_exact = folder and call.arguments[-1].certain and (index is None or call.first() == Known(index))
        if not is_exact or not walk.always_runs:
            # Which file an import then loads is not known.
            walk.record_effect(Effect.ANYTHING, call.name)
        if folder:
            walk.path.add(os.path.normpath(folder), index)
        walk.doubt_imports(call.name)

    def _spawn(self, call: Call) -> None:
        given = call.given("args", 1)
        is_followed = given == _NO_VALUE or (isinstance(given, Container) and given.items is not None)
        arguments = [None, *(getattr(given, "items", None) or ())]
        main = call.first("fn").scope.module
        main.volatile |= main.names.keys() - {"__name__"}  # a worker runs the file anew, but for `if __name__ == …`
        waits = call.given("join", 3, default=True) == Known(True)
        with contextlib.suppress(ProgramEnded), contextlib.nullcontext() if waits else self._walk.maybe():
            self._walk.call_function(call.first("fn"), arguments, {} if is_followed else UNKNOWN_ARGUMENTS)
        self._walk.record_effect(
            Effect.ANYTHING, call.name
        )  # what the workers changed, they changed in their own copies

    def _escape_arguments(self, call: Call) -> None:
        may_be_the_programs = not isinstance(call.owner, Known) and self._walk.defines(call.method)
        if only_reads_arguments(call.name, call.method) and not may_be_the_programs:
            self._walk.escape(*(each for each in call.values if isinstance(each, Function)))
        elif call.name in ("setattr", "delattr") or call.name.endswith(".__setattr__"):
            self._walk.patch(call.first())
            self._walk.escape(*call.values)
        else:
            self._walk.escape(*(each for each in call.values if not _is_copied(call, each)))

    def _result(self, call: Call) -> Any:
        if call.name == "torch.nn.Sequential" and not call.values:
            return ExternalObject("torch.nn.Identity")  # like that, it holds no tensor
        if call.name:
            return ExternalObject(call.name)
        owner = call.owner
        if isinstance(owner, Scope) and owner.of_class and owner.of_class.external_bases:  # an inherited method
            if call.method in _RETURN_THE_MODULE:
                owner.volatile.add("training")
                return owner
            base = owner.of_class.external_bases[0]
            if effect_of_method(None, call.method) is Effect.NOTHING:
                if call.values and not base.startswith("torch."):  # a Namespace or a dict makes attributes of them
                    self._walk.escape(owner)
                return ExternalObject(base)
        self._escape_receiver(owner, call.method)
        return owner if isinstance(owner, ExternalObject) else None

    def _escape_receiver(self, owner: Any, method: str) -> None:
        """A method that only reads a container hands out its contents. Any other may change its object."""
        if method in _READ_A_TABLE and isinstance(owner, Container):
            self._walk.escape_contents(owner)
        elif method in _READ_A_TABLE and isinstance(owner, Scope) and owner.of_class is None:
            self._walk.escape(*owner.names.values())
        elif method == "update" and isinstance(owner, Scope) and owner.of_class is None:  # as in vars(args).update
            self._walk.patch(owner)
        elif isinstance(owner, Container | Scope | Member):
            self._walk.change(owner)


def _effect_of_call(call: Call) -> Effect:
    if call.name in ("setattr", "delattr"):
        return Effect.ANYTHING if isinstance(call.first(), External) else Effect.NOTHING
    if call.name == "torch.distributed.init_process_group" and _may_meet_in_a_file(call):
        return Effect.FILES
    if call.name:
        return effect_of(call.name)
    if _enters_a_torch_mode(call):
        return Effect.ANYTHING  # where the mode ends is not followed
    if not call.method or isinstance(call.owner, Container | ByRank) or text_of(call.owner) is not None:
        return Effect.NOTHING
    if call.method == "copy" and call.values:
        return Effect.FILES  # Path.copy, from Python 3.14
    return effect_of_method(call.owner.maker if isinstance(call.owner, ExternalObject) else None, call.method)


def _may_meet_in_a_file(call: Call) -> bool:
    method = call.given("init_method", 1)
    return method != Known(None) and not (text_of(method) or "").startswith(("env:", "tcp:"))


def _enters_a_torch_mode(call: Call) -> bool:
    """Whether it enters, without a `with`, a context manager of torch's that is not known to be harmless."""
    if call.method not in ("__enter__", "enter_context"):
        return False
    manager = call.first("cm") or call.owner
    return (
        isinstance(manager, ExternalObject)
        and manager.maker.startswith("torch.")
        and not is_harmless_manager(manager.maker)
    )


def _is_a_known_name(value: Any) -> bool:
    return bool(text_of(value)) and value.certain


def _is_copied(call: Call, value: Any) -> bool:
    return value == External("os.environ") and (call.name == "dict" or call.name.startswith("subprocess."))


def _texts(call: Call) -> list[str]:
    """The strings among its arguments, and in the lists among them."""
    return [text for argument in call.arguments for text in texts_in(argument)]
