"""What each fault prints. The first row that matches wins, so causes come before their symptoms."""

from typing import NamedTuple


class Signature(NamedTuple):
    code: str
    pattern: str
    source: str  # who prints it


SIGNATURES = (
    Signature("not-enough-slots", r"not enough slots available|All nodes which are allocated for this job are already filled", "Open MPI"),
    Signature("not-enough-slots", r"Requested more processes \(\d+\) than there are available slots", "Horovod"),
    Signature("horovod-build-missing", r"(Gloo|MPI) support has not been built|Neither MPI nor Gloo support", "horovodrun"),
    Signature("horovod-build-missing", r"Extension horovod\.\w+ has not been built|not compiled with CUDA\b.*ready_event|ReadyEvent with GPU device but not compiled", "Horovod"),
    Signature("fabric-manager-down", r"system not yet initialized|Error 802|Failed to bind NVLink SHARP", "CUDA runtime, NCCL"),
    Signature("driver-library-mismatch", r"Driver/library version mismatch|unsupported display driver / cuda driver combination|forward compatibility was attempted|CUDA driver is a stub library", "NVML, CUDA runtime"),
    Signature("driver-too-old", r"driver version is insufficient|driver on your system is too old|PTX was compiled with an unsupported toolchain|API call is not supported in the installed CUDA driver", "CUDA runtime, torch"),
    Signature("arch-unsupported", r"no kernel image is available|invalid device function|PTX JIT compilation was disabled|CUBLAS_STATUS_ARCH_MISMATCH", "CUDA runtime, cuBLAS"),
    Signature("gpu-hardware-fault", r"uncorrectable (ECC|NVLink) error|fallen off the bus|GPU is lost", "CUDA runtime, driver, NVML"),
    Signature("duplicate-gpu", r"Duplicate GPU detected|Multiple Ranks are using the same GPU", "NCCL"),
    Signature("device-ordinal-out-of-range", r"invalid device ordinal|Invalid device id|device >= 0 && device < num_gpus", "CUDA runtime, torch"),
    Signature("no-visible-gpu", r"no CUDA-capable device|No CUDA GPUs are available|Found no NVIDIA driver|Torch not compiled with CUDA|only supported with GPUs, no GPUs found", "CUDA runtime, torch"),
    Signature("gpu-busy", r"busy or unavailable|exclusive-thread device already in use", "CUDA runtime"),
    Signature("gpu-out-of-memory", r"CUDA out of memory|(CUDA error|[Cc]uda failure \d*|cuda runtime error \(2\) ):? ?'?out of memory|CUBLAS_STATUS_ALLOC_FAILED", "torch, NCCL, cuBLAS"),
    Signature("host-out-of-memory", r"DefaultCPUAllocator: (can't allocate|not enough) memory|\bMemoryError\b|std::bad_alloc", "torch, Python, C++"),
    Signature("shm-too-small", r"Error while creating shared memory segment|failed to extend /dev/shm|posix_fallocate failed", "NCCL"),
    Signature("memlock-limit", r"NCCL WARN Call to ibv_(reg_mr|create_qp|create_cq)\w* failed.*(Cannot allocate memory|$)", "NCCL"),
    Signature("network-interface", r"no socket interface found|Unable to find (an )?(address|interface) for", "NCCL, Gloo"),
    Signature("hosts-differ", r"Mismatched NCCL version", "NCCL"),
    Signature("ssh-failed", r"could not connect to some hosts via ssh|Host key verification failed|ssh: (connect to host|Could not resolve)|Permission denied \(publickey", "horovodrun, ssh"),
    Signature("p2p-broken", r"peer access is not supported|failed to open CUDA IPC handle|peer mapping resources exhausted", "CUDA runtime, NCCL"),
    Signature("illegal-memory-access", r"illegal memory access", "CUDA runtime"),
    Signature("device-side-assert", r"device-side assert triggered", "CUDA runtime"),
    Signature("event-sync-failed", r"device not ready|cudaEvent(Synchronize|Query) failed", "CUDA runtime, Horovod"),
    Signature("abi-mismatch", r"launcher not compatible with PMI|application appears to have been direct launched", "MPICH and Open MPI, under another's launcher"),
    Signature("abi-mismatch", r"undefined symbol|HorovodVersionMismatchError|compiled with different CUDA", "the loader, Horovod, torchvision"),
)  # fmt: skip

# What a rank says when it is another rank that has gone.
FOLLOW_ON = (
    r"Connection (closed|reset) by (remote )?peer|Broken pipe|Socket closed|Horovod has been shut down"
    r"|remote process exited|ncclRemoteError|communicator was aborted|Connection refused|connectFullMesh failed"
)
# An exception that names one of these comes from the job's stack, and not from a slip in the probe.
JOBS_STACK = (
    r"CUDA|cuda[A-Z]|cuda runtime|cuDNN|CUDNN|CUBLAS|NCCL|nccl[A-Z]|[Gg]loo|GLOO|MPI|Horovod|Dist(Backend|Network)Error"
)
