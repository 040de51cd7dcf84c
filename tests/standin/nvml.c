/* A stand-in libnvidia-ml.so.1. A GPU's key named like a function makes that function fail with that code, hang or be slow. */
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
    if (planted && !strcmp(planted, "slow")) { sleep(13); break; } \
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

nvmlReturn_t nvmlGetExcludedDeviceCount(unsigned int *count) { *count = text(HOST, "excluded_bus") != NULL; return NVML_SUCCESS; }
nvmlReturn_t nvmlGetExcludedDeviceInfoByIndex(unsigned int index, nvmlExcludedDeviceInfo_t *info) {
  memset(info, 0, sizeof *info);
  info->pciInfo.bus = number(HOST, "excluded_bus");
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned int index, nvmlDevice_t *device) {
  if (number(index, "hidden")) return NVML_ERROR_NO_PERMISSION;
  ANSWER(index);
  *device = (nvmlDevice_t)(intptr_t)(index + 1);
  return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char *address, nvmlDevice_t *device) {
  unsigned int domain, bus;
  if (sscanf(address, "%x:%x:", &domain, &bus) != 2) return NVML_ERROR_INVALID_ARGUMENT;
  for (int index = 0; index < number(HOST, "count"); index++)
    if (number(index, "bus") == bus) return nvmlDeviceGetHandleByIndex_v2(index, device);
  return NVML_ERROR_NOT_FOUND;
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

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned int *current, unsigned int *pending) {
  OPTIONAL("mig_mib");
  *current = *pending = NVML_DEVICE_MIG_ENABLE;
  return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned int *count) { *count = 7; return NVML_SUCCESS; }
nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned int index, nvmlDevice_t *instance) {
  *instance = (nvmlDevice_t)((intptr_t)device + 100 * (index + 1));
  return mig_uuid(GPU, index) ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

#define GETTER(function, type, key) \
  nvmlReturn_t function(nvmlDevice_t device, type *value) { OPTIONAL(key); *value = number(GPU, key); return NVML_SUCCESS; }
GETTER(nvmlDeviceGetMinorNumber, unsigned int, "minor")
GETTER(nvmlDeviceGetComputeMode, nvmlComputeMode_t, "compute_mode")
GETTER(nvmlDeviceGetCurrentClocksEventReasons, unsigned long long, "clock_reasons")
GETTER(nvmlDeviceGetRetiredPagesPendingStatus, nvmlEnableState_t, "pages_pending")
GETTER(nvmlDeviceGetMaxPcieLinkGeneration, unsigned int, "pcie_generation")
GETTER(nvmlDeviceGetCurrPcieLinkWidth, unsigned int, "pcie_width")
GETTER(nvmlDeviceGetMaxPcieLinkWidth, unsigned int, "pcie_full_width")
GETTER(nvmlDeviceGetPowerUsage, unsigned int, "power_mw")
GETTER(nvmlDeviceGetEnforcedPowerLimit, unsigned int, "power_limit_mw")

#define SENSOR(function, type, only, key) nvmlReturn_t function(nvmlDevice_t device, type which, unsigned int *value) { \
    OPTIONAL(key); *value = number(GPU, key); return which == only ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT; }
SENSOR(nvmlDeviceGetClockInfo, nvmlClockType_t, NVML_CLOCK_SM, "clock_mhz")
SENSOR(nvmlDeviceGetMaxClockInfo, nvmlClockType_t, NVML_CLOCK_SM, "top_clock_mhz")
SENSOR(nvmlDeviceGetTemperature, nvmlTemperatureSensors_t, NVML_TEMPERATURE_GPU, "temperature")

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t type, nvmlEccCounterType_t counter,
                                         unsigned long long *count) {
  ANSWER(GPU);
  int is_new_and_uncorrected = type == NVML_MEMORY_ERROR_TYPE_UNCORRECTED && counter == NVML_VOLATILE_ECC;
  *count = is_new_and_uncorrected ? number(GPU, "ecc") : 7;
  static int readings[100];  /* by this process: a look at the host makes one, and a burn many */
  if (is_new_and_uncorrected && readings[GPU]++) *count += number(GPU, "ecc_under_load");
  return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t device, unsigned int *corrected, unsigned int *uncorrected,
                                       unsigned int *pending, unsigned int *failed) {
  ANSWER(GPU);
  *corrected = *uncorrected = 1;
  *pending = number(GPU, "remap_pending");
  *failed = number(GPU, "remap_failed");
  return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t *values) {
  ANSWER(GPU);
  values->nvmlReturn = values->fieldId == NVML_FI_DEV_GET_GPU_RECOVERY_ACTION ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
  values->value.uiVal = number(GPU, "recovery");
  return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned int link, nvmlEnableState_t *active) {
  OPTIONAL("nvlinks");
  *active = link < number(GPU, "nvlinks");
  return link < 18 ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}
nvmlReturn_t nvmlDeviceGetP2PStatus(nvmlDevice_t device, nvmlDevice_t other, nvmlGpuP2PCapsIndex_t kind,
                                    nvmlGpuP2PStatus_t *status) {
  int linked = kind == NVML_P2P_CAPS_INDEX_NVLINK && number(GPU, "nvlinks") && number((intptr_t)other - 1, "nvlinks");
  *status = linked ? NVML_P2P_STATUS_OK : NVML_P2P_STATUS_NOT_SUPPORTED;
  return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t device, nvmlGpuFabricInfoV_t *info) {
  OPTIONAL("fabric_state");
  info->state = number(GPU, "fabric_state");
  info->status = number(GPU, "fabric_status");
  return NVML_SUCCESS;
}

#undef nvmlInit
nvmlReturn_t nvmlInit(void) { return nvmlInit_v2(); }  /* torch calls it by this name */
