"""Answers the walk for all that is not the program's own, and notes what the program does with it."""

import contextlib
import os
import re
from collections.abc import Mapping
from typing import Any

from launchcheck.model.plan import UNKNOWN, VISIBLE, Plan
from launchcheck.model.program import PATH_KINDS, Program, Use, UseKind
from launchcheck.program.arguments import Parser
from launchcheck.program.calls import Call, pure_value
from launchcheck.program.certainty import Ended
from launchcheck.program.command_line import CommandLine
from launchcheck.program.devices import Devices, count_in
from launchcheck.program.environment import Environment
from launchcheck.program.functions import UNKNOWN_ARGUMENTS
from launchcheck.program.harmless import Touches, is_harmless_manager, only_looks, touched_by, touched_by_method
from launchcheck.program.parallel import SPAWN, Parallel
from launchcheck.program.paths import Paths
from launchcheck.program.peers import Peers
from launchcheck.program.values import Box, ByRank, Known, Made, Member, Outside, Own, OwnClass, Scope, text_of
from launchcheck.program.walk import Walk

_CONSTANTS = {"os.sep": "/", "os.path.sep": "/", "os.pardir": "..", "os.curdir": ".", "typing.TYPE_CHECKING": False}
_EXITS = ("sys.exit", "exit", "quit", "os._exit", "SystemExit")
_IMPORT_MACHINERY = re.compile(r"sys\.(path|modules|meta_path)\b|site\.")
_SETTINGS = re.compile(r"sys\.(stdout|stderr|dont_write_bytecode)|(torch\.backends|matplotlib|PIL|logging)\..*")
_MAY_SET_VARIABLES = re.compile(r"exec|os\.(putenv|unsetenv)|(dotenv|runpy)\..*")
_RETURN_THE_MODULE = ("to", "cuda", "cpu", "train", "eval", "half", "float", "bfloat16")
_READ_A_TABLE = ("items", "keys", "values", "get", "copy", "index", "count")
_NO_VALUE = Known(None)


class Observer:
    def __init__(self, walk: Walk, plan: Plan, program: Program, env: Mapping[str, str], cwd: str, has_gpus: bool) -> None:  # fmt: skip
        self._walk, self._plan, self._has_gpus = walk, plan, has_gpus
        self.asked_for_gpus = False
        self.computes = False  # it calls torch, Horovod or mpi4py, and does not just import them
        self.changes_import_path = False
        self.env = Environment(walk, plan, env)
        self.paths = Paths(walk, self._note, cwd)
        self.command_line = CommandLine(walk, self._note, program, self.env.local_rank)
        self.devices = Devices(walk, self._note, self.env.local_rank)
        self.parallel = Parallel(walk, self._note, self.env)
        self._peers = Peers(walk, plan, self.env)

    def _note(self, kind: UseKind, value: str, known: Known = _NO_VALUE, certain: bool = True, **more: Any) -> None:
        walk, is_path = self._walk, kind in PATH_KINDS
        after = walk.files_gap if is_path or walk.is_stale else walk.gap
        certain = certain and known.certain and walk.on_main_way and not after
        visible, spelled_out = self.env.visible, self.command_line.is_spelled_out(known.flag)
        self.env.too_late |= kind.endswith("device")
        if not (is_path and walk.speculating):
            use = Use(kind, value, walk.place(), certain, known.origin, known.flag, visible, self.asked_for_gpus, spelled_out, after=after, **more)  # fmt: skip
            walk.notes.append(use)

    def named(self, name: str) -> Any:
        self.changes_import_path |= bool(_IMPORT_MACHINERY.match(name))
        if name == "sys.argv":
            return self.command_line.argv
        if name.startswith("torch.distributed.Backend."):
            return Known(name.rpartition(".")[2].lower())
        return Known(_CONSTANTS[name]) if name in _CONSTANTS else Outside(name)

    def item(self, owner: Outside, key: Any) -> Any:
        if owner.name == "os.environ":
            return self.env.item(key)
        if owner.name != "sys.path":
            self._walk.forget(owner, key)
        return None

    def store_item(self, owner: Outside, key: Any, value: Any) -> None:
        if owner.name != "os.environ":
            self.store(owner.name, value)
            return
        self.env.set(key, value)
        if text_of(key) == VISIBLE and self.env.visible != UNKNOWN:
            self._note(UseKind.VISIBLE, value.value, value)

    def store(self, name: str, value: Any) -> None:
        self.changes_import_path |= bool(_IMPORT_MACHINERY.match(name))
        self._walk.forget(value)
        is_setting = _SETTINGS.fullmatch(name) and (name.startswith("sys.") or not isinstance(value, Own | Outside))
        if name == "sys.argv":
            self._walk.change(self.command_line.argv)
        elif not is_setting:
            self._walk.touch(Touches.ANYTHING, f"the change of {name}")

    def has_variable(self, key: Any) -> Any:
        return self.env.has(key)

    def lose_variables(self) -> None:
        self.env.lose()

    def call(self, call: Call) -> Any:
        value = pure_value(call, self.paths.cwd, self.env.item(Known("HOME")))
        if value is None:
            value = self._followed(call)
        if value is not NotImplemented:
            return value
        self.computes |= call.name.startswith(("torch.", "horovod.", "mpi4py."))
        self.changes_import_path |= any(re.search(r"^pip3?$|pip3? install", each) for each in _texts(call))
        self.env.too_late |= call.name.startswith("torch.cuda.")
        if _MAY_SET_VARIABLES.fullmatch(call.name):
            self.env.lose()
        self.devices.see(call)
        self.parallel.see(call)
        self._peers.see(call, in_spawned_worker=self.parallel.workers is not None)
        self.command_line.see(call)
        if SPAWN.fullmatch(call.name) and isinstance(call.first("fn"), Own):
            return self._spawn(call)
        if not self.paths.see(call):
            self._walk.touch(self._touched_by(call), call.name or f".{call.method}()")
        return self._result(call)

    def _followed(self, call: Call) -> Any:
        """The calls whose whole effect is modelled. NotImplemented for the others."""
        name = call.name
        if isinstance(call.owner, Parser) or name in ("argparse.ArgumentParser", "deepspeed.add_config_arguments"):
            return self.command_line.call(call)
        if name == "os.getenv" or name.startswith("os.environ."):
            return self.env.call(call)
        if name in _EXITS:
            status = call.first()
            fails = isinstance(status, Known) and status.certain and status.value not in (0, None, 256)
            return self._walk.end(may_succeed=not fails)
        if name == "torch.cuda.is_available":
            self.asked_for_gpus = self.env.too_late = True
            return Known(self._has_gpus) if self.env.visible is None else None
        if name in ("sys.path.append", "sys.path.insert") and call.arguments:
            return self._extend_import_path(call)
        if name == "os.chdir":
            return self.paths.change_folder(call.first("path"))
        if name == "vars" and isinstance(call.first(), Scope) and call.first().of_class is None:
            return call.first()  # its methods and items are not followed, so only a look at it keeps its values
        if name == "getattr" and len(call.arguments) == 2 and text_of(call.arguments[1]) and call.arguments[1].certain:
            return self._walk.attribute(call.arguments[0], call.arguments[1].value)
        if name == "horovod.torch.local_rank":
            is_hvds = self._plan.traits.serves_horovod or self._plan.task_of
            return self.env.local_rank if is_hvds else None
        if name in ("horovod.torch.rank", "torch.distributed.get_rank") and not (call.values or self.parallel.workers):
            return self.env.rank if not self._plan.traits.is_plain_python else None
        return NotImplemented

    def _extend_import_path(self, call: Call) -> None:
        folder, walk = self.paths.absolute(call.arguments[-1]), self._walk
        index = count_in(call.first()) if call.last_word == "insert" else None
        is_exact = folder and call.arguments[-1].certain and (index is None or call.first() == Known(index))
        if not is_exact or not walk.on_main_way:
            # Which file an import then loads is not known.
            walk.touch(Touches.ANYTHING, call.name)
        if folder:
            walk.path.add(os.path.normpath(folder), index)
        walk.import_gap = walk.import_gap or f"{call.name} ({walk.place()})"

    def _spawn(self, call: Call) -> None:
        given = call.given("args", 1)
        is_followed = given == _NO_VALUE or (isinstance(given, Box) and given.items is not None)
        arguments = [None, *(getattr(given, "items", None) or ())]
        waits = call.given("join", 3, default=True) == Known(True)
        with contextlib.suppress(Ended), contextlib.nullcontext() if waits else self._walk.maybe():
            self._walk.call_own(call.first("fn"), arguments, {} if is_followed else UNKNOWN_ARGUMENTS)
        self._walk.touch(Touches.ANYTHING, call.name)  # what the workers changed, they changed in their own copies

    @staticmethod
    def _touched_by(call: Call) -> Touches:
        if call.name in ("setattr", "delattr"):
            return Touches.ANYTHING if isinstance(call.first(), Outside) else Touches.NOTHING
        if call.name:
            return touched_by(call.name)
        if call.method in ("__enter__", "enter_context"):
            manager = call.first("cm") or call.owner
            if (
                isinstance(manager, Made)
                and manager.maker.startswith("torch.")
                and not is_harmless_manager(manager.maker)
            ):
                return Touches.ANYTHING  # where it ends is not followed
        if not call.method or isinstance(call.owner, Box | ByRank) or text_of(call.owner) is not None:
            return Touches.NOTHING
        return touched_by_method(call.owner.maker if isinstance(call.owner, Made) else None, call.method)

    def _result(self, call: Call) -> Any:
        """Also accounts for what the call was handed."""
        walk, owner = self._walk, call.owner
        if only_looks(call.name, call.method):
            walk.forget(*(each for each in call.values if isinstance(each, Own)))
        elif call.name in ("setattr", "delattr") and isinstance(call.first(), OwnClass):
            walk.touch(Touches.ANYTHING, call.name)
        else:
            walk.forget(*(each for each in call.values if not _is_copied(call, each)))
        if isinstance(owner, Scope) and owner.of_class and owner.of_class.outside_bases:
            if call.method in _RETURN_THE_MODULE:
                owner.volatile.add("training")
                return owner
            if call.method == "__init__" or touched_by_method(None, call.method) is Touches.NOTHING:
                return Made(owner.of_class.outside_bases[0])
        if call.method in _READ_A_TABLE and isinstance(owner, Box):
            walk.forget(*owner.keys, *owner.items or ())
        elif call.method in _READ_A_TABLE and isinstance(owner, Scope) and owner.of_class is None:
            walk.forget(*owner.names.values())
        elif isinstance(owner, Box | Scope | Member):
            walk.change(owner)
        if call.name == "torch.nn.Sequential" and not call.values:
            return Made("torch.nn.Identity")
        return Made(call.name) if call.name else owner if isinstance(owner, Made) else None


def _is_copied(call: Call, value: Any) -> bool:
    return value == Outside("os.environ") and (call.name == "dict" or call.name.startswith("subprocess."))


def _texts(call: Call) -> list[str]:
    given = [item for each in call.arguments for item in (each.items or () if isinstance(each, Box) else [each])]
    return list(filter(None, map(text_of, given)))
