"""The variables that name what is the job's alone: its logs and its hooks."""

# A library writes to the file that each names. The probe must not, and the job may read what is not there yet.
JOBS_LOGS = (
    "NCCL_TOPO_DUMP_FILE", "NCCL_GRAPH_DUMP_FILE", "TORCH_NCCL_DEBUG_INFO_TEMP_FILE",
    "TORCH_FR_DUMP_TEMP_FILE", "TORCH_NCCL_DEBUG_INFO_PIPE_FILE", "TORCH_LOGS_OUT", "TORCH_TRACE",
    "TORCHELASTIC_ERROR_FILE", "HOROVOD_TIMELINE", "HOROVOD_AUTOTUNE_LOG", "UCX_LOG_FILE",
    "CUDA_LOG_FILE", "CUBLAS_LOGDEST_DBG", "CUBLASLT_LOG_FILE", "CUDNN_LOGDEST_DBG", "CUDNN_FRONTEND_LOG_FILE",
    "CUDA_COREDUMP_FILE", "NCCL_PROFILE_DUMP_FILE", "NVSHMEM_DEBUG_FILE", "MKL_VERBOSE_OUTPUT_FILE",
    "OMPI_MCA_pml_monitoring_filename", "I_MPI_DEBUG_OUTPUT", "I_MPI_STATS_FILE", "LD_DEBUG_OUTPUT",
    "SLURM_STDOUTMODE", "SLURM_STDERRMODE", "SRUN_OUTPUT", "SRUN_ERROR",
)  # fmt: skip
# The user's scripts, which srun would run for each of launchcheck's steps too.
JOBS_HOOKS = ("SLURM_PROLOG", "SLURM_EPILOG", "SLURM_TASK_PROLOG", "SLURM_TASK_EPILOG")
