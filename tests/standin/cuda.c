/* A stand-in libcuda.so.1: it orders the GPUs and applies CUDA_VISIBLE_DEVICES, and runs nothing. */
#include <cuda.h>

#include "scenario.h"

static struct { int gpu; const char *uuid; } visible[64];
static int visible_count, initialised;

static int in_order(int *order) {
  const char *wanted = getenv("CUDA_DEVICE_ORDER");
  int count = 0, fastest_first = !wanted || strcmp(wanted, "PCI_BUS_ID");
  for (int gpu = 0; gpu < number(HOST, "count"); gpu++) {
    if (number(gpu, "hidden")) continue;
    int at = count++;
    for (; fastest_first && at && number(order[at - 1], "speed") < number(gpu, "speed"); at--) order[at] = order[at - 1];
    order[at] = gpu;
  }
  return count;
}

static int find(const char *entry, const int *order, int count, const char **uuid) {
  char *end;
  long position = strtol(entry, &end, 10);
  int found = end != entry && position >= 0 && position < count ? order[position] : -1;
  for (int i = 0; i < count && end == entry && *entry; i++) {
    if (*entry == 'G' && !strncasecmp(entry, text(order[i], "uuid"), strlen(entry))) found = found == -1 ? order[i] : -2;
    for (int instance = 0; mig_uuid(order[i], instance); instance++)
      if (!strcmp(entry, mig_uuid(order[i], instance))) { *uuid = mig_uuid(order[i], instance); return order[i]; }
  }
  if (found >= 0) *uuid = mig_uuid(found, 0) ? mig_uuid(found, 0) : text(found, "uuid");
  return found;
}

CUresult cuInit(unsigned int flags) {
  if (text(HOST, "cuInit")) return number(HOST, "cuInit");
  if (initialised++) return visible_count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
  int order[64], by_uuid = 0, count = in_order(order);
  char *rest = strdup(getenv("CUDA_VISIBLE_DEVICES") ? getenv("CUDA_VISIBLE_DEVICES") : "0,1,2,3,4,5,6,7,8,9"), *entry;
  while ((entry = strsep(&rest, ","))) {
    const char *uuid;
    int gpu = find(entry, order, count, &uuid);
    if (gpu < 0 || (visible_count && by_uuid != (*entry > '9'))) break;  /* the first entry fixes the form */
    by_uuid = *entry > '9';
    for (int i = 0; i < visible_count; i++)
      if (visible[i].uuid == uuid) { visible_count = 0; return CUDA_ERROR_INVALID_DEVICE; }
    if (*uuid == 'M') visible_count = 0;  /* a MIG instance hides everything else */
    visible[visible_count].gpu = gpu;
    visible[visible_count++].uuid = uuid;
    if (*uuid == 'M') break;
  }
  return visible_count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int *version) {
  *version = number(HOST, text(HOST, "compat_cuda") ? "compat_cuda" : "cuda");
  return CUDA_SUCCESS;
}
CUresult cuDeviceGetCount(int *count) { *count = visible_count; return initialised ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  *device = ordinal;
  return !initialised ? CUDA_ERROR_NOT_INITIALIZED : ordinal < visible_count ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}
CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) {
  const char *digits = visible[device].uuid + 4;
  for (int i = 0; i < 16; i++, digits += 2) {
    digits += *digits == '-';
    sscanf(digits, "%2hhx", (unsigned char *)&uuid->bytes[i]);
  }
  return CUDA_SUCCESS;
}
CUresult cuDeviceGetPCIBusId(char *id, int length, CUdevice device) {
  snprintf(id, length, "0000:%02llX:00.0", number(visible[device].gpu, "bus"));
  return CUDA_SUCCESS;
}
CUresult cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes) {
  *total_bytes = number(visible[0].gpu, "total_mib") << 20;
  *free_bytes = *total_bytes - (number(visible[0].gpu, "held_mib") << 20);
  return CUDA_SUCCESS;
}

/* Not CUDA's: lets the stand-in torch.cuda read a visible GPU's row of the scenario. */
const char *standin_text(int ordinal, const char *key) { return text(visible[ordinal].gpu, key); }

/* The real torch asks this of the driver before it touches a device. */
CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned int *flags, int *active) { *flags = 0; *active = 1; return CUDA_SUCCESS; }
