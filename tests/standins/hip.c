/* With HIP 6's header, the names below become those with the suffix R0600. */
#define CONFIGURATION "STANDIN_HIP"
#include "standin.h"
#include <stdbool.h>
#include <hip/hip_runtime_api.h>
#include <hip/hiprtc.h>

static int visible[MOST], current = LIBRARY;

hipError_t hipRuntimeGetVersion(int *version) { ENTER(LIBRARY); *version = number(LIBRARY, "version", HIP_VERSION); return 0; }

hipError_t hipGetDeviceCount(int *out) {
    ENTER(LIBRARY);
    for (int n = 0; n < devices; n++) visible[n] = n;
    int count = apply_mask("ROCR_VISIBLE_DEVICES", visible, devices);
    count = apply_mask(getenv("HIP_VISIBLE_DEVICES") ? "HIP_VISIBLE_DEVICES" : "CUDA_VISIBLE_DEVICES", visible, count);
    *out = number(LIBRARY, "count", count);
    return count ? hipSuccess : hipErrorNoDevice;
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t *out, int index) {
    int device = visible[index];
    ENTER(device);
    memset(out, 0x55, sizeof *out);
    strcpy(out->name, text_or(device, "name", ""));
    strcpy(out->gcnArchName, text_or(device, "arch", ""));
    out->totalGlobalMem = number(device, "memory", 0);
    out->integrated = number(device, "integrated", 0);
    struct address at = address(device);
    out->pciDomainID = at.domain, out->pciBusID = at.bus, out->pciDeviceID = at.device;
    return 0;
}

hipError_t hipDeviceGetPCIBusId(char *out, int size, int index) {
    ENTER(visible[index]);
    snprintf(out, size, "%s", text_or(visible[index], "pci", ""));
    return 0;
}

hipError_t hipDeviceGetUuid(hipUUID *uuid, hipDevice_t index) {
    ENTER(visible[index]);
    const char *digits = text_or(visible[index], "uuid", "XX");
    memcpy(uuid->bytes, digits, strlen(digits));
    return 0;
}

hipError_t hipSetDevice(int index) { ENTER(current = visible[index]); return 0; }
hipError_t hipMalloc(void **memory, size_t size) { ENTER(current); *memory = calloc(1, size); return 0; }
hipError_t hipMemcpyDtoH(void *to, hipDeviceptr_t from, size_t size) { ENTER(current); memcpy(to, from, size); return 0; }
hipError_t hipMemsetD32(hipDeviceptr_t to, int value, size_t count) { ENTER(current); compute(current, to, count, value, 0); return 0; }
hiprtcResult hiprtcGetCodeSize(hiprtcProgram program, size_t *size) { ENTER(current); *size = 16; return 0; }

hipError_t hipModuleLaunchKernel(hipFunction_t kernel, unsigned gx, unsigned gy, unsigned gz, unsigned x, unsigned y,
                                 unsigned z, unsigned shared, hipStream_t stream, void **arguments, void **extra) {
    ENTER(current);
    compute(current, *(uint32_t **)arguments[0], gx * x, *(uint32_t *)arguments[1], 1);
    return 0;
}

TRIVIAL(hipFree, current)
TRIVIAL(hipDeviceSynchronize, current)
TRIVIAL(hipModuleLoadData, current)
TRIVIAL(hipModuleUnload, current)
TRIVIAL(hipModuleGetFunction, current)
TRIVIAL(hiprtcCreateProgram, current)
TRIVIAL(hiprtcCompileProgram, current)
TRIVIAL(hiprtcGetCode, current)
