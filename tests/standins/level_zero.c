#define CONFIGURATION "STANDIN_LEVEL_ZERO"
#include "standin.h"
#include <level_zero/ze_api.h>

#define CARD DEVICE(device)
#define TAGGED(structure, tag) if ((structure)->stype != ZE_STRUCTURE_TYPE_##tag) return ZE_RESULT_ERROR_INVALID_ARGUMENT

static int current = LIBRARY;
static uint32_t *words, seed, group_size;

static ze_result_t children(int parent, uint32_t *count, ze_device_handle_t *out) {
    uint32_t found = 0;
    for (int n = 0; n < devices; n++)
        if (number(n, "parent", LIBRARY) == parent && found++ < *count && out) out[found - 1] = HANDLE(ze_device_handle_t, n);
    *count = found;
    return 0;
}

ze_result_t zeInit(ze_init_flags_t flags) { ENTER(LIBRARY); return devices ? 0 : ZE_RESULT_ERROR_UNINITIALIZED; }
ze_result_t zeDriverGetApiVersion(ze_driver_handle_t driver, ze_api_version_t *out) { ENTER(LIBRARY); *out = ZE_API_VERSION_1_6; return 0; }
ze_result_t zeDeviceGet(ze_driver_handle_t driver, uint32_t *count, ze_device_handle_t *out) { ENTER(LIBRARY); return children(LIBRARY, count, out); }
ze_result_t zeDeviceGetSubDevices(ze_device_handle_t device, uint32_t *count, ze_device_handle_t *out) { ENTER(CARD); return children(CARD, count, out); }

ze_result_t zeDriverGet(uint32_t *count, ze_driver_handle_t *out) {
    ENTER(LIBRARY);
    *count = number(LIBRARY, "count", 1);
    if (out) *out = HANDLE(ze_driver_handle_t, 0);
    return 0;
}

ze_result_t zeDriverGetProperties(ze_driver_handle_t driver, ze_driver_properties_t *out) {
    ENTER(LIBRARY);
    out->driverVersion = 1 << 24 | 6 << 16 | 33578;
    return 0;
}

ze_result_t zeDeviceGetProperties(ze_device_handle_t device, ze_device_properties_t *out) {
    ENTER(CARD);
    TAGGED(out, DEVICE_PROPERTIES);
    out->type = number(CARD, "type", ZE_DEVICE_TYPE_GPU);
    out->vendorId = number(CARD, "vendor", 0), out->deviceId = number(CARD, "device", 0);
    out->flags = text(CARD, "tile") ? ZE_DEVICE_PROPERTY_FLAG_SUBDEVICE : 0;
    out->flags |= number(CARD, "integrated", 0) ? ZE_DEVICE_PROPERTY_FLAG_INTEGRATED : 0;
    out->subdeviceId = number(CARD, "tile", 0);
    bytes(CARD, "uuid", &out->uuid);
    strcpy(out->name, text_or(CARD, "name", ""));
    for (ze_base_properties_t *next = out->pNext; next; next = next->pNext)
        if (next->stype == ZE_STRUCTURE_TYPE_DEVICE_IP_VERSION_EXT)
            ((ze_device_ip_version_ext_t *)next)->ipVersion = number(CARD, "ip", 0);
    return 0;
}

ze_result_t zeDevicePciGetPropertiesExt(ze_device_handle_t device, ze_pci_ext_properties_t *out) {
    ENTER(CARD);
    TAGGED(out, PCI_EXT_PROPERTIES);
    struct address at = address(CARD);
    out->address = (ze_pci_address_ext_t){at.domain, at.bus, at.device, at.function};
    return text(CARD, "pci") ? 0 : ZE_RESULT_ERROR_UNSUPPORTED_FEATURE;
}

ze_result_t zeDeviceGetMemoryProperties(ze_device_handle_t device, uint32_t *count, ze_device_memory_properties_t *out) {
    ENTER(CARD);
    *count = 2;
    for (int n = 0; out && n < 2; n++) {
        TAGGED(&out[n], DEVICE_MEMORY_PROPERTIES);
        out[n].totalSize = number(CARD, "memory", 0) / 2;
    }
    return 0;
}

/* The first group only copies. */
ze_result_t zeDeviceGetCommandQueueGroupProperties(ze_device_handle_t device, uint32_t *count,
                                                   ze_command_queue_group_properties_t *out) {
    ENTER(CARD);
    *count = 2;
    if (out) out[0].flags = ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY, out[1].flags = ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE;
    return 0;
}

ze_result_t zeCommandListCreateImmediate(ze_context_handle_t context, ze_device_handle_t device,
                                         const ze_command_queue_desc_t *queue, ze_command_list_handle_t *out) {
    ENTER(CARD);
    return queue->ordinal == 1 && queue->mode == ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS ? 0 : ZE_RESULT_ERROR_INVALID_ARGUMENT;
}

ze_result_t zeMemAllocDevice(ze_context_handle_t context, const ze_device_mem_alloc_desc_t *request, size_t size,
                             size_t alignment, ze_device_handle_t device, void **out) {
    ENTER(current = CARD);
    *out = calloc(1, size);
    return 0;
}

ze_result_t zeModuleCreate(ze_context_handle_t context, ze_device_handle_t device, const ze_module_desc_t *source,
                           ze_module_handle_t *out, ze_module_build_log_handle_t *log) {
    ENTER(CARD);
    *out = HANDLE(ze_module_handle_t, 0);
    return *(const uint32_t *)source->pInputModule == 0x07230203 ? 0 : ZE_RESULT_ERROR_MODULE_BUILD_FAILURE;
}

ze_result_t zeKernelCreate(ze_module_handle_t module, const ze_kernel_desc_t *request, ze_kernel_handle_t *out) {
    ENTER(current);
    *out = HANDLE(ze_kernel_handle_t, 0);
    return strcmp(request->pKernelName, "prove") ? ZE_RESULT_ERROR_INVALID_KERNEL_NAME : 0;
}

ze_result_t zeKernelSetGroupSize(ze_kernel_handle_t kernel, uint32_t x, uint32_t y, uint32_t z) { ENTER(current); group_size = x; return 0; }

ze_result_t zeKernelSetArgumentValue(ze_kernel_handle_t kernel, uint32_t position, size_t size, const void *value) {
    ENTER(current);
    memcpy(position ? (void *)&seed : (void *)&words, value, size);
    return 0;
}

#define EVENTS ze_event_handle_t event, uint32_t count, ze_event_handle_t *after

ze_result_t zeCommandListAppendLaunchKernel(ze_command_list_handle_t list, ze_kernel_handle_t kernel,
                                            const ze_group_count_t *groups, EVENTS) {
    ENTER(current);
    compute(current, words, groups->groupCountX * group_size, seed, 1);
    return 0;
}

ze_result_t zeCommandListAppendMemoryFill(ze_command_list_handle_t list, void *to, const void *pattern,
                                          size_t pattern_size, size_t size, EVENTS) {
    ENTER(current);
    compute(current, to, size / pattern_size, *(const uint32_t *)pattern, 0);
    return 0;
}

ze_result_t zeCommandListAppendMemoryCopy(ze_command_list_handle_t list, void *to, const void *from, size_t size, EVENTS) {
    ENTER(current);
    memcpy(to, from, size);
    return 0;
}

TRIVIAL(zeContextCreate, LIBRARY)
TRIVIAL(zeContextDestroy, LIBRARY)
