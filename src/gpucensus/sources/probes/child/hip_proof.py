"""A HIP kernel where the run-time compiler is installed and knows the GPU, and else a fill done by the device."""

from __future__ import annotations

import os
from ctypes import c_char, c_size_t, c_uint32, c_void_p

from . import loader
from .hip import VERSIONS, lib
from .library import Absent, CallError, Library
from .proof import BYTES, WORDS, Cleanup, Words, pointers

BUSY = ("hipErrorOutOfMemory", "hipErrorContextAlreadyInUse")

SOURCE = b"""
extern "C" __global__ void prove(unsigned *words, unsigned seed) {
    unsigned index = __builtin_amdgcn_workitem_id_x();
    words[index] = index * index + seed;
}
"""

compiler = Library(
    {
        "hiprtcCreateProgram": "i(pppipp)",
        "hiprtcCompileProgram": "i(pip)",
        "hiprtcGetCodeSize": "i(pp)",
        "hiprtcGetCode": "i(pp)",
    },
    {},
)


def prove(index: int, seed: int, cleanup: Cleanup) -> tuple[str, object]:
    lib.hipSetDevice(index)
    memory = lib.get(c_void_p, "hipMalloc", ..., BYTES)
    cleanup(lib.hipFree, memory)
    if code := _compiled():
        module = lib.get(c_void_p, "hipModuleLoadData", ..., code)
        cleanup(lib.hipModuleUnload, module)
        kernel = lib.get(c_void_p, "hipModuleGetFunction", ..., module, b"prove")
        arguments = pointers(c_void_p(memory), c_uint32(seed))
        lib.hipModuleLaunchKernel(kernel, 1, 1, 1, WORDS, 1, 1, 0, None, arguments, None)
    else:
        lib.hipMemsetD32(memory, seed, WORDS)
    lib.hipDeviceSynchronize()
    return "kernel" if code else "fill", lib.get(Words, "hipMemcpyDtoH", ..., memory, BYTES)


def _compiled() -> object:
    """For the current device. The compiler is part of the runtime in early releases, and later lies beside it."""
    if not lib.path or not lib.has("hipModuleLaunchKernel"):
        return None
    folder = os.path.dirname(lib.path)
    beside = loader.names(os.path.join(folder, f"libhiprtc.so.{version}") for version in VERSIONS)
    try:
        compiler.load([lib.path] if lib.has("hiprtcCreateProgram") else beside, main=False)
        program = compiler.get(c_void_p, "hiprtcCreateProgram", ..., SOURCE, b"prove.hip", 0, None, None)
        compiler.hiprtcCompileProgram(program, 0, None)
        size = compiler.get(c_size_t, "hiprtcGetCodeSize", program, ...)
        return compiler.get(c_char * size, "hiprtcGetCode", program, ...)
    except (Absent, CallError):
        return None
