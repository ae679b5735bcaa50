#define CONFIGURATION "STANDIN_HSA"
#include "standin.h"
#include <hsa/hsa_ext_amd.h>

#define GIVE(type, value) return *(type *)out = (value), HSA_STATUS_SUCCESS

TRIVIAL(hsa_init, LIBRARY)

hsa_status_t hsa_system_get_info(hsa_system_info_t which, void *out) { ENTER(LIBRARY); GIVE(uint16_t, 1); }

hsa_status_t hsa_iterate_agents(hsa_status_t (*visit)(hsa_agent_t, void *), void *data) {
    ENTER(LIBRARY);
    int gpus[MOST], count = 0;
    hsa_status_t status = 0;
    for (int n = 0; n < devices; n++)
        if (text(n, "cpu")) visit((hsa_agent_t){n}, data);
        else gpus[count++] = n;
    count = apply_mask("ROCR_VISIBLE_DEVICES", gpus, count);
    for (int n = 0; n < number(LIBRARY, "count", count) && !status; n++) status = visit((hsa_agent_t){gpus[n % count]}, data);
    return status;
}

hsa_status_t hsa_agent_get_info(hsa_agent_t agent, hsa_agent_info_t which, void *out) {
    int device = agent.handle;
    ENTER(device);
    struct address at = address(device);
    const char *arch = text_or(device, "arch", text_or(device, "name", ""));
    switch ((int)which) {
    case HSA_AGENT_INFO_DEVICE: GIVE(hsa_device_type_t, text(device, "cpu") ? HSA_DEVICE_TYPE_CPU : HSA_DEVICE_TYPE_GPU);
    case HSA_AGENT_INFO_NAME: return snprintf(out, 64, "%.*s", (int)strcspn(arch, ":"), arch), 0;
    case HSA_AMD_AGENT_INFO_PRODUCT_NAME: return snprintf(out, 64, "%s", text_or(device, "name", "")), 0;
    case HSA_AMD_AGENT_INFO_UUID: return snprintf(out, 21, "GPU-%s", text_or(device, "uuid", "XX")), 0;
    case HSA_AMD_AGENT_INFO_DRIVER_NODE_ID: GIVE(uint32_t, device);
    case HSA_AMD_AGENT_INFO_CHIP_ID: GIVE(uint32_t, number(device, "device", 0));
    case HSA_AMD_AGENT_INFO_DOMAIN: GIVE(uint32_t, at.domain);
    case HSA_AMD_AGENT_INFO_BDFID: GIVE(uint32_t, at.bus << 8 | at.device << 3 | at.function);
    default: return HSA_STATUS_ERROR_INVALID_ARGUMENT;
    }
}

hsa_status_t hsa_agent_iterate_isas(hsa_agent_t agent, hsa_status_t (*visit)(hsa_isa_t, void *), void *data) {
    ENTER(agent.handle);
    return visit((hsa_isa_t){agent.handle}, data);
}

hsa_status_t hsa_isa_get_info_alt(hsa_isa_t isa, hsa_isa_info_t which, void *out) {
    ENTER(isa.handle);
    sprintf(out, "amdgcn-amd-amdhsa--%s", text_or(isa.handle, "arch", ""));
    return which == HSA_ISA_INFO_NAME ? HSA_STATUS_SUCCESS : HSA_STATUS_ERROR_INVALID_ARGUMENT;
}

/* Two global pools, coarse and fine, and then the group segment. */
hsa_status_t hsa_amd_agent_iterate_memory_pools(hsa_agent_t agent, hsa_status_t (*visit)(hsa_amd_memory_pool_t, void *),
                                                void *data) {
    ENTER(agent.handle);
    for (int pool = 0; pool < 3; pool++) visit((hsa_amd_memory_pool_t){agent.handle * 3 + pool}, data);
    return 0;
}

hsa_status_t hsa_amd_memory_pool_get_info(hsa_amd_memory_pool_t pool, hsa_amd_memory_pool_info_t which, void *out) {
    int device = pool.handle / 3, group = pool.handle % 3 == 2;
    ENTER(device);
    if (which == HSA_AMD_MEMORY_POOL_INFO_SIZE) GIVE(size_t, group ? 65536 : number(device, "memory", 0));
    GIVE(hsa_amd_segment_t, group ? HSA_AMD_SEGMENT_GROUP : HSA_AMD_SEGMENT_GLOBAL);
}
