"""A stand-in `torch.cuda` and NCCL over CPU tensors and Gloo. Importing it arms it.

A tensor "on a GPU" is a CPU tensor with a tag. The GPUs are those that the stand-in libcuda shows. Every replaced
function checks its arguments against the real torch's signature, and whatever is not replaced fails as on any CPU
build. While a stream is busy, results hold NaN until something waits for them.
"""

import contextlib
import ctypes
import functools
import inspect
import os
import sys
import types

import plant
import streams

_READS_DATA = {"cpu", "item", "tolist", "equal", "nonzero", "backward", "__float__", "__int__", "__bool__"}
_state = types.SimpleNamespace(
    ordinal=0, pid=None, all_streams=[streams.current[0]], group_checked=False, plain_depth=0, matmuls=0
)


def _driver():
    cuda = ctypes.CDLL("libcuda.so.1")
    cuda.standin_text.restype = ctypes.c_char_p
    if _state.pid not in (None, os.getpid()):
        raise RuntimeError("Cannot re-initialize CUDA in forked subprocess")
    _state.pid = os.getpid()
    if cuda.cuInit(0) != 0:
        raise RuntimeError("No CUDA GPUs are available")
    return cuda


def setting(key, default=None):
    value = _driver().standin_text(_state.ordinal, key.encode())
    return default if value is None else value.decode()


def _like(real, replacement):
    signature = inspect.signature(real)

    @functools.wraps(replacement)
    def checked(*args, **kwargs):
        signature.bind(*args, **kwargs)
        return replacement(*args, **kwargs)

    return checked


def _checked_class(real, stand_in, methods):
    def construct(self, *args, **kwargs):
        inspect.signature(real.__new__).bind(real, *args, **kwargs)
        stand_in.__init__(self, *args, **kwargs)
        if stand_in is streams.Stream:
            _state.all_streams.append(self)

    members = {name: _like(getattr(real, name), getattr(stand_in, name)) for name in methods}
    return type(real.__name__, (stand_in,), dict(members, __init__=construct))


def _on_gpu(tensor):
    return getattr(tensor, "_standin_gpu", None) is not None


def _tensors(torch, values):
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, (tuple, list)):
            yield from _tensors(torch, value)


def _tagged(torch, result, gpu=True):
    for tensor in _tensors(torch, [result]):
        tensor._standin_gpu = gpu
    return result


def _plainly(work):
    """Past the stand-in. DisableTorchFunction will not do: on torch 1.13 it leaves modes on."""

    def run():
        _state.plain_depth += 1
        try:
            return work()
        finally:
            _state.plain_depth -= 1

    return run


def _free_bytes():
    return (int(setting("total_mib")) - int(setting("held_mib", 0)) - int(setting("held_unseen_mib", 0))) << 20


def _timed_matmul(left, right, out):
    """At the scenario's speed. `flips_in_matmul` and `hot_from_matmul` count the calls until a fault sets in."""
    _state.matmuls += 1
    is_hot = _state.matmuls >= float(setting("hot_from_matmul", "inf"))
    streams.modelled_s[0] += 2 * len(left) ** 3 / float(setting("tflops", 250)) / 1e12 * (2 if is_hot else 1)
    out.copy_(left.float() @ right.float())
    if _state.matmuls == int(setting("flips_in_matmul", 0)):
        out[3, 5] += 1
    return out


def _run_operator(torch, func, args, kwargs, from_probe):
    name, stream = getattr(func, "__name__", ""), streams.current[-1]
    target = args[1] if name == "to" and len(args) > 1 else kwargs.get("device")
    if isinstance(target, (str, torch.device)) and torch.device(target).type == "cuda":
        if name == "to":
            return _tagged(torch, args[0].clone())
        if name == "empty" and args[0] > _free_bytes():
            raise RuntimeError(f"CUDA out of memory. Tried to allocate {args[0] >> 20} MiB")
        return _tagged(torch, func(*args, **dict(kwargs, device="cpu")))
    if name == "pin_memory":
        return args[0]
    tensors = list(_tensors(torch, [*args, *kwargs.values()]))
    if name in ("__get__", "__set__") or not any(map(_on_gpu, tensors)):
        return func(*args, **kwargs)
    if from_probe and name != "copy_" and any(not _on_gpu(tensor) and tensor.dim() for tensor in tensors):
        raise RuntimeError("Expected all tensors to be on the same device, but found cuda:0 and cpu")
    if name == "matmul" and "no kernel image" in (setting("kernel_error") or ""):  # as on an H100 with CUDA 13
        raise RuntimeError("CUDA error: CUBLAS_STATUS_INTERNAL_ERROR when calling `cublasCreate(handle)`")
    if setting("kernel_error"):
        raise RuntimeError(f"CUDA error: {setting('kernel_error')}")
    if name == "mm" and "out" in kwargs:
        return _timed_matmul(*args, kwargs["out"])
    if name == "copy_" and kwargs.get("non_blocking"):
        streams.modelled_s[0] += (
            args[0].numel() / float(setting("to_gpu_gbps" if _on_gpu(args[0]) else "from_gpu_gbps", 24)) / 1e9
        )
        return args[0]
    masks = name == "__getitem__" and len(tensors) > 1
    if name in _READS_DATA or masks or not from_probe or any(tensor.requires_grad for tensor in tensors):
        stream.synchronize()
    if name == "cpu":
        return _tagged(torch, args[0].clone(), None)
    if stream.pending and name.endswith("_") and not name.endswith("__"):
        stream.submit(_plainly(lambda: func(*args, **kwargs)))
        return args[0]
    result = func(*args, **kwargs)
    if setting("wrong_kernel") == ("mask" if masks else name):
        result = result[:0] if masks else (result[0] + 1, result[1]) if name == "sort" else result + 1
    if stream.pending and isinstance(result, torch.Tensor) and result._base is None and result.is_floating_point():
        result.fill_(float("nan"))
        stream.submit(_plainly(lambda: result.copy_(func(*args, **kwargs))))
    return _tagged(torch, result)


def _replace_cuda(torch):
    def set_device(device):
        count = ctypes.c_int()
        _driver().cuDeviceGetCount(ctypes.byref(count))
        _state.ordinal = getattr(device, "index", device)
        if _state.ordinal >= count.value:
            raise RuntimeError("CUDA error: invalid device ordinal")

    def synchronize(device=None):
        if setting("context_error"):
            raise RuntimeError(f"CUDA error: {setting('context_error')}")
        for stream in _state.all_streams:
            stream.synchronize()

    @contextlib.contextmanager
    def stream(stream):
        streams.current.append(stream)
        try:
            yield
        finally:
            streams.current.pop()

    def get_device_properties(device=None):
        major, minor = divmod(int(setting("capability")), 10)
        return types.SimpleNamespace(
            name=setting("name"),
            major=major,
            minor=minor,
            multi_processor_count=1,
            total_memory=int(setting("total_mib")) << 20,
        )

    replacements = {
        "init": _driver,
        "set_device": set_device,
        "current_device": lambda: _state.ordinal,
        "synchronize": synchronize,
        "stream": stream,
        "current_stream": lambda device=None: streams.current[-1],
        "get_device_properties": get_device_properties,
        "mem_get_info": lambda device=None: (_free_bytes(), int(setting("total_mib")) << 20),
        "is_initialized": lambda: _state.pid is not None,
        "max_memory_reserved": lambda device=None: 2**30,
        "empty_cache": lambda: None,
        "_sleep": lambda cycles: streams.current[-1].make_busy(),
    }
    for name, replacement in replacements.items():
        setattr(torch.cuda, name, _like(getattr(torch.cuda, name), replacement))
    torch.cuda.Event = _checked_class(
        torch.cuda.Event, streams.Event, ("record", "query", "synchronize", "elapsed_time")
    )
    torch.cuda.Stream = _checked_class(torch.cuda.Stream, streams.Stream, ("wait_event", "wait_stream", "synchronize"))
    torch.version.cuda = os.environ.get("STANDIN_TORCH_CUDA", "12.1")
    torch._C._cuda_getArchFlags = lambda: "sm_70 sm_80 sm_90"


def _meet_broken_transports(torch, gather):
    """A GPU's `broken` names a transport that fails for every group it is in until that is turned off."""
    broken = setting("broken")
    votes = [torch.zeros(1) for _ in range(torch.distributed.get_world_size())]
    gather(votes, torch.tensor([float(bool(broken) and os.environ.get(f"NCCL_{broken}_DISABLE") != "1")]))
    if any(vote.item() for vote in votes) and len(votes) > 1:
        raise RuntimeError("NCCL error: unhandled system error")


def _replace_nccl(torch):
    dist = torch.distributed
    real_init, real_reduce, real_gather = dist.init_process_group, dist.all_reduce, dist.all_gather
    nccl_stream = streams.Stream()
    _state.all_streams.append(nccl_stream)

    def init_process_group(backend=None, **options):
        _state.is_nccl = backend == "nccl"
        real_init("gloo", **options)

    def connect():
        _state.group_checked = True
        buses = [torch.zeros(1) for _ in range(dist.get_world_size())]
        real_gather(buses, torch.tensor([float(setting("bus")) + 256 * sum(os.uname().nodename.encode())]))
        if len({bus.item() for bus in buses}) < len(buses):
            raise RuntimeError("NCCL error: invalid usage\nLast error:\nDuplicate GPU detected : rank 0 and rank 1")
        log("comm 0x1 rank 0 nranks 2 cudaDev 0 busId 1a000 - Init COMPLETE")
        _meet_broken_transports(torch, real_gather)
        if setting("nccl_via"):
            log(f"Channel 00/0 : 0[0] -> 1[1] via {setting('nccl_via')}")

    def log(text):
        if os.environ.get("NCCL_DEBUG", "").upper() == "INFO":
            with open(os.environ.get("NCCL_DEBUG_FILE", "/dev/stdout"), "a") as file:
                print("host:1:1 [0] NCCL INFO", text, file=file)

    def collective(work, tensors, async_op):
        """As NCCL does it: on a stream of its own that waits for the current one. The host waits for nothing."""
        if not _state.is_nccl:
            return _plainly(lambda: work(async_op))()
        if not all(map(_on_gpu, tensors)):
            raise ValueError("No backend type associated with device type cpu")
        if not _state.group_checked:
            _plainly(connect)()
        nccl_stream.wait_stream(streams.current[-1])
        nccl_stream.make_busy()
        nccl_stream.submit(_plainly(work))
        done = streams.Event()
        done.record(nccl_stream)
        handle = types.SimpleNamespace(wait=lambda: streams.current[-1].wait_event(done), is_completed=done.query)
        return handle if async_op else handle.wait()

    def all_reduce(tensor, async_op=False, **options):
        return collective(lambda later=False: real_reduce(tensor, async_op=later, **options), [tensor], async_op)

    def all_gather(tensor_list, tensor, async_op=False):
        return collective(
            lambda later=False: real_gather(tensor_list, tensor, async_op=later), [*tensor_list, tensor], async_op
        )

    def between_two_buffers(real):
        def call(received, sent, async_op=False, **options):
            return collective(
                lambda later=False: real(received, sent, async_op=later, **options), [received, sent], async_op
            )

        return _like(real, call)

    def batch_isend_irecv(operations):
        def work(later=False):
            for request in [each.op(each.tensor, each.peer) for each in operations]:
                request.wait()

        handle = collective(work, [each.tensor for each in operations], async_op=True)
        return [handle] if handle else []

    for name in ("all_gather_into_tensor", "reduce_scatter_tensor", "all_to_all_single"):
        setattr(dist, name, between_two_buffers(getattr(dist, name)))
    dist.is_nccl_available = lambda: True
    dist.destroy_process_group = _like(dist.destroy_process_group, lambda: None)  # Gloo's can deadlock
    for replacement in (init_process_group, all_reduce, all_gather, batch_isend_irecv):
        setattr(dist, replacement.__name__, _like(getattr(dist, replacement.__name__), replacement))


@plant.after_import("torch")
def _arm(torch):
    class GpuMode(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, _types, args=(), kwargs=None):
            if _state.plain_depth:
                return func(*args, **(kwargs or {}))
            caller = sys._getframe(1)
            while caller.f_code.co_filename.endswith(("/torch/_tensor.py", "/torch/overrides.py")):
                caller = caller.f_back
            return _run_operator(torch, func, args, kwargs or {}, "launchcheck_probe" in caller.f_code.co_filename)

    _replace_cuda(torch)
    _replace_nccl(torch)
    GpuMode().__enter__()


@plant.after_import("horovod.torch")
def _give_horovod_ready_events(hvd):
    real = hvd.allreduce_async

    def allreduce_async(tensor, **options):
        if streams.current[-1].pending and setting("ready_event") == "aborts":
            print("  what():  CUDA error: device not ready (Ready at horovod/torch/ready_event.cc:92)", file=sys.stderr)
            os.abort()
        if setting("ready_event") == "is-ignored":
            tensor = _plainly(tensor.clone)()
        streams.current[-1].synchronize()
        return _plainly(lambda: real(tensor, **options))()

    hvd.allreduce_async = allreduce_async
    hvd.nccl_built = lambda: os.environ.get("STANDIN_HOROVOD_NCCL") != "0"
