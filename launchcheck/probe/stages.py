"""Runs the stages on one rank, and records each in its journal."""

import contextlib
import functools
import gc
import os
import platform
import re
import resource
import warnings
from typing import Any, Dict, Iterator, Optional

from .journal import ImportFailed, Journal, Skip, import_package, truncate


@contextlib.contextmanager
def _collector_off() -> Iterator[None]:
    """While torch loads, the garbage collector would scan a million new objects many times and free none."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def import_torch() -> Any:
    with _collector_off():
        import_package("torch")
        return import_package("torch.distributed")


class Probe:
    """The method `stage_x` is stage x. Modules that import torch are imported only after the import stage."""

    def __init__(self, config: Dict[str, Any], scratch: str, rank: int, journal: Journal) -> None:
        self._config = config
        self._scratch = scratch
        self._rank = rank
        self._journal = journal
        self._without_torch: Optional[str] = None
        self._device: Any = None
        self._pci: Optional[str] = None
        self._own_times: Dict[str, Any] = {}
        self._group: Any = None
        self._horovod: Any = None
        self._mpi: Any = None
        self._jax: Any = None  # once its processes have joined

    def run(self) -> bool:
        for stage in self._config["stages"]:
            self._journal.install_signal_handlers()
            self._journal.write("begin", stage=stage)
            try:
                getattr(self, "stage_" + stage)()
            except Skip as reason:
                self._journal.write("skip", stage=stage, reason=str(reason))
            except Exception as error:
                self._journal.fail(error)
                return False
            else:
                self._journal.write("pass", stage=stage)
        self._journal.write("finish")
        return True

    def _import_if_there(self, name: str) -> Any:
        try:
            return import_package(name)
        except ImportFailed as error:
            if name.partition(".")[0] in self._config["required"]:
                raise
            raise Skip(f"the job may not need it, and it does not load ({str(error).splitlines()[0]})") from error

    def _need_torch(self) -> None:
        if self._without_torch:
            raise Skip(self._without_torch)

    def _need_group(self) -> Any:
        self._need_torch()
        if self._group is None:
            raise Skip("this torch was built without torch.distributed or its backend")
        return self._group

    def stage_start(self) -> None:
        self._journal.measure("python", platform.python_version())
        for name, value in self._config["program_variables"].items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value
        # A launcher may have set these itself, as horovodrun does from its config file.
        for name in set(self._config["jobs_logs"]).intersection(os.environ):
            os.environ[name] = self._journal.own_file(name)
        # These would write to the job's folder: torch's record of tuned matmuls, and dumps that an nccl.conf asks for.
        os.environ.pop("PYTORCH_TUNABLEOP_ENABLED", None)
        os.environ.update(NCCL_TOPO_DUMP_FILE=os.devnull, NCCL_GRAPH_DUMP_FILE=os.devnull)

    def stage_packages(self) -> None:
        from . import packages

        self._journal.measure("packages", packages.describe(self._config["imports"]))
        self._journal.measure("versions", packages.versions())
        if self._config["script"]:
            self._journal.measure("syntax_error", packages.syntax_error(self._config["script"]))

    def stage_driver(self) -> None:
        from . import driver

        self._journal.measure("driver", driver.describe(self._config["list_devices"]))

    def stage_import(self) -> None:
        try:
            with _collector_off():
                self._import_if_there("torch")
        except Skip as reason:
            self._without_torch = f"no torch: {reason}"
            raise Skip(self._without_torch) from reason
        from . import build

        import_torch()
        self._journal.measure("torch", build.describe_torch())

    def stage_extensions(self) -> None:
        from . import extensions

        extensions.load(self._config["extensions"])
        self._journal.measure("runtimes", extensions.loaded_runtimes())

    def stage_device(self) -> None:
        self._need_torch()
        import torch

        torch.set_num_threads(1)
        if self._config["device"] == "cpu":
            from .cpu import Cpu

            self._device = Cpu()
        elif getattr(torch.version, "hip", None):
            self._without_torch = "this torch is built for AMD GPUs, which launchcheck cannot check"
            raise Skip(self._without_torch)
        else:
            from .cuda import Cuda

            numbers = [rank["rank"] for rank in self._config["ranks"]]
            self._device = Cuda(self._config["ordinals"][numbers.index(self._rank)])
            identity = self._device.identity()
            self._pci = identity.get("pci")
            self._journal.measure("device", identity)

    def stage_kernel(self) -> None:
        self._need_torch()
        from . import kernels

        kernels.verify(self._device.torch_device)

    def stage_memory(self) -> None:
        seen = {"resident_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024}
        on_gpu = self._device is not None and self._config["device"] == "cuda"
        if on_gpu:
            seen.update(self._device.memory())
        self._journal.measure("memory", seen)
        if on_gpu and self._config["gpu_memory_bytes"]:
            self._device.allocate(self._config["gpu_memory_bytes"])

    def stage_events(self) -> None:
        self._need_torch()
        self._device.verify_events()

    def stage_speed(self) -> None:
        self._need_torch()
        from . import speed

        try:
            self._journal.measure("speed", speed.measure(self._device, self._pci, self._config["thorough"]))
        except Exception as error:
            if self._config["needs_matmul"]:
                raise
            raise Skip(f"a matmul could not be timed ({truncate(' '.join(str(error).split()), 200)})") from error
        finally:
            self._device.free_cache()

    def stage_burn(self) -> None:
        self._need_torch()
        from . import speed

        speed.burn(self._device, self._pci, self._config["burn_s"], self._journal)

    def stage_rendezvous(self) -> None:
        self._need_torch()
        from .group import Group

        os.environ.update(self._config["variables"])

        backend = self._config["backend"] or self._device.backend
        if Group.is_available(backend):
            store, size = self._config["store"], self._config["size"]
            self._group = Group(self._device, backend, self._journal, self._scratch, store, self._rank, size)
        self._need_group()

    def stage_allreduce(self) -> None:
        group = self._need_group()
        from . import allreduce

        allreduce.verify(group)

    def stage_async(self) -> None:
        group = self._need_group()
        from . import allreduce

        allreduce.verify_asynchronous(group)

    def stage_bandwidth(self) -> None:
        self._time(self._need_group())

    def _time(self, group: Any) -> None:
        from . import bandwidth

        timings, self._own_times["allreduce"] = bandwidth.sweep_all_reduce(group, self._config)
        self._journal.measure("timings", timings)
        self._journal.measure("own_times", self._own_times)

    def stage_horovod(self) -> None:
        self._need_torch()
        self._horovod = self._import_if_there("horovod.torch")
        from . import extensions, with_horovod

        self._journal.measure("runtimes", extensions.loaded_runtimes())
        with_horovod.verify(self._horovod, self._device, self._journal, self._config["thorough"])
        if self._config["timed_stack"] == "horovod":
            self._time(with_horovod.Group(self._horovod, self._device, self._journal))

    def stage_mpi(self) -> None:
        self._import_if_there("mpi4py").rc(initialize=False, finalize=False)
        self._mpi = self._import_if_there("mpi4py.MPI")
        from . import with_mpi

        with_mpi.verify(self._mpi, self._journal)
        if self._config["timed_stack"] == "mpi":
            self._time(with_mpi.Group(self._mpi, self._journal))

    def stage_jax(self) -> None:
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or it takes three quarters of each GPU
        # These would write to the job's folders, or forbid the probe to read its results.
        for name in [each for each in os.environ if re.match("JAX_(COMPILATION_CACHE|DUMP|TRANSFER_GUARD)", each)]:
            del os.environ[name]
        os.environ["XLA_FLAGS"] = re.sub(
            r"--xla_(dump|gpu_(dump|per_fusion|kernel_cache))\S*", "", os.environ.get("XLA_FLAGS", "")
        ).strip()
        if self._config["device"] == "cpu":
            os.environ["JAX_PLATFORMS"] = "cpu"
        os.environ.update(self._config["variables"])
        jax = self._import_if_there("jax")
        from . import with_jax

        if self._config["jax"] and self._config["store"]:
            with_jax.join(self._config, self._rank)
            self._jax = jax
        self._time(with_jax.verify(self._journal, self._rank))

    def stage_collectives(self) -> None:
        group = self._need_group()
        from . import bandwidth, collective_values, collectives

        warnings.simplefilter("ignore")  # torch is renaming these functions, and the job may make warnings errors
        left_out, timings = {}, {}
        for name in collectives.NAMES:
            self._journal.measure("collective", name)
            reason = collective_values.verify(group, name)
            if reason:
                left_out[name] = reason
                self._journal.measure("collectives_left_out", left_out)
            elif self._config["times_collectives"]:
                prepare = functools.partial(collectives.prepare, group, name)
                swept = bandwidth.sweep(group, prepare, bandwidth.SIZES_BYTES, self._config)
                timings[name], self._own_times[name] = swept
                self._journal.measure("collective_timings", timings)
                self._journal.measure("own_times", self._own_times)
                self._device.free_cache()

    def stage_teardown(self) -> None:
        if self._jax is not None:
            self._jax.distributed.shutdown()
        if self._group is not None:
            self._group.close()
        if self._horovod is not None:
            self._horovod.shutdown()
        if self._mpi is not None and not self._mpi.Is_finalized():
            self._mpi.Finalize()
