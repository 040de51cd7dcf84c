"""What each fault prints. Of the rows that match a line the first wins, so causes come before their symptoms.

Patterns stay within one line, and within what both `re` and RE2 understand.
"""

from enum import Enum
from typing import NamedTuple


class EventKind(Enum):
    """What a line of a log tells."""

    CAUSE = "cause"
    PROGRAM = "program"  # a cause in a job's log; in the probe it could only be a bug of launchcheck's
    SYMPTOM = "symptom"  # the cause only when the log shows no other
    HINT = "hint"  # also printed by jobs that go on to run
    # Lines that match no signature:
    EXCEPTION = "exception"
    ENDING = "ending"  # it shows that the job failed, and not why
    LOCATION = "location"  # it says on which host a rank ran
    COLLECTIVE = "collective"  # it says how far a rank had come, by torch's sequence numbers
    SETTING = "setting"  # it shows the job's launcher, scheduler or back end
    RESTART = "restart"  # torchrun starts the ranks again
    # How the log ends:
    FINISHED = "finished"  # the job says so, or several of its steps follow this line
    COMPLAINT = "complaint"  # it reads like an error, and is among the last


CAUSE, PROGRAM, SYMPTOM, HINT = EventKind.CAUSE, EventKind.PROGRAM, EventKind.SYMPTOM, EventKind.HINT


class Signature(NamedTuple):
    code: str
    kind: EventKind
    pattern: str
    source: str  # who prints it


SIGNATURES = tuple(Signature(*row) for row in (
    # The command
    ("not-enough-slots", CAUSE, r"not enough slots available|All nodes which are allocated for this job are already filled|more processes than the ppr|not enough node entries|bind to that would result in binding more", "Open MPI"),
    ("not-enough-slots", CAUSE, r"Requested more processes \(\d+\) than there are available slots|larger than total available slots|Insufficient slots available|Timed out waiting for available slots", "Horovod"),
    ("not-enough-slots", CAUSE, r"More processors requested than permitted|Requested node configuration is not available|Only allocated \d+ nodes asked for|Invalid generic resource \(gres\) specification|Node count specification invalid", "Slurm"),
    ("not-enough-slots", CAUSE, r"No slot '\d+' specified on host|Num nodes is >1 but no extra nodes available|in Lightning, but the number of (tasks per node|nodes) configured in SLURM|in your SLURM bash script, but this variable is not supported", "deepspeed, Lightning"),
    ("local-rank-argument", CAUSE, r"(unrecognized arguments|arguments are required|[Nn]o such option|Unknown command line flag|not used by the HfArgumentParser|Could not consume arg|Unrecognized options?|unexpected keyword argument|unknown option):? .*local[-_]rank|LexerNoViableAltException: --local[-_]rank", "argparse, click, absl, transformers, fire, hydra"),
    ("local-rank-argument", PROGRAM, r"KeyError: 'LOCAL_RANK'|'Namespace' object has no attribute 'local_rank'", "Python"),
    ("bad-argument", PROGRAM, r"error: (unrecognized arguments: |the following arguments are required: |argument -\S+: )", "argparse"),
    ("bad-argument", PROGRAM, r"Could not (override|append to config|delete from config|delete ')[ .']|Error (parsing|merging) override|Cannot find primary config|In '[^']*': Could not find '|Key '[^']*' is not in struct|Config(Attribute|Key)Error|MissingMandatoryValue|OverrideParseException|LexerNoViableAltException|not used by the HfArgumentParser|Please correct the following DeepSpeed config|Expected a string path to an existing deepspeed config|validation errors? for (DeepSpeed|\w*Config)|(Arguments|Config)\.__init__\(\) got an unexpected keyword|Error: No such option|is greater than the derived max_model_len", "Hydra, OmegaConf, transformers, DeepSpeed, click, vLLM"),
    ("parallel-config", PROGRAM, r"Mesh should not be bigger than|Invalid parallel dims|Check batch related parameters|(world.size|heads|layers|experts|groups|batch.size|[Ss]equence length|hidden.size|vocab.size).{0,120}(not |be (evenly )?)(divisible|a multiple)|not divisible by.{0,60}(parallel|batch|world)|AssertionError: \d+ is not divisible by \d+|too large tensor parallel size", "torch, torchtitan, DeepSpeed, Megatron, vLLM, TRL"),
    ("not-enough-slots", PROGRAM, r"number of required \w+s exceeds the total|is (larger|greater) than the number of available GPUs|Cannot provide a placement group|Total available GPUs [\d.]+ is less than total desired|No available node types can fulfill resource request|Placement group creation timed out", "vLLM, verl, Ray"),
    ("launcher-failed", PROGRAM, r"sbatch: error: (Batch job submission failed|invalid partition|Batch script contains DOS)|srun: error: Unable to (create step|allocate resources)|(srun|sbatch|mpirun): unrecognized option|mpirun has detected an attempt to run as root", "Slurm, Open MPI"),
    ("ray-failed", PROGRAM, r"Version mismatch: The cluster was started with|Could not find any running Ray instance|ConnectionError: (Failed to connect to Ray|ray client connection timeout)|Failed to connect to (the )?GCS (within|at address)|The current node timed out during startup|Authentication failed.*RAY_AUTH", "Ray"),
    ("container-failed", PROGRAM, r"pyxis: (couldn't start container|failed to (import|create container)|container start failed|--container-\w+: )|docker: Error response from daemon|OCI runtime (create|exec) failed|FATAL: +(container creation failed|could not open image|[Ww]hile |Unable to handle)|nvidia-container-cli: \w+ error: [^u]|permission denied while trying to connect to the Docker", "pyxis, Docker, runc, apptainer, the container toolkit"),
    ("script-failed", PROGRAM, r": line \d+: (\S+: (unbound variable|parameter null or not set)|syntax error|unexpected EOF|\$'\\r')|bad interpreter|CommandNotFoundError: Your shell|CondaError: Run 'conda init'|EnvironmentNameNotFound", "bash, conda"),
    ("script-failed", HINT, r": line \d+: (cd: |source: )?\S+: (No such file or directory|Permission denied)", "bash"),
    ("syntax-error", PROGRAM, r"\b(Syntax|Indentation|Tab)Error: ", "Python"),
    ("program-not-found", PROGRAM, r"python[\d.]*: (can't open file|No module named)|unable to (find|launch) the specified (executable|application)|execvp error on file|execve\(\): .*No such file|(python[\d.]*|horovodrun|torchrun|mpirun|deepspeed|accelerate|orted|hydra_pmi_proxy): (command )?not found", "Python, Open MPI, MPICH, Slurm, the shell"),
    ("duplicate-node-rank", CAUSE, r"(rank|Rank) \d+ (has )?(already (been )?(registered|checked in)|checked in twice)|of \d+ ranks has already checked in", "NCCL"),
    # Builds
    ("horovod-build-missing", CAUSE, r"(Gloo|MPI) support has not been built|Neither MPI nor Gloo support|horovod does not find an installed MPI", "horovodrun"),
    ("horovod-build-missing", CAUSE, r"Extension horovod\.\w+ has not been built|ReadyEvent with GPU device but not compiled|Horovod (has not been|was not|is not) (built|compiled) with|(NCCL|MPI|Gloo) is not (built|enabled|available) in this Horovod|No module named 'horovod\.\w+\.mpi_lib|cannot import name 'mpi_lib|horovod/\w+/mpi_lib[\w.-]*: cannot open shared", "Horovod"),
    ("jit-build-failed", PROGRAM, r"Error building extension '|Ninja is required to load|Unable to JIT load the|CUDA_HOME (does not exist|environment variable is not set)|CUDAMismatchException|Installed CUDA version \S+ does not match|Failed to find C compiler|Command '\['(ninja|which', 'c\+\+|\S*gcc)'.*returned non-zero|No such file or directory: '\S*(nvcc|ninja)'|Could not find nvcc|Ninja build failed", "torch, DeepSpeed, Triton, FlashInfer"),
    ("known-bad-versions", PROGRAM, r"(thrust|cub::|radix_sort|merge_sort|parallel_for|inclusive_scan|exclusive_scan|copy_if|remove_if|transform|reduce|unique|after determining tmp storage)[\w :]*(failed|error|requirements).*invalid device ordinal|cudaErrorInvalidDevice: invalid device ordinal", "thrust"),
    ("cpu-instruction-unsupported", CAUSE, r"Illegal instruction( +\(core dumped\)|: 4|\)| \(4\)| \(signal 4\))|(task[s \d,-]*:|line \d+: +\d+|Fatal Python error:|killed by signal:|Signal:) Illegal instruction|Signal 4 \(SIGILL\)|with signal SIGILL|Signals\.SIGILL|(exitcode ?:|return code =|exit code:?|exit status) (-4|132)\b|compiled to use \w+ instructions, but these aren't available|built with baseline optimizations", "the shell, Open MPI, Slurm, torchrun, deepspeed, TensorFlow, NumPy"),
    ("abi-mismatch", CAUSE, r"launcher not compatible with PMI|application appears to have been direct launched|PMI2?_Init (returned|failed)|PMIX ERROR: (UNPACK|PACK-MISMATCH)", "MPICH and Open MPI, under another's launcher"),
    ("abi-mismatch", CAUSE, r"(Error|error|Exception):.*(undefined symbol|version `(GLIBC|GLIBCXX|CXXABI|NCCL|libcudart)[\w.]*' not found|not defined in file lib|Symbol not found)|HorovodVersionMismatchError|compiled with different CUDA|operator torchvision::nms does not exist|Couldn't load custom C\+\+ ops|does not match the version (torch was compiled with|used to compile)|detected CUDA version .* mismatches|cuDNN version (incompatibility|mismatch)|numpy\.(dtype|ndarray) size changed|CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH|invalid pointer.*horovod", "the loader, Horovod, torchvision, deepspeed, apex, torch, NumPy"),
    ("abi-mismatch", PROGRAM, r"^\S+\.so[\d.]*: undefined symbol", "transformers, which gives it a line of its own"),
    ("abi-mismatch", HINT, r"undefined symbol|Framework \w+ installed with version|compiled using NumPy 1\.x cannot be run", "the loader, Horovod, NumPy"),
    ("hosts-differ", CAUSE, r"Mismatched NCCL version", "NCCL"),
    # Driver and devices
    ("fabric-manager-down", CAUSE, r"system not yet initialized|[Ee]rror:? 802\b|cudaErrorSystemNotReady|CUDA_ERROR_SYSTEM_NOT_READY|Failed to bind NVLink SHARP|fabric manager NVIDIA GPU driver interface version", "CUDA runtime, NCCL, Fabric Manager"),
    ("fabric-manager-down", CAUSE, r"transport/nvls\.cc:\d+ (\(\w+\) )?NCCL WARN Cuda failure (1|401|800|999) ", "NCCL"),
    ("driver-library-mismatch", CAUSE, r"Driver/library version mismatch|unsupported display driver / cuda driver combination|[Ff]orward compatibility was attempted|CUDA driver is a stub library|NVML_ERROR_LIB_RM_VERSION_MISMATCH|RM has detected an NVML/RM version mismatch|CUDA_ERROR_(SYSTEM_DRIVER_MISMATCH|COMPAT_NOT_SUPPORTED_ON_DEVICE)|does not match DSO version|NVRM: API mismatch", "NVML, CUDA runtime, TensorFlow, the kernel"),
    ("driver-too-old", CAUSE, r"driver version is insufficient|driver on your system is too old|PTX was compiled with an unsupported toolchain|API call is not supported in the installed CUDA driver|cudaErrorInsufficientDriver|CUDA_ERROR_UNSUPPORTED_PTX_VERSION|unsatisfied condition: cuda>=|Unsupported \.version \d", "CUDA runtime, torch, the container toolkit, ptxas"),
    ("arch-unsupported", CAUSE, r"no kernel image is available|invalid device function|PTX JIT compilation was disabled|CUBLAS_STATUS_ARCH_MISMATCH|CUDNN_STATUS_ARCH_MISMATCH|CUDA_ERROR_NO_BINARY_FOR_GPU|cudaErrorNoKernelImageForDevice|is not compatible with the current PyTorch installation|PyTorch no longer supports this GPU|which is of (cuda|compute) capability|Unsupported gpu architecture|Unknown CUDA arch|FlashAttention only supports (Ampere|Turing)|was built for sm\d+|invalid value for --gpu-architecture|is not defined for option 'gpu-name'|only supported on GPUs with compute capability|is not supported for the current GPU\. Minimum capability", "CUDA runtime, cuBLAS, cuDNN, torch, nvcc, flash-attn, xformers"),
    ("gpu-hardware-fault", CAUSE, r"uncorrectable (ECC|NVLink) error|fallen off the bus|GPU is lost|CUDA_ERROR_(ECC|NVLINK)_UNCORRECTABLE|Unable to determine the device handle for GPU|Invalid access of peer GPU memory over nvlink|GPU requires reset|NVRM: Xid \([^)]*\): (48|62|64|74|79|95|119|120|140),|nvmlDeviceGetHandleByIndex\(\d+\) failed: Unknown Error", "CUDA runtime, driver, NVML, NCCL"),
    ("duplicate-gpu", CAUSE, r"Duplicate GPU detected|Multiple Ranks are using the same GPU", "NCCL"),
    ("device-ordinal-out-of-range", CAUSE, r"invalid device ordinal|Invalid device id|device >= 0 && device < num_gpus|CUDA_ERROR_INVALID_DEVICE\b|Attempting to deserialize object on CUDA device \d+ but|But your machine only has: \[\d|'visible_device_list' listed an invalid|GPU device may be out of range|Device (index )?\d+ is not available|is out of range for the available|Invalid device argument ?\d*: did you call init|Invalid CUDA '--device|Invalid CUDA 'device=", "CUDA runtime, torch, Lightning, TensorFlow, ultralytics"),
    ("no-visible-gpu", CAUSE, r"(Error|error|failure|FAIL|what\(\)).*no CUDA-capable device|No CUDA GPUs are available|Found no NVIDIA driver|Torch not compiled with CUDA|only supported with GPUs, no GPUs found|but torch\.cuda\.is_available\(\) is False|No supported gpu backend found|your machine only has: \[\]|no GPU resources available|CUDAAccelerator.? can not run on your system|Cannot access accelerator device when none is available|has no attribute '_cuda_setDevice'|Failed to infer device type|Unable to initialize backend 'cuda'", "CUDA runtime, torch, Lightning, deepspeed, vLLM, JAX"),
    ("no-visible-gpu", HINT, r"CUDA_ERROR_NO_DEVICE|couldn't communicate with the NVIDIA driver|No CUDA runtime is found|CUDA unknown error - this may be due to|CUDA backend failed to initialize|Falling back to cpu", "TensorFlow, nvidia-smi, torch, JAX"),
    ("gpu-busy", CAUSE, r"busy or unavailable|exclusive-thread device already in use|cudaErrorDevicesUnavailable|CUDA_ERROR_DEVICE_UNAVAILABLE", "CUDA runtime"),
    # Memory
    ("shm-too-small", CAUSE, r"Error while creating shared memory segment|failed to extend /dev/shm|posix_fallocate failed|insufficient shared memory \(shm\)|out of shared memory|killed by signal: Bus error|unable to (write to file|allocate shared memory\(shm\) for file|resize file) </torch_|No space left on device.*/dev/shm|/dev/shm.*No space left on device|not enough space for /dev/shm|shared-memory backing file could not be created", "NCCL, torch, Open MPI"),
    ("memlock-limit", CAUSE, r"Call to ibv_(reg_mr|reg_dmabuf_mr|create_qp|create_cq)\w* failed( with error (Cannot allocate memory|Resource temporarily)|\s*$| :)|Unable to register memory.*(RC: -?12|Cannot allocate)", "NCCL, aws-ofi-nccl"),
    ("memlock-limit", HINT, r"RLIMIT_MEMLOCK is \d+|ibv_(create_cq|create_qp|reg_mr)\([^)]*\) failed: Cannot allocate|set max locked memory|memlock limits? (is|are|being) set too low|failed to initialize while trying to.*locked memory|Memlock limit:", "libibverbs, UCX, Open MPI"),
    ("gpu-out-of-memory", CAUSE, r"CUDA out of memory|(CUDA (runtime )?error|[Cc]uda (failure|error)|cuda runtime error \(2\)|THCudaCheck FAIL)[^a-z]*(file=\S+ line=\d+ error=2 : )?out of memory|CUBLAS_STATUS_ALLOC_FAILED|CUDNN_STATUS_ALLOC_FAILED|cudaErrorMemoryAllocation|torch\.(cuda\.)?OutOfMemoryError|Failed to CUDA c?alloc (async )?\d+ bytes|OOM when allocating tensor|Triton Error \[CUDA\]: out of memory|cupy\.cuda\.memory\.OutOfMemoryError", "torch, NCCL, cuBLAS, cuDNN, TensorFlow, Triton, CuPy"),
    ("gpu-out-of-memory", PROGRAM, r"No available memory for the cache blocks|is less than desired GPU memory utilization|KV cache is needed, which is larger than|is larger than the maximum number of tokens that can be stored in KV cache|Not enough memory\. Please try to increase --mem-fraction|RESOURCE_EXHAUSTED: Out of memory|[Cc]uda failure 2 'out of memory'", "vLLM, SGLang, JAX, NCCL"),
    ("host-out-of-memory", CAUSE, r"Unexpected error from cudaGetDeviceCount\(\).* Error 2: out of memory", "torch"),
    ("gpu-out-of-memory", HINT, r"CUDA_ERROR_OUT_OF_MEMORY", "TensorFlow"),
    ("host-out-of-memory", CAUSE, r"DefaultCPUAllocator: (can't allocate|not enough) memory|\b(_Array)?MemoryError(:|\s*$)|std::bad_alloc|memory allocation of .*bytes failed|\[Errno 12\] Cannot allocate memory|oom[-_]kill event|: Out Of Memory|Exceeded (job|step) memory limit|exceeded memory limit|Out of memory: Kill|OOMKilled|killed by signal: Killed|node running low on memory|job killed: mem|TERM_MEMLIMIT|unable to mmap \d+ bytes.*Cannot allocate memory", "torch, Python, NumPy, C++, Slurm, the kernel, Kubernetes, Ray, PBS, LSF"),
    # The network
    ("ssh-failed", CAUSE, r"ssh not successful for host|could not connect to some hosts via ssh|Host key verification failed|ssh: (connect to host|Could not resolve)|Permission denied \((publickey|gssapi|password|keyboard)|was not reachable via ssh|Command 'ssh .*exit status 255|ssh exited with exit code 255|kex_exchange_identification|ssh_exchange_identification|plm_rsh_agent", "horovodrun, ssh, deepspeed, pdsh, Open MPI"),
    ("port-in-use", CAUSE, r"(Error|Exception|what\(\)):.*([Aa]ddress already in use|EADDRINUSE)|server socket has failed to listen on any local network address|Call to bind failed : Address already|another script is already using this port|Tried to launch distributed communication on port", "torch, Python, NCCL, accelerate"),
    ("port-in-use", HINT, r"Address already in use", "torch"),
    ("network-interface", CAUSE, r"[Nn]o socket interface found|Unable to find (an )?(address|interface) for|No interface found in the same subnet|NET/Socket : no interface found|unable to find (a set of )?common (task-to-task|routable|network)|Unable to find a set of common|No available network interface found|no usable listening interface|ifa != nullptr|is neither AF_INET|Socket creation failed : Address family|Unable to connect to the horovodrun|Horovod was unable to connect to|There are no usable network interfaces|an? (invalid value|invalid specification) was given for \w+_tcp_if|connect (to )?\[127\.0\.[01]\.1\]:\d+: Connection refused|remote=\[127\.0\.[01]\.1\].*Connection refused|[Cc]onnect to (172\.17\.0\.1|192\.168\.122\.1)<", "NCCL, Gloo, horovodrun, Open MPI"),
    ("network-interface", SYMPTOM, r"(socketStartConnect|socketPollConnect|socketConnect\w*|NCCL WARN).*[Cc]onnect.*(No route to host|Network is unreachable|Software caused connection abort|Connection timed out)|Call to connect (failed|returned)|connect\(\) to [\d.]+ failed|failed to TCP connect to a peer|lack of common network interfaces|Gloo connectFullMesh failed.*(No route|unreachable|timed out|no error)", "NCCL, Open MPI, Gloo"),
    ("network-interface", HINT, r"Unable to resolve hostname to a \(local\) address", "torch"),
    ("nccl-topology", CAUSE, r"Could not find (NET with id|net id|NIC for rank|any local path from gpu|intermediate GPU|node of type|rev link|gpu rank)|No path computed to go from|too many Topo links|Attribute \w+ of node \w+ not found|XML (Topology has wrong version|Parse error)|TOPO/NET : (Tried to merge|Could not force merge)|could not find CPU close to GPU|Failed to find reverse path", "NCCL"),
    ("nccl-topology", SYMPTOM, r"NCCL WARN Could not find real path of", "NCCL"),
    ("rdma-failed", CAUSE, r"Call to ibv_(modify_qp|open_device|alloc_pd|query_gid|reg_mr|create_qp|create_cq)\w* failed|NET/IB : (Remote \w+ device is incompatible|\S+ async fatal event)|mlx5dv_create_qp failed|Detected mixed local Net device counts|NET/OFI (Couldn't (open|enable|allocate) (a fabric|endpoint|CQ|AV)|Request \S+ (\(\w+\) )?completed with error|Remote write completed with error|Unable to register memory)|Failed to initialize any NET plugin|Error: network \S+( Libfabric)? not found", "NCCL, aws-ofi-nccl"),
    ("rdma-failed", SYMPTOM, r"Got completion (from peer \S+ )?with (error|status=)", "NCCL"),
    ("rdma-failed", HINT, r"NET/IB : Unable to (open|query) (device|port)|NET/OFI aws-ofi-nccl initialization failed", "NCCL, aws-ofi-nccl"),
    ("p2p-broken", CAUSE, r"peer access is not supported|failed to open CUDA IPC handle|peer mapping resources exhausted|failed to peer with device|cudaErrorPeerAccessUnsupported|doesn't support faster communication broadband via P2P|failed to get CUDA IPC handle|transport/p2p\.cc:\d+ NCCL WARN Cuda failure", "CUDA runtime, NCCL, accelerate"),
    ("host-lost", CAUSE, r"DUE TO NODE FAILURE|Node failure on \S+|has lost communication with a remote daemon|has been marked dead because the detector has missed too many heartbeats|NodeDiedError", "Slurm, Open MPI, Ray"),
    # The program
    ("collective-mismatch", PROGRAM, r"Detected mismatch between collectives|DDP expects same model across all ranks|sizes of the same param in process 0|Mismatched (ALLREDUCE|ALLGATHER|BROADCAST|collective|MPI operations|allreduce tensor)|op\.preamble\.length <= op\.nbytes|Detected a disagreement on list|Forward order differs across ranks", "torch, Horovod, Gloo, DeepSpeed"),
    ("unused-parameters", PROGRAM, r"Expected to have finished reduction in the prior iteration|Expected to mark a variable ready only once|has parameters that were not used in producing (the )?loss|has been marked as ready twice|Your training graph has changed in this iteration", "torch, Lightning"),
    ("device-mismatch", PROGRAM, r"Expected all tensors to be on the same device|to have the same device as tensor for|module must have its parameters and buffers on device|Tensors must be (CUDA|on CUDA) and dense|No backend type associated with device type|indices should be either on cpu or on the same device|can't train a model that has been loaded (with .device_map|in 8-bit)|Input type \(torch\.(cuda\.FloatTensor\) and weight type \(torch\.F|FloatTensor\) and weight type \(torch\.cuda\.F)|can't convert cuda:\d+ device type tensor to numpy|input module must be on the same type of devices|Tensor on device \S+ is not on the expected device|cannot be accessed from Triton|Inconsistent compute device and", "torch, accelerate, Triton"),
    ("cuda-after-fork", PROGRAM, r"Cannot re-initialize CUDA in forked subprocess|can't create new processes if CUDA is already initialized|CUDA has been initialized before the .notebook_launcher", "torch, Lightning, accelerate"),
    ("int32-overflow", PROGRAM, r"canUse32BitIndexMath|must fit into 32-bit index math|more than INT_MAX elements|numel\(\) (<|<=) (std::numeric_limits<int(32_t)?>::max\(\)|INT_MAX)|only supports? (output )?tensors with less than INT_MAX|cannot be converted to type int(32|32_t)? without overflow|integer out of range|Negative count, value is|with the bound \[val\] <= 2147483647", "torch"),
    ("device-side-assert", CAUSE, r"device-side assert triggered|cudaErrorAssert|CUDA_ERROR_ASSERT|thread: \[\d+,\d+,\d+\] Assertion", "CUDA runtime, a kernel"),
    ("illegal-memory-access", CAUSE, r"illegal memory access|cudaErrorIllegalAddress|CUDA_ERROR_ILLEGAL_ADDRESS|CUDA error: misaligned address", "CUDA runtime"),
    ("event-sync-failed", CAUSE, r"device not ready|cudaEvent(Synchronize|Query) (failed|in )|cudaErrorNotReady|Both events must be completed", "CUDA runtime, Horovod, torch"),
    ("index-out-of-range", PROGRAM, r"index out of range in self|index out of range: Tried to access index|Target -?\d+ is out of bounds|index -?\d+ is out of bounds for dimension|cur_target >= 0 && cur_target < n_classes|Class values must be smaller than num_classes|Found indices in 'edge_index' that are larger|Encountered an index error|indices\[[\d,]*\] = -?\d+ is not in", "torch, PyTorch Geometric"),
    ("dtype-mismatch", PROGRAM, r"not implemented for '\w+'|[Ee]xpected (object of )?(scalar type|dtype|type) [\w.:]+ (for \S+ )?but (found|got)|Found dtype \w+ but expected|to have (the same type as tensor|one of the following scalar types|scalar type|the same dtype)|must have the same dtype|Input type \([^)]*\) and (weight|bias) type \([^)]*\) should be the same|tensors used as indices must be long|[Ee]xpected dtype int(32/int)?64 for index|result type \w+ can't be cast to the desired output type|Expected floating point type for target|expected target dtype to be Long|to have the same dtype, but got|Unsupported data type for NCCL|Mismatched data types|flatten tensors with uniform dtype", "torch, Horovod"),
    ("import-failed", PROGRAM, r"\b(ModuleNotFoundError|ImportError): |error while loading shared libraries|OSError: \S+\.so[\d.]*: cannot open shared object file|PackageNotFoundError|OSError: \S+\.so[\d.]*: undefined", "Python, the loader, torch"),
    ("model-not-cached", PROGRAM, r"We couldn't connect to '\S+' to load|LocalEntryNotFoundError|OfflineModeIsEnabled|outgoing traffic has been disabled|Couldn't reach '\S+' on the Hub", "transformers, huggingface_hub, datasets"),
    ("output-not-writable", PROGRAM, r"OSError: \[Errno 30\] Read-only file system|PermissionError: \[Errno 13\] Permission denied: '[^']*(out|ckpt|checkpoint|log|cache|save|result|run|\.lock)|Could not open std(out|err) file", "Python, Slurm"),
    ("data-path-missing", PROGRAM, r"FileNotFoundError: (\[Errno 2\] No such file|Couldn't find|Found no valid file|Unable to find)|num_samples should be a positive integer value, but got num_samples=0|Found 0 (files|images) in subfolders|Dataset not found|is not a local folder and is not a valid model identifier|does not appear to have a file named|Repo id must be in the form|Incorrect path_or_model_id|DatasetNotFoundError|no file named \S+.*found in directory", "Python, torch, torchvision, transformers, datasets"),
    ("disk-full", PROGRAM, r"Error.*(No space left on device|Disk quota exceeded)", "Python, torch"),
    # What is left when the cause printed nothing
    ("rendezvous-timeout", SYMPTOM, r"client socket has (timed out|failed to connect to any network address)|Rendezvous(Timeout|Connection)Error|Timed out (after \d+ seconds waiting for clients|initializing process group)|connect\(\) timed out|(Error|what\(\)): +(Socket Timeout|connect\(\)|Connection timed out|No route to host)|waitForInput: socket .* timed out after|wait timeout after \d+ms|DistStoreError|Timed out waiting for (tasks|mpirun|all hosts|Horovod tasks)|retrieving ncclUniqueId from.*(imeout|timed out)|Wait timeout for key|HTTP (GET|PUT) request failed|connectFullMesh failed|unable to reliably start one or more daemons", "torch, Horovod, Gloo, Open MPI"),
    ("collective-timeout", SYMPTOM, r"[Cc]aught collective operation timeout|milliseconds before timing out|Timed out waiting \d+ms for (send|recv)|NCCL operations have failed or timed out|watchdog got stuck|Heartbeat monitor timed out|failed to pass monitoredBarrier|Operation timed out|ranks? (are|is) stalled for longer than|[Ss]talled (ranks|ops)|waiting for remainder of ranks", "torch, Gloo, Horovod, NCCL"),
    ("preempted", SYMPTOM, r"DUE TO (PREEMPTION|JOB REQUEUE)|PREEMPTED|TERM_(PREEMPT|OWNER|ADMIN)|\*\*\* JOB \d+ ON \S+ CANCELLED AT \S+ (\*\*\*|DUE to SIGNAL)", "Slurm, LSF"),
    ("host-lost", SYMPTOM, r"socketProgress\w*: (Call to recv from \S+ failed|Connection closed by remote peer)", "NCCL"),
    ("time-limit", SYMPTOM, r"DUE TO TIME LIMIT|job killed: walltime|TERM_RUNLIMIT", "Slurm, PBS, LSF"),
    ("shm-too-small", SYMPTOM, r"Bus error|Signal 7 \(SIGBUS\)|with signal SIGBUS|Signals\.SIGBUS|(exitcode ?:|return code =) -7\b", "the shell, torchrun, deepspeed"),
    ("host-out-of-memory", SYMPTOM, r"Signal 9 \(SIGKILL\)|with signal SIGKILL|Signals\.SIGKILL|(exitcode ?:|return code =) -9\b|on signal 9 \(Killed\)|Killed \(signal 9\)|line \d+: +\d+ Killed|exit code:? 137\b", "torchrun, deepspeed, Open MPI, MPICH, the shell"),
))  # fmt: skip

# Some shells say no more than this, on a line of its own.
BARE_ENDINGS = {
    signature.pattern: signature
    for signature in (
        Signature("cpu-instruction-unsupported", CAUSE, "Illegal instruction", "the shell"),
        Signature("host-out-of-memory", SYMPTOM, "Killed", "the shell"),
    )
}

# What a rank or a launcher says when it is another rank that has gone.
FOLLOW_ON = (
    r"Connection (closed|reset) by (remote )?peer|Broken pipe|Socket closed|Horovod has been shut down"
    r"|remote process exited|ncclRemoteError|communicator was aborted|Connection refused|connectFullMesh failed"
    r"|ChildFailedError|SignalException|CalledProcessError|Horovod detected that one or more processes|mpirun failed with exit code"
    r"|ProcessRaisedException|ProcessExitedException|Failed to recv, got 0 bytes|KeyboardInterrupt"
)
# A line that shows that the job failed, whatever the reason.
FAILURE = (
    r"Segmentation fault|core dumped|terminate called|Fatal Python error|failed \(exitcode|exited on signal|BAD TERMINATION"
    r"|exited with non-zero status|non-zero exit code|srun: error|sbatch: error|slurmstepd[\w.-]*: error|exits with return code"
    r"|MPI_ABORT was invoked|Fatal error in P?MPI|FATAL\b"
    r"|NCCL (failure|error)|Test (NCCL|CUDA) failure|nccl\w+ failed: |nccl[A-Z]\w+Error: |Killing subprocess|command not found"
    r"|Segfault encountered|Floating point exception|ChildFailedError|died unexpectedly|Engine core initialization failed"
    r"|Job '\S+' failed|Error executing job with overrides|HYDRA_FULL_ERROR=1 for|death signal|peer process has unexpectedly disconnected|Last error:"
)
RESTART = r"attempts left; will restart worker group"
# Each is looked for until it is first seen.
SETTINGS = {
    "slurm": r"srun: |slurmstepd|slurm_script",
    "torch elastic": r"distributed[./]elastic|bin/torchrun",
    "gloo": r"[Gg]loo",
    "nccl": r"NCCL|nccl",
    "horovod": r"[Hh]orovod",
    "server": r"vllm|sglang",
}
# An exception that names one of these comes from the job's stack, and not from a bug in the probe.
JOBS_STACK = (
    r"CUDA|cuda[A-Z]|cuda runtime|cuDNN|CUDNN|CUBLAS|NCCL|nccl[A-Z]|[Gg]loo|GLOO|MPI|Horovod|Dist(Backend|Network)Error"
)
