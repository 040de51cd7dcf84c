/* A stand-in CUDA runtime, preloaded under the real CUDA build of torch. Memory is the host's, and kernels do nothing.
   The test adds an empty function for every other runtime call that torch links. */
#include <cuda_runtime_api.h>
#include <stdlib.h>
#include <string.h>

static int current;
static void *handle(void) { return malloc(1); }

cudaError_t cudaGetDeviceCount(int *count) { *count = 2; return 0; }
cudaError_t cudaGetDevice(int *device) { *device = current; return 0; }
cudaError_t cudaSetDevice(int device) { current = device; return device < 2 ? 0 : cudaErrorInvalidDevice; }
cudaError_t cudaDriverGetVersion(int *version) { *version = CUDART_VERSION; return 0; }
cudaError_t cudaRuntimeGetVersion(int *version) { *version = CUDART_VERSION; return 0; }
const char *cudaGetErrorString(cudaError_t error) { return "stand-in error"; }
cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) {
  *properties = (struct cudaDeviceProp){.name = "Stand-in", .major = 8, .totalGlobalMem = 1 << 30, .warpSize = 32,
    .multiProcessorCount = 1, .maxThreadsPerMultiProcessor = 2048, .maxThreadsPerBlock = 1024, .maxGridSize = {1 << 30, 65535, 65535}};
  return 0;
}
cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes) { *free_bytes = 1 << 29; *total_bytes = 1 << 30; return 0; }
cudaError_t cudaMalloc(void **pointer, size_t size) { *pointer = calloc(1, size); return 0; }
cudaError_t cudaHostAlloc(void **pointer, size_t size, unsigned int flags) { return cudaMalloc(pointer, size); }
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, enum cudaMemcpyKind kind, cudaStream_t stream) {
  memcpy(to, from, size);
  return 0;
}
cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) { *least = 0; *greatest = -5; return 0; }
cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned int flags, int priority) { *stream = handle(); return 0; }
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status) { *status = 0; return 0; }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned int flags) { *event = handle(); return 0; }
cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end) { *ms = 2; return 0; }
cudaError_t cudaGetDriverEntryPointByVersion(const char *symbol, void **function, unsigned int version, unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *status) {
  extern int standin_driver_call();
  *function = standin_driver_call;
  if (status) *status = cudaDriverEntryPointSuccess;
  return 0;
}
int standin_driver_call() { return 0; }
