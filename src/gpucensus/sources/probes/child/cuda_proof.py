"""A CUDA kernel, as PTX that the driver compiles for whichever GPU it has."""

from __future__ import annotations

from ctypes import c_int, c_uint32, c_uint64, c_void_p

from .cuda import CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, attribute, lib
from .proof import BYTES, WORDS, Cleanup, Words, pointers

BUSY = (
    "CUDA_ERROR_OUT_OF_MEMORY",
    "CUDA_ERROR_DEVICE_UNAVAILABLE",
    "CUDA_ERROR_CONTEXT_ALREADY_IN_USE",
    "CUDA_ERROR_MPS_MAX_CLIENTS_REACHED",
    "CUDA_ERROR_MPS_MAX_CONNECTIONS_REACHED",
)

PTX = b"""
.version 6.0
.target sm_%d
.address_size 64

.visible .entry prove(.param .u64 words, .param .u32 seed)
{
    .reg .u32 index, value;
    .reg .u64 address;

    mov.u32 index, %%tid.x;
    ld.param.u32 value, [seed];
    mad.lo.u32 value, index, index, value;
    ld.param.u64 address, [words];
    cvta.to.global.u64 address, address;
    mad.wide.u32 address, index, 4, address;
    st.global.u32 [address], value;
    ret;
}
"""


def prove(index: int, seed: int, cleanup: Cleanup) -> tuple[str, object]:
    device = lib.get(c_int, "cuDeviceGet", ..., index)
    context = lib.get(c_void_p, "cuDevicePrimaryCtxRetain", ..., device)
    newer = lib.has("cuDevicePrimaryCtxRelease_v2")
    cleanup(lib.cuDevicePrimaryCtxRelease_v2 if newer else lib.cuDevicePrimaryCtxRelease, device)
    lib.cuCtxSetCurrent(context)
    kepler = attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) == 3
    module = lib.get(c_void_p, "cuModuleLoadData", ..., PTX % (30 if kepler else 50))
    kernel = lib.get(c_void_p, "cuModuleGetFunction", ..., module, b"prove")
    memory = lib.get(c_uint64, "cuMemAlloc_v2", ..., BYTES)
    lib.cuLaunchKernel(kernel, 1, 1, 1, WORDS, 1, 1, 0, None, pointers(c_uint64(memory), c_uint32(seed)), None)
    lib.cuCtxSynchronize()
    return "kernel", lib.get(Words, "cuMemcpyDtoH_v2", ..., memory, BYTES)
