/* A stand-in libnvidia-ml.so.1. A GPU's key named like a function makes that function fail with that code, or hang. */
#include <nvml.h>
#include <stdint.h>
#include <unistd.h>

#include "scenario.h"

#define MIB (1ULL << 20)
#define GPU ((int)(((intptr_t)device - 1) % 100))
#define INSTANCE ((int)((intptr_t)device / 100) - 1)
#define ANSWER(scope) do { \
    const char *planted = text(scope, __func__) ? text(scope, __func__) : text(scope, "every_call"); \
    if (planted && !strcmp(planted, "hang")) sleep(1000); \
    if (planted) return atoi(planted); \
  } while (0)
#define OPTIONAL(key) ANSWER(GPU); if (!text(GPU, key)) return NVML_ERROR_NOT_SUPPORTED

nvmlReturn_t nvmlInitWithFlags(unsigned int flags) { ANSWER(HOST); return NVML_SUCCESS; }
nvmlReturn_t nvmlInit_v2(void) { return nvmlInitWithFlags(0); }
nvmlReturn_t nvmlShutdown(void) { return NVML_SUCCESS; }
const char *nvmlErrorString(nvmlReturn_t result) { return "stand-in error"; }

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned int length) {
  snprintf(version, length, "%s", text(HOST, "driver"));
  return NVML_SUCCESS;
}
nvmlReturn_t nvmlSystemGetCudaDriverVersion(int *version) { *version = number(HOST, "cuda"); return NVML_SUCCESS; }
nvmlReturn_t nvmlDeviceGetCount_v2(unsigned int *count) { *count = number(HOST, "count"); return NVML_SUCCESS; }

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned int index, nvmlDevice_t *device) {
  if (number(index, "hidden")) return NVML_ERROR_NO_PERMISSION;
  ANSWER(index);
  *device = (nvmlDevice_t)(intptr_t)(index + 1);
  return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned int length) {
  ANSWER(GPU);
  snprintf(uuid, length, "%s", INSTANCE < 0 ? text(GPU, "uuid") : mig_uuid(GPU, INSTANCE));
  return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned int length) {
  ANSWER(GPU);
  snprintf(name, length, "%s", text(GPU, "name"));
  return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci) {
  ANSWER(GPU);
  memset(pci, 0, sizeof *pci);
  pci->bus = number(GPU, "bus");
  snprintf(pci->busId, sizeof pci->busId, "00000000:%02X:00.0", pci->bus);
  return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int *major, int *minor) {
  ANSWER(GPU);
  *major = number(GPU, "capability") / 10;
  *minor = number(GPU, "capability") % 10;
  return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
  ANSWER(GPU);
  memory->total = number(GPU, INSTANCE < 0 ? "total_mib" : "mig_mib") * MIB;
  memory->used = INSTANCE < 0 ? number(GPU, "held_mib") * MIB : 0;
  memory->free = memory->total - memory->used;
  return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned int *count, nvmlProcessInfo_t *list) {
  ANSWER(GPU);
  unsigned int room = *count;
  *count = text(GPU, "holder_pid") != NULL;
  if (room < *count) return NVML_ERROR_INSUFFICIENT_SIZE;
  if (*count) list[0] = (nvmlProcessInfo_t){.pid = number(GPU, "holder_pid"), .usedGpuMemory = number(GPU, "held_mib") * MIB};
  return NVML_SUCCESS;
}
