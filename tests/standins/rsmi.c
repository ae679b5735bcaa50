#define CONFIGURATION "STANDIN_RSMI"
#include "standin.h"
#include <stdbool.h>
#include <rocm_smi/rocm_smi.h>

#define NEEDS(key) ENTER(device); if (!text(device, key)) return RSMI_STATUS_NOT_SUPPORTED
#define NUMBER(function, type, key) \
    rsmi_status_t function(uint32_t device, type *out) { NEEDS(key); *out = number(device, key, 0); return 0; }

TRIVIAL(rsmi_init, LIBRARY)
NUMBER(rsmi_dev_id_get, uint16_t, "device")
NUMBER(rsmi_dev_vendor_id_get, uint16_t, "vendor")
NUMBER(rsmi_dev_drm_render_minor_get, uint32_t, "render")

rsmi_status_t rsmi_num_monitor_devices(uint32_t *count) { ENTER(LIBRARY); *count = number(LIBRARY, "count", devices); return 0; }
rsmi_status_t rsmi_dev_unique_id_get(uint32_t device, uint64_t *id) { NEEDS("uuid"); *id = strtoull(text(device, "uuid"), NULL, 16); return 0; }

rsmi_status_t rsmi_dev_name_get(uint32_t device, char *name, size_t size) {
    NEEDS("name");
    snprintf(name, size, "%s", text(device, "name"));
    return 0;
}

rsmi_status_t rsmi_dev_pci_id_get(uint32_t device, uint64_t *id) {
    NEEDS("pci");
    struct address at = address(device);
    *id = (uint64_t)at.domain << 32 | number(device, "partition", 0) << 28 | at.bus << 8 | at.device << 3 | at.function;
    return 0;
}

rsmi_status_t rsmi_dev_memory_total_get(uint32_t device, rsmi_memory_type_t type, uint64_t *total) {
    NEEDS("memory");
    *total = type == RSMI_MEM_TYPE_VRAM ? number(device, "memory", 0) : 1;
    return 0;
}

rsmi_status_t rsmi_dev_ecc_enabled_get(uint32_t device, uint64_t *blocks) {
    NEEDS("ecc_errors");
    *blocks = RSMI_GPU_BLOCK_UMC | RSMI_GPU_BLOCK_GFX;
    return 0;
}

rsmi_status_t rsmi_dev_ecc_count_get(uint32_t device, rsmi_gpu_block_t block, rsmi_error_count_t *count) {
    NEEDS("ecc_errors");
    count->correctable_err = 99;
    count->uncorrectable_err = block == RSMI_GPU_BLOCK_UMC ? number(device, "ecc_errors", 0) : 0;
    return 0;
}

rsmi_status_t rsmi_dev_memory_reserved_pages_get(uint32_t device, uint32_t *count, rsmi_retired_page_record_t *pages) {
    NEEDS("page_status");
    *count = 2;
    pages[0].status = RSMI_MEM_PAGE_STATUS_RESERVED, pages[1].status = number(device, "page_status", 0);
    return 0;
}
