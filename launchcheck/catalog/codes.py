"""The finding codes. One explanation feeds `launchcheck codes` and the manual; one fix serves where no rule has a better."""

from enum import IntEnum
from typing import NamedTuple


class Priority(IntEnum):
    """Among a launch's findings of one severity, the lowest comes first, and is shown as the root cause."""

    COMMAND = 0  # the launcher itself would stop there
    CAUSE = 1
    SYMPTOM = 2  # another finding may be what lies behind it
    SPEED = 3  # the job runs


class Code(NamedTuple):
    subject: str
    summary: str
    explanation: str
    fix: str
    priority: Priority = Priority.CAUSE


CODES: dict[str, Code] = {
    "not-enough-slots": Code(
        "command",
        "More ranks are asked for than the hosts have slots.",
        "The launcher refuses to start. Open MPI gives a host one slot a core unless it is told otherwise.",
        "lower the number of ranks, or give the hosts more slots (-H HOST:SLOTS, or mpirun --oversubscribe)",
    ),
    "duplicate-node-rank": Code(
        "command",
        "Several hosts are given the same node rank.",
        "With static rendezvous each host needs its own. A batch script expands $SLURM_NODEID once, before srun runs.",
        "use --rdzv-backend c10d, or let each task expand the variable: srun bash -c '… --node-rank $SLURM_NODEID'",
        Priority.COMMAND,
    ),
    "local-rank-argument": Code(
        "command",
        "The launcher passes a local-rank argument that the program refuses.",
        "torch.distributed.launch passes --local-rank (--local_rank before torch 2.0); deepspeed passes --local_rank.",
        'accept both: parser.add_argument("--local-rank", "--local_rank", type=int), or use torchrun and LOCAL_RANK',
    ),
    "program-not-found": Code(
        "command",
        "The launcher, the interpreter or the program is not there.",
        "Commands are looked up on PATH, and files from the working directory.",
        "correct the path, or activate the job's environment",
    ),
    "container-failed": Code(
        "command",
        "The job's container does not start.",
        "Its image or a folder to be mounted is missing, or the runtime refuses the user or an option.",
        "correct the container's options",
        Priority.COMMAND,
    ),
    "container-unpacked-twice": Code(
        "command",
        "pyxis unpacked the image for the check, and will do so again for the job.",
        "It unpacks for every step, unless --container-name names a container that is there already.",
        "unpack the image once, under a name, in an earlier step",
        Priority.SPEED,
    ),
    "parallel-config": Code(
        "command",
        "The parallel sizes do not fit the GPUs, the hosts or the model.",
        "Their product must divide the number of ranks, the tensor size the attention heads, and the ranks the batch.",
        "choose sizes that divide evenly",
    ),
    "ray-failed": Code(
        "command",
        "The job cannot use the Ray cluster that it names.",
        "Nothing answers at the address, the cluster refuses the token, or it runs another version of Ray or Python.",
        "correct the address or the token, or install the cluster's versions",
        Priority.COMMAND,
    ),
    "data-path-missing": Code(
        "command",
        "A file or folder that the program reads is missing or empty.",
        "Relative paths start at the working directory, and each host needs to see the data.",
        "correct the path, or put the data there",
    ),
    "import-failed": Code(
        "command",
        "A package that the job imports does not load.",
        "It is missing from the job's own interpreter, or a library that it needs is.",
        "install or repair the package in the job's environment",
    ),
    "bad-argument": Code(
        "command",
        "The program's own parser refuses its arguments.",
        "argparse, transformers or Hydra is given the command's arguments. A config file that cannot be parsed counts too.",
        "correct the arguments",
    ),
    "script-failed": Code(
        "command",
        "The job's script fails before its launch.",
        "Slurm cannot open its log, a file that it sources is missing, or it uses a variable that is not set.",
        "correct that line",
        Priority.COMMAND,
    ),
    "misplaced-option": Code(
        "command",
        "An option stands where the launcher or Slurm does not read it.",
        "A launcher's options end at the program's name, and #SBATCH lines at the script's first command.",
        "move the option forward",
    ),
    "launcher-failed": Code(
        "command",
        "The launcher stops before it starts a rank.",
        "Its options or host file are malformed, or it refuses this user or this environment.",
        "correct what the launcher complains of",
    ),
    "output-not-writable": Code(
        "storage",
        "The job cannot write its output.",
        "The folder is another user's, or its file system is read-only on some host.",
        "write to a folder of your own",
    ),
    "disk-full": Code(
        "storage",
        "A file system, or the user's quota on it, is full.",
        "Checkpoints, caches in the home folder, /tmp and /dev/shm are the usual places.",
        "free some space there, or write elsewhere",
    ),
    "storage-not-shared": Code(
        "storage",
        "What one host writes, the others do not see.",
        "Rank 0 often builds a cache or saves a checkpoint that the other ranks then wait for, or read.",
        "use a folder on a file system that the hosts share",
    ),
    "storage-hangs": Code(
        "storage",
        "A file system does not answer.",
        "Its server is down or overloaded. A process that touches it waits, and no signal but SIGKILL ends that.",
        "try `ls` there, and tell the administrator if that hangs too",
    ),
    "model-not-cached": Code(
        "storage",
        "An offline job names a model or a data set that is not in Hugging Face's cache.",
        "With HF_HUB_OFFLINE=1 nothing is downloaded. HF_HOME says where the cache is.",
        "download it on a host that is online",
    ),
    "device-ordinal-out-of-range": Code(
        "devices",
        "A rank or the program asks for a GPU that it cannot see.",
        "CUDA numbers the visible GPUs from 0, and a rank takes cuda:LOCAL_RANK. CUDA says: invalid device ordinal.",
        "start one rank for each visible GPU, and number the devices from 0",
    ),
    "gpus-unused": Code(
        "devices",
        "The job leaves most of its GPUs idle.",
        "Under Slurm or Open MPI, JAX gives each process only the GPU of its local rank.",
        "start one task for each GPU",
        Priority.SPEED,
    ),
    "duplicate-gpu": Code(
        "devices",
        "Several ranks use the same GPU.",
        "NCCL refuses two ranks of one group on one GPU.",
        "call torch.cuda.set_device(local_rank) before the first collective, with one rank for each GPU",
    ),
    "no-visible-gpu": Code(
        "devices",
        "The job expects GPUs and can use none.",
        "The driver is missing, CUDA_VISIBLE_DEVICES hides every GPU, or torch was built without CUDA.",
        "check nvidia-smi and CUDA_VISIBLE_DEVICES; for a job that runs on the CPU, use launchcheck --device cpu",
    ),
    "device-order": Code(
        "devices",
        "CUDA_VISIBLE_DEVICES may name other GPUs than nvidia-smi's numbers suggest.",
        "On a host with different cards, CUDA numbers them fastest first and nvidia-smi by PCI address. deepspeed replaces the variable when it is given --num_gpus.",
        "export CUDA_DEVICE_ORDER=PCI_BUS_ID",
    ),
    "gpu-busy": Code(
        "devices",
        "Other work holds a GPU, or its compute mode shuts the job out.",
        "In exclusive mode a GPU takes one process, and in prohibited mode none.",
        "pick a free GPU with CUDA_VISIBLE_DEVICES, or wait for the other work to end",
    ),
    "gpu-hardware-fault": Code(
        "devices",
        "A GPU reports a hardware fault.",
        "Uncorrected memory errors, a failed row remap, a GPU off the bus, a hardware slowdown or a degraded link.",
        "use another GPU, and ask the administrator to reset or replace this one",
    ),
    "fabric-manager-down": Code(
        "devices",
        "The NVSwitch fabric is not up.",
        "On NVSwitch hosts CUDA does not start without Fabric Manager. CUDA says: error 802, system not yet initialized.",
        "as root: systemctl restart nvidia-fabricmanager (its version must be the driver's)",
    ),
    "event-sync-failed": Code(
        "devices",
        "Waiting for a CUDA event or an asynchronous collective does not work.",
        "Data was read before it was written, or a pending event raised 'device not ready'.",
        "reinstall torch, and rebuild Horovod if it is used, against one CUDA version",
    ),
    "kernel-wrong": Code(
        "devices",
        "A kernel gives other values than the CPU.",
        "Matmul, a boolean mask, sort and scan are run on whole numbers, where any difference is a fault.",
        "if every GPU does it, change the torch build or the extension; if one does, have that GPU examined",
    ),
    "slow-gpu": Code(
        "devices",
        "A GPU is slower than the other cards of its model.",
        "Its matmul, or its copies to or from the host, fell short twice. Every rank waits for the slowest in each step.",
        "have its cooling, power limit and PCIe link examined, or run without that host",
        Priority.SPEED,
    ),
    "arch-unsupported": Code(
        "software",
        "torch or an extension has no code for this GPU.",
        "Machine code runs within one major architecture, and PTX on newer GPUs. CUDA says: no kernel image is available.",
        "install a build for this GPU, or rebuild with its capability in TORCH_CUDA_ARCH_LIST",
    ),
    "driver-too-old": Code(
        "software",
        "The driver is too old for the job's CUDA.",
        "From CUDA 11 a driver runs every minor version of its major, but not PTX that is newer than itself.",
        "install a torch built for the driver's CUDA version, or update the driver",
    ),
    "driver-library-mismatch": Code(
        "software",
        "The NVIDIA libraries do not match the kernel module.",
        "Usually the driver was updated without a reboot, or a stub or compatibility library is on LD_LIBRARY_PATH.",
        "reboot the host, or take the stray libcuda off LD_LIBRARY_PATH",
    ),
    "cpu-instruction-unsupported": Code(
        "software",
        "A library uses instructions that this CPU lacks.",
        "It was built for a newer CPU, often with -march=native. The process dies with SIGILL: Illegal instruction.",
        "rebuild the library on this host, or without -march=native",
    ),
    "abi-mismatch": Code(
        "software",
        "A compiled package was built against another torch, CUDA, NCCL or MPI than the one that is loaded.",
        "It is a warning while everything works, and an error when a symbol is missing or the ranks do not find each other.",
        "rebuild the package in this environment: pip install --force-reinstall --no-cache-dir --no-deps --no-binary NAME NAME",
    ),
    "jit-build-failed": Code(
        "software",
        "An extension that is compiled as the job starts cannot be built.",
        "That takes a C++ compiler and ninja, and for CUDA code an nvcc of torch's major CUDA version.",
        "load a CUDA toolkit that matches torch, and a compiler",
    ),
    "horovod-build-missing": Code(
        "software",
        "Horovod was built without something that the command needs.",
        "`horovodrun --check-build` lists its frameworks, controllers and GPU operations.",
        "rebuild it with what is missing (HOROVOD_WITH_PYTORCH=1, HOROVOD_WITH_GLOO=1, HOROVOD_WITH_MPI=1, "
        "HOROVOD_GPU_OPERATIONS=NCCL): pip install --force-reinstall --no-cache-dir --no-deps --no-build-isolation horovod",
    ),
    "known-bad-versions": Code(
        "software",
        "This combination of versions is known to fail.",
        "With torch 1.8 on CUDA 11, thrust says 'invalid device ordinal' of a device that exists: no index is wrong. "
        "The combinations are listed, with their sources, in launchcheck/catalog/known_bad.py.",
        "move to the nearest good combination, such as torch 1.9.0 with CUDA 11.1",
    ),
    "hosts-differ": Code(
        "software",
        "One host differs from the others.",
        "A difference in driver, packages or hardware is an error only where it breaks the job.",
        "give every host the same environment",
    ),
    "variable-not-forwarded": Code(
        "software",
        "A variable that is set here does not reach the ranks on other hosts, or in the container.",
        "Over ssh, Open MPI forwards only what -x names, deepspeed only a few prefixes, and horovodrun 0.28 all but CUDA_VISIBLE_DEVICES. docker and apptainer --cleanenv let in only what is named.",
        "have the launcher or the container forward it",
    ),
    "gpu-out-of-memory": Code(
        "memory",
        "A GPU has less memory than a rank needs.",
        "The model, the batch or other work on the GPU takes too much. --gpu-memory tests for this before the job.",
        "lower the batch size, use a larger GPU, or end the processes that hold this one",
    ),
    "host-out-of-memory": Code(
        "memory",
        "The host, or the job's cgroup, has less memory than its ranks need.",
        "Every rank and data-loader worker holds its own copy. --host-memory tests for this before the job.",
        "ask the scheduler for more memory, or start fewer ranks or data-loader workers",
    ),
    "shm-too-small": Code(
        "memory",
        "/dev/shm is too small.",
        "NCCL and torch's data loaders keep buffers there. A Docker container gets 64 MB.",
        "enlarge /dev/shm to 1 GB or more (docker run --shm-size=1g, or a memory-backed emptyDir in Kubernetes)",
    ),
    "memlock-limit": Code(
        "memory",
        "The limit on locked memory is too low for RDMA.",
        "InfiniBand pins its buffers. Slurm copies the submit host's limit into the job.",
        "ulimit -l unlimited (docker run --ulimit memlock=-1; srun --propagate=NONE)",
    ),
    "ssh-failed": Code(
        "network",
        "ssh to a host fails, or would ask a question.",
        "Launchers need a login without a password or a host-key prompt.",
        "make `ssh -o BatchMode=yes HOST true` work",
    ),
    "host-lost": Code(
        "network",
        "A host went away.",
        "It was there at first, and then could not be reached any more.",
        "run without that host, and tell the administrator",
    ),
    "port-in-use": Code(
        "network",
        "The port that the job listens on is taken.",
        "Another job, or what is left of an earlier one, holds it.",
        "pick another port, or on one host use torchrun --standalone",
        Priority.COMMAND,
    ),
    "rendezvous-timeout": Code(
        "network",
        "The group never formed.",
        "A rank was stuck while the others waited for it, or a host, a link or the master could not be reached.",
        "look at where the missing rank stands; check the master's address and the number of ranks",
    ),
    "network-interface": Code(
        "network",
        "The chosen network interface does not exist or reaches no peer.",
        "NCCL_SOCKET_IFNAME is a list of prefixes; GLOO_SOCKET_IFNAME takes whole names.",
        "set NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME to an interface that `ip addr` shows on every host",
    ),
    "p2p-broken": Code(
        "network",
        "Direct transfers between GPUs fail.",
        "ACS or an IOMMU can break them while the driver still reports peer access.",
        "NCCL_P2P_DISABLE=1 works around it; ask the administrator about ACS and the IOMMU",
    ),
    "rdma-failed": Code(
        "network",
        "InfiniBand or RoCE fails between hosts.",
        "The same ranks work over sockets, with another GID index, or without one of the adapters.",
        "NCCL_IB_DISABLE=1 works around it; have the fabric examined with ibstat and ib_write_bw",
    ),
    "nccl-topology": Code(
        "network",
        "NCCL cannot find its way between the GPUs and the network adapters.",
        "The topology that it reads is wrong, as in some virtual machines, or that release of NCCL mishandles it.",
        "try a newer NCCL, and check NCCL_TOPO_FILE; naming the adapters in NCCL_IB_HCA may work around it",
    ),
    "collective-timeout": Code(
        "network",
        "A collective did not finish.",
        "The group had formed. A rank stopped taking part, or data does not flow between the ranks.",
        "look at where the late rank stands; if none is late, try NCCL_P2P_DISABLE=1, then NCCL_IB_DISABLE=1",
    ),
    "allreduce-wrong": Code(
        "network",
        "An all-reduce, or another collective, gives wrong values.",
        "Training on this would go wrong with no error. Each rank adds values of its own, so the sum shows whose are off.",
        "do not train here; try NCCL_P2P_DISABLE=1 to tell the link from the GPU, and tell the administrator",
    ),
    "low-bandwidth": Code(
        "network",
        "The all-reduce is slower than it should be.",
        "busbw is compared with --min-busbw, which makes it an error, or with what the link should give.",
        "run with NCCL_DEBUG=INFO to see the transport, and look for other work on these links",
        Priority.SPEED,
    ),
    "slow-host": Code(
        "network",
        "One host slows the others down.",
        "Every pair that includes it is slow, and the other pairs are not.",
        "run without that host, and have its link examined",
        Priority.SPEED,
    ),
    "rank-crashed": Code(
        "program",
        "A rank raised an error, exited or was killed.",
        "The ranks that only waited for it are not listed. An exception that does not come from an import, a value "
        "check, CUDA, NCCL, Gloo, MPI or Horovod may be launchcheck's own, and makes the verdict inconclusive.",
        "start from the last frame of the stack",
        Priority.SYMPTOM,
    ),
    "syntax-error": Code(
        "program",
        "The job's Python cannot parse the script.",
        "The script has a mistake, or is written for a newer Python.",
        "correct that line",
    ),
    "time-limit": Code(
        "program",
        "The scheduler ended the job at its time limit.",
        "If the output had stopped long before, the job hung.",
        "ask for more time, or resume from a checkpoint",
    ),
    "illegal-memory-access": Code(
        "program",
        "A kernel touched memory that is not its own.",
        "CUDA reports this late, so the line in the traceback is seldom the cause. The usual suspects are an index "
        "outside its tensor, and a tensor of more than 2³¹ elements.",
        "put launchcheck --rehearse in front of the command, to find the operator and the line",
    ),
    "device-side-assert": Code(
        "program",
        "An assertion failed inside a kernel.",
        "Usually an index outside its tensor, or a label outside the classes.",
        "put launchcheck --rehearse in front of the command, to find the operator and the line",
    ),
    "index-out-of-range": Code(
        "program",
        "An index lies outside its tensor, or a label outside the classes.",
        "On a GPU this shows later, as a device-side assert or an illegal memory access.",
        "compare the largest index with the tensor's size",
    ),
    "int32-overflow": Code(
        "program",
        "A tensor has more than 2³¹ elements.",
        "Some kernels and extensions index with 32 bits.",
        "process the tensor in pieces",
    ),
    "dtype-mismatch": Code(
        "program",
        "An operator is given a type that it does not take.",
        "Often float labels where class indices are needed.",
        "convert the tensor, for labels with .long()",
    ),
    "device-mismatch": Code(
        "program",
        "An operator or a collective is given tensors on different devices.",
        "A tensor was left on the CPU or on cuda:0, or a model that device_map has spread is trained with data parallelism.",
        "move every tensor to the rank's own device; under a launcher, leave out device_map='auto'",
    ),
    "unused-parameters": Code(
        "program",
        "DistributedDataParallel did not get exactly one gradient for each parameter.",
        "A parameter took no part in the loss, or reentrant activation checkpointing used one twice.",
        "freeze the unused parameters or pass find_unused_parameters=True; with checkpointing, pass use_reentrant=False",
    ),
    "cuda-after-fork": Code(
        "program",
        "A forked process uses CUDA, which its parent had started.",
        "CUDA does not survive a fork. A data loader's workers and vLLM's are forked by default.",
        "start them with 'spawn' (for vLLM: VLLM_WORKER_MULTIPROC_METHOD=spawn), or keep CUDA out of them",
    ),
    "rank-stuck": Code(
        "running job",
        "A rank has not come to the collective in which the others wait.",
        "It is stopped or stuck, often in its data loader, on a file system or on the network.",
        "start from the line where that rank stands",
    ),
    "collective-mismatch": Code(
        "running job",
        "The ranks are not in the same collective.",
        "One has skipped a collective, taken another branch, had fewer batches, or passed a tensor of another shape.",
        "have every rank make the same calls in the same order; TORCH_DISTRIBUTED_DEBUG=DETAIL names the first that differs",
    ),
    "slow-rank": Code(
        "running job",
        "The other ranks keep waiting for one.",
        "It has more to do in each step, or a slower disk, CPU or GPU.",
        "even out the work on that line; if every rank does the same there, try another host",
        Priority.SPEED,
    ),
    "preempted": Code(
        "running job",
        "The job was ended from outside.",
        "The scheduler gave its hosts to another job or requeued it, or somebody cancelled it.",
        "resume from a checkpoint; sacct shows who ended a Slurm job",
    ),
    "check-incomplete": Code(
        "launchcheck",
        "The check could not finish.",
        "The command was not understood, time ran out while things were only slow, or launchcheck itself failed. "
        "The verdict is inconclusive, and the job starts unless --strict is set.",
        "raise --timeout",
    ),
    "engine-fallback": Code(
        "launchcheck",
        "Ray was not used.",
        "It is missing or did not start, so the same agent ran without it. The checks are the same.",
        "use --engine direct to go straight there",
    ),
}
