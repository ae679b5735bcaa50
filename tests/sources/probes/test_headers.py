"""Every signature, structure and constant that the probes declare, against the vendor's own header."""

import ctypes
import importlib
import re
import subprocess

import pytest

from gpucensus.model.limits import DEVICES
from gpucensus.sources.probes.child import cuda_proof, hip_proof, library, spirv
from tests.standins import LIBRARIES, compiler_flags
from tests.support import LAB, need_file, need_program

PRELUDE = r"""
#include <cstddef>
#include <cstdio>
#include <string>
#include <type_traits>
template <class T> char letter() {
    if constexpr (std::is_void_v<T>) return 'v';
    else if constexpr (std::is_pointer_v<T>) return 'p';
    else if constexpr (std::is_floating_point_v<T>) return '?';
    else return sizeof(T) == 4 ? 'i' : sizeof(T) == 8 ? 'q' : '?';
}
template <class R, class... A> std::string signature(R (*)(A...)) {
    return std::string{letter<R>(), '('} + std::string{letter<A>()...} + ")";
}
#define FUNCTION(f) puts(signature((decltype(&f)) nullptr).c_str());
#define NUMBER(n) printf("%lld\n", (long long)(n));
#define __HIP_DISABLE_CPP_FUNCTIONS__
#define VK_USE_64_BIT_PTR_DEFINES 0
"""

#: What only some releases declare, and what HIP 6's header renames to its new counterpart.
NOT_IN = {
    "hip": {"hipDeviceProp_tR0600", "hipGetDevicePropertiesR0600"},
    "hip6": {"hipDeviceProp_t"},
}


def declarations(api):
    names = [api, f"{api}_proof"] if api not in ("nvml", "hsa", "rsmi") else [api]
    found = {}
    for name in names:
        found |= vars(importlib.import_module(f"gpucensus.sources.probes.child.{name.replace('-', '_')}"))
    return found


def tag_name(structure):
    if structure.startswith("ze_"):
        return "ZE_STRUCTURE_TYPE_" + structure[3:-2].upper()
    words = re.sub(r"(?<=[a-z])(?=[A-Z0-9])|(?<=[A-Z])(?=[A-Z][a-z])", "_", structure[2:])
    return "VK_STRUCTURE_TYPE_" + words.upper()


def claims(api, absent):
    """Pairs of a C++ statement and what it must print."""
    declared = {name: value for name, value in declarations(api).items() if name not in absent}
    for lib in (value for value in declared.values() if isinstance(value, library.Library)):
        for name, signature in lib.signatures.items():
            if name not in absent:
                yield f"FUNCTION({name})", signature.replace("z", "q")
        for code, name in lib.errors.items():
            if not name.startswith("NVML_"):  # those come from NVIDIA's bindings
                yield f"NUMBER({name})", code
    for name, value in declared.items():
        if re.match("(CU|NVML|HSA|RSMI|CL|ZE|VK)_", name):
            yield f"NUMBER({name})", value
        elif re.match("hip|rsmi_|cl_|ze_|Vk", name) and isinstance(value, type):
            yield f"NUMBER(sizeof({name}))", ctypes.sizeof(value)
            if hasattr(value, "tag"):
                yield f"NUMBER({tag_name(name)})", value.tag
            for field, kind in value._fields_:
                spelled = field.lower() if field == "sType" and api == "level-zero" else field
                if not field.startswith("_"):
                    yield f"NUMBER(offsetof({name}, {spelled}))", getattr(value, field).offset
                    yield f"NUMBER(sizeof({name}::{spelled}))", ctypes.sizeof(kind)


@pytest.mark.parametrize("variant", LIBRARIES)
def test_declarations_agree_with_the_header(variant, tmp_path):
    api = variant.removesuffix("6")
    expected = {statement: str(value) for statement, value in claims(api, NOT_IN.get(variant, ()))}
    headers = [LIBRARIES[variant][2], *["hip/hiprtc.h"] * (api == "hip")]
    includes = "".join(f"#include <{header}>\n" for header in headers)
    (tmp_path / "claims.cc").write_text(f"{PRELUDE}{includes}int main() {{\n" + "\n".join(expected) + "\n}\n")
    compiler = [need_program("g++"), "-std=c++17", "-fpermissive", "-w", *compiler_flags(variant)]
    subprocess.run([*compiler, "claims.cc"], cwd=tmp_path, check=True)
    printed = subprocess.check_output([tmp_path / "a.out"], text=True).split()
    assert len(expected) > 10
    assert dict(zip(expected, printed, strict=True)) == expected


@pytest.mark.parametrize("api", ["cuda", "hip", "opencl", "level-zero", "vulkan"])
def test_errors_that_mean_busy_have_a_code(api):
    declared = declarations(api)
    assert set(declared["BUSY"]) <= set(declared["lib"].errors.values())


@pytest.mark.parametrize(("listing", "environment"), [(spirv.SHADER, "vulkan1.0"), (spirv.KERNEL, "opencl1.2")])
def test_spirv_is_valid_and_says_what_its_listing_says(listing, environment):
    code = spirv.assemble(listing)
    subprocess.run([need_program("spirv-val"), "--target-env", environment], input=code, check=True)
    shown = subprocess.check_output([need_program("spirv-dis"), "--raw-id", "--no-header"], input=code).decode()
    words = [word for word in re.sub(r"\bOp(?=[A-Z])", "", shown).split() if word[0] not in "%="]
    assert words == [word for word in listing.split() if word[0] != "%"]


@pytest.mark.parametrize("target", [30, 50])
def test_the_ptx_assembles(target, tmp_path):
    (tmp_path / "prove.ptx").write_bytes(cuda_proof.PTX % target)
    ptxas = need_file(LAB / "probes-ptxas/nvidia/cuda_nvcc/bin/ptxas")
    subprocess.run([ptxas, "-arch=sm_90", "--warning-as-error", "prove.ptx"], cwd=tmp_path, check=True)


def test_the_hip_kernel_compiles_for_an_amd_gpu(tmp_path):
    (tmp_path / "prove.hip").write_bytes(b"#define __global__ __attribute__((global))\n" + hip_proof.SOURCE)
    flags = ["--offload-arch=gfx90a", "--cuda-device-only", "-nogpuinc", "-nogpulib", "-O2", "-S", "-o", "-"]
    assembly = subprocess.check_output([need_program("clang-15"), *flags, tmp_path / "prove.hip"], text=True)
    assert ".amdhsa_kernel prove" in assembly
    assert "global_store_dword" in assembly


def test_the_childs_limit_is_the_models():
    assert library.MOST == DEVICES
