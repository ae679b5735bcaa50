/* The least that a real OpenCL loader takes for a driver: one platform with one GPU of NVIDIA's. */
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_icd.h>
#include <string.h>

static cl_icd_dispatch table;
static cl_icd_dispatch *platform = &table, *device = &table;

static cl_int give(const void *value, size_t length, size_t size, void *out, size_t *needed) {
    if (needed) *needed = length;
    if (out) memcpy(out, value, length < size ? length : size);
    return CL_SUCCESS;
}

static cl_int platform_info(cl_platform_id id, cl_platform_info which, size_t size, void *out, size_t *needed) {
    const char *text = which == CL_PLATFORM_EXTENSIONS ? "cl_khr_icd"
                       : which == CL_PLATFORM_VERSION  ? "OpenCL 3.0"
                                                       : "NVIDIA CUDA";
    return give(text, strlen(text) + 1, size, out, needed);
}

static cl_int device_ids(cl_platform_id id, cl_device_type type, cl_uint room, cl_device_id *out, cl_uint *count) {
    if (!(type & CL_DEVICE_TYPE_GPU)) return CL_DEVICE_NOT_FOUND;
    if (count) *count = 1;
    if (out) *out = (cl_device_id)&device;
    return CL_SUCCESS;
}

static cl_int device_info(cl_device_id id, cl_device_info which, size_t size, void *out, size_t *needed) {
    cl_ulong number = which == CL_DEVICE_TYPE ? CL_DEVICE_TYPE_GPU : which == CL_DEVICE_VENDOR_ID ? 0x10de : 0;
    if (which == CL_DEVICE_NAME) return give("NVIDIA H100", 12, size, out, needed);
    return give(&number, sizeof number, size, out, needed);
}

static cl_int platform_ids(cl_uint room, cl_platform_id *out, cl_uint *count) {
    table = (cl_icd_dispatch){
        .clGetPlatformInfo = platform_info, .clGetDeviceIDs = device_ids, .clGetDeviceInfo = device_info};
    if (count) *count = 1;
    if (out) *out = (cl_platform_id)&platform;
    return CL_SUCCESS;
}

void *clGetExtensionFunctionAddress(const char *name) {
    if (!strcmp(name, "clGetPlatformInfo")) return platform_info;
    return strcmp(name, "clIcdGetPlatformIDsKHR") ? NULL : platform_ids;
}
