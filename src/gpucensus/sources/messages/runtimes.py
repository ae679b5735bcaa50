"""What runtimes, loaders, frameworks and vendors' tools say."""

from __future__ import annotations

import re
from collections.abc import Iterator

from gpucensus.model.kernel import DeviceNode
from gpucensus.model.messages import Message
from gpucensus.model.probes import Api, Failure, Probe
from gpucensus.model.system import Program

from .scanning import Sighted, Sign, says

_VERSION = r"\d{3}\.\d{1,3}(?:\.\d{1,3})?"
_GFX = r"gfx\d{1,2}[0-9a-f]{2}(?::(?:sramecc|xnack)[+-]){0,2}"
_OF_HIP = re.compile(r"\b(?:hip|HIP|ROCm|rocBLAS)")

#: The driver's name for each error, then the runtime's name and its words (cuda.h, driver_types.h).
_CUDA_ERRORS = {
    34: ("CUDA_ERROR_STUB_LIBRARY", "cudaErrorStubLibrary", "driver is a stub library"),
    35: ("cudaErrorInsufficientDriver", "driver version is insufficient for CUDA runtime", "your system is too old"),
    46: ("CUDA_ERROR_DEVICE_UNAVAILABLE", "cudaErrorDevicesUnavailable", " busy or unavailable"),
    100: ("CUDA_ERROR_NO_DEVICE", "cudaErrorNoDevice", "no CUDA-capable device", "No CUDA GPUs are available"),
    101: ("CUDA_ERROR_INVALID_DEVICE", "cudaErrorInvalidDevice", "invalid device ordinal"),
    222: ("CUDA_ERROR_UNSUPPORTED_PTX_VERSION", "cudaErrorUnsupportedPtxVersion", "with an unsupported toolchain"),
    802: ("CUDA_ERROR_SYSTEM_NOT_READY", "cudaErrorSystemNotReady", "system not yet initialized"),
    803: ("CUDA_ERROR_SYSTEM_DRIVER_MISMATCH", "cudaErrorSystemDriverMismatch", "unsupported display driver / cuda"),
    804: (
        "CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE",
        "cudaErrorCompatNotSupportedOnDevice",
        "compatibility was attempted on non supported HW",
    ),
    999: ("CUDA_ERROR_UNKNOWN", "cudaErrorUnknown", "CUDA unknown error", "CUDA error: unknown error"),
}
_CODE = r"(?P<code>" + "|".join(map(str, _CUDA_ERRORS)) + r")\b(?![.:]\d)"
_FILLER = (
    r"(?i:[ :=>,'(\[-]|return(?:ed|s)?|fail(?:ed|s)?|gives?|with|error|code|results?|status|rc"
    r"|in(?= UNK)|UNKNOWN_CUDA_ERROR){0,16}"
)
# Before CUDA 10.1 the runtime numbered this one 30. deviceQuery prints the words after an arrow.
_UNKNOWN_ERROR = (
    r"(?:(?:init\w* CUDA|CUDA init\w*|cuInit failed):|^->|\(30(?: vs\. 0)?\)(?: :)?|error=30 :) +unknown error"
)
_NVML_ERRORS = {
    4: ("NVML_ERROR_NO_PERMISSION", "Insufficient Permissions", "NoPermission"),
    9: ("NVML_ERROR_DRIVER_NOT_LOADED", "Driver Not Loaded", "DriverNotLoaded"),
    17: ("NVML_ERROR_OPERATING_SYSTEM", "GPU access blocked by the operating system", "OperatingSystem"),
    18: ("NVML_ERROR_LIB_RM_VERSION_MISMATCH", "Driver/library version mismatch", "LibRmVersionMismatch"),
    999: ("NVML_ERROR_UNKNOWN", "Unknown Error", "Unknown"),
}
_ERRNOS = {
    "Permission denied": "EACCES",
    "Operation not permitted": "EPERM",
    "No such file or directory": "ENOENT",
    "Cannot allocate memory": "ENOMEM",
    "Invalid argument": "EINVAL",
    "No such device": "ENODEV",
}
_NODE = r"/dev/(?:kfd|dxg|nvidia(?:\d{1,3}|ctl|-uvm)|dri/(?:(?:renderD|card)\d{1,3}|by-path/\S{1,30}-render))(?![\w-])"


def _failed(api: Api, seen: Sighted, code: int | None, name: str | None = None) -> Probe:
    return Probe(api, "failed", error=Failure(code=code, name=name, message=seen.line), complete=False)


def _fails(api: Api, code: int | None, name: str | None, literal: str, pattern: str = "") -> Sign:
    return Sign(literal, lambda seen: _failed(api, seen, code, name), pattern)


def _cuda_error(seen: Sighted, code: int) -> Probe:
    """HIP copies CUDA's codes and most of its words."""
    if _OF_HIP.search(seen.line):
        return _failed("hip", seen, code)
    probe = _failed("cuda", seen, code, _CUDA_ERRORS[code][0])
    if found := re.search(r"found version (\d{1,2})(\d\d)(\d)\b", seen.line):  # PyTorch's: 11040 is 11.4
        return Probe("cuda", "failed", version=f"{found[1]}.{int(found[2])}", error=probe.error, complete=False)
    return probe


def _cuda_signs() -> Iterator[Sign]:
    for code, literals in _CUDA_ERRORS.items():
        for literal in literals:
            yield Sign(literal, lambda seen, code=code: _cuda_error(seen, code), re.escape(literal) + r"(?![A-Z_])")  # type: ignore[misc]
    for call in (
        "cuInit",
        "cudaGetDeviceCount",
        "CUDA error",
        "CUDA Error",
        "CUDA driver error",
        "Cuda error",
        "CUDA failure",
        "cuda error",
    ):
        # The code follows after a few words or, from a script that printed only it, on the next line.
        said = rf"{call}(?:\(\S{{0,20}}\))?(?:{_FILLER}|[^\n]{{0,20}}\n\s{{0,9}}(?=\d+\s*$))"
        yield Sign(call, lambda seen: _cuda_error(seen, int(seen.groups["code"])), said + r"(?<!\w)" + _CODE, below=1)
    yield Sign(
        "Error: [", lambda seen: _cuda_error(seen, int(seen.groups["code"])), r"(?:Cuda\w+|Linker)Error: \[" + _CODE
    )
    yield Sign("Unsupported .version", lambda seen: _cuda_error(seen, 222))  # the driver's PTX compiler
    yield Sign(" unknown error", lambda seen: _cuda_error(seen, 999), _UNKNOWN_ERROR)


def _nvml_signs() -> Iterator[Sign]:
    for code, (name, words, python_name) in _NVML_ERRORS.items():
        yield _fails("nvml", code, name, f"NVML: {words}")
        yield _fails("nvml", code, name, f"nvml error: {words.lower()}")  # the container toolkit's
        yield _fails("nvml", code, name, f"NVMLError_{python_name}")
        yield _fails("nvml", code, name, name)
    yield _fails("nvml", 9, _NVML_ERRORS[9][0], "communicate with the NVIDIA driver")


def _node_errors() -> Iterator[Sign]:
    """From cat, ls, rocminfo, Python or strace."""
    for words, errno in _ERRNOS.items():
        pattern = rf"(?P<path>{_NODE})[^/]{{0,60}}{words}|{words}: '(?P<quoted>{_NODE})"

        def make(seen: Sighted, errno: str = errno) -> DeviceNode:
            return DeviceNode(seen.groups.get("path") or seen.groups["quoted"], usable=False, error=errno)

        yield Sign(words, make, pattern)


def _no_code(seen: Sighted) -> Message:
    arch = re.search(rf"{_GFX}|(?<=capability )sm_\d{{2,3}}", seen.line)
    api = "hip" if _OF_HIP.search(seen.line) or "gfx" in seen.line else "cuda" if "cuda" in seen.line.lower() else None
    device = re.search(r"current device: ([0-9]{1,3})", seen.around)  # llama.cpp's next line
    index = int(device[1]) if device else None
    return Message("no-code-for-gpu", seen.line, module=api, code=index, arch=arch[0] if arch else None)


def _targets(seen: Sighted) -> Program:
    return Program(targets=tuple(re.findall(rf"{_GFX}|(?:sm|compute)_\d{{2,3}}[af]?", seen.groups["targets"])))


def _not_loaded(seen: Sighted) -> Message:
    line = seen.line.lower()
    vulkan = any(word in line for word in ("loader message", "loader_", "vulkan", "icd json"))
    opencl = re.search(r"\bicd\b|_icd|libamdocl|libigdrcl|libnvidia-opencl", line)
    loader = "vulkan" if vulkan else "opencl" if opencl else None
    return Message("library-not-loaded", seen.line, module=loader, path=seen.groups["path"])


def _crashed(seen: Sighted) -> Probe:
    return Probe("opencl", "crashed", error=Failure(message=seen.line), complete=False)


def _backtrace(seen: Sighted) -> Message:
    """The driver is the last library that the loader called."""
    files = re.findall(r"[\w/.+-]{1,200}\.so[\d.]{0,12}", seen.around)
    drivers = [file for file in files if not re.search(r"(?:^|/)(?:libOpenCL|libc\.|libdl|ld-linux|libpthread)", file)]
    return Message("platforms-crashed", seen.line, path=drivers[-1] if drivers else None)


_NO_CODE = (
    "hipErrorNoBinaryForGpu",
    "hipErrorInvalidDeviceFunction",
    "invalid device function",
    "no kernel image is available",
    "ROCm error: device kernel image is invalid",
    "CUDA_ERROR_NO_BINARY_FOR_GPU",
    "cudaErrorNoKernelImageForDevice",
    "is not compatible with the current PyTorch installation",
    "which is of cuda capability",  # PyTorch's, of a GPU that is too old or too new for it
    "No compatible code objects found",
    "Cannot find CO in the bundle",
)
_LISTS_PLATFORMS = r"clinfo|clGetPlatformIDs|get_platforms|opencl_init"
_NO_PLATFORM_THROWN = r"what\(\): +clGetPlatformIDs"
_LIBRARY = r"(?P<path>(?<![\w/.+-])[\w/.+-]{1,200}\.so[\d.]{0,16})"

SIGNS = (
    *_cuda_signs(),
    *_nvml_signs(),
    *_node_errors(),
    _fails("cuda", None, None, "Found no NVIDIA driver on your system"),
    says("program-sees-no-gpu", "you might not have a CUDA gpu"),
    says("program-sees-no-gpu", "CUDA: initialization error"),
    _fails("hip", 100, "hipErrorNoDevice", "hipErrorNoDevice"),
    _fails("hip", 100, "hipErrorNoDevice", "No HIP GPUs are available"),
    _fails("hip", 100, "hipErrorNoDevice", "no ROCm-capable device"),
    _fails("hsa", 0x1008, "HSA_STATUS_ERROR_OUT_OF_RESOURCES", "HSA_STATUS_ERROR_OUT_OF_RESOURCES"),
    _fails("hsa", None, None, "Unable to open /dev/kfd"),
    _fails("rsmi", 8, "RSMI_STATUS_INIT_ERROR", "RSMI_STATUS_INIT_ERROR"),
    _fails("opencl", -1001, "CL_PLATFORM_NOT_FOUND_KHR", "PLATFORM_NOT_FOUND_KHR"),
    _fails(
        "opencl", -1001, "CL_PLATFORM_NOT_FOUND_KHR", "-1001", r"(?i)(?:clGet|opencl|platform).{0,80}(?<!\w)-1001\b"
    ),
    # OpenVINO finds its GPUs through OpenCL.
    _fails("opencl", None, None, "[GPU] ", r"(?i)no supported (?:OCL )?devices found|not initialized for 0 device"),
    _fails("opencl", None, None, "Open VINO: CPU", r"devices for Open VINO: CPU$"),
    _fails("level-zero", 0x78000001, "ZE_RESULT_ERROR_UNINITIALIZED", "ZE_RESULT_ERROR_UNINITIALIZED"),
    _fails("level-zero", 0x78000001, "ZE_RESULT_ERROR_UNINITIALIZED", "78000001", r"zeInit|0x78000001"),
    _fails("level-zero", None, None, "No device of requested type"),  # SYCL's
    _fails("level-zero", None, None, "No XPU devices are available"),
    _fails("level-zero", None, None, "XPU device count is zero"),
    _fails("vulkan", -9, "VK_ERROR_INCOMPATIBLE_DRIVER", "ERROR_INCOMPATIBLE_DRIVER", r"^(?!.*[Ss]kipping)"),
    _fails("vulkan", -9, "VK_ERROR_INCOMPATIBLE_DRIVER", "ErrorIncompatibleDriver"),
    _fails("vulkan", -9, "VK_ERROR_INCOMPATIBLE_DRIVER", "vkCreateInstance: Found no drivers"),
    _fails("vulkan", None, None, "Cannot create Vulkan instance"),
    _fails("vulkan", -3, "VK_ERROR_INITIALIZATION_FAILED", "vkEnumeratePhysicalDevices failed", "INITIALIZATION"),
    Sign("egmentation fault", _crashed, _LISTS_PLATFORMS, above=2),  # zsh writes it without the capital
    # AMD's clinfo does not catch the exception that stands for no platform, so that abort is no driver's crash.
    _fails("opencl", -1001, "CL_PLATFORM_NOT_FOUND_KHR", "what():", _NO_PLATFORM_THROWN),
    Sign("Aborted", _crashed, rf"(?s)^(?!.*{_NO_PLATFORM_THROWN}).*(?:clinfo|clGetPlatformIDs)", above=3),
    Sign("SIGSEGV", _crashed, _LISTS_PLATFORMS, above=2),
    Sign("clGetPlatformIDs", _backtrace, r"#\d+ [^\n]{0,80}clGetPlatformIDs[^\n]*$", above=12),
    says("platforms-crashed", ": segfault at", r"clinfo\[\d+\]: segfault.* in " + _LIBRARY),
    # NVIDIA's tools and services
    says("library-version", "NVML library version", f"version: (?P<version>{_VERSION})"),
    says("tool-not-found", "nvidia-smi", r"nvidia-smi\W{0,3} (?:command |executable file )?not found"),
    says("no-devices", "No devices were found"),
    says("no-mig-devices", "No MIG devices found"),
    says("no-mig-devices", "No GPU instances found"),
    says("no-mig-devices", "No compute instances found"),
    says("handle-lost", "Unable to determine the device handle"),
    says("handle-lost", "GPU is lost"),
    says(
        "fabric-manager-mismatch",
        "match with driver version",
        rf"(?:version (?P<version>{_VERSION})\s+)?don.t match with driver version (?P<driver_version>{_VERSION})",
        above=1,
    ),
    says("fabric-manager-idle", "NV_WARN_NOTHING_TO_DO"),
    says("fabric-manager-failed", "nvidia-fabricmanager.service", r"Failed|could not be found|not found"),
    says("fabric-manager-failed", "Failed to start NVIDIA fabric manager"),
    says("no-gpu-runtime", "could not select device driver", r"gpu"),
    says("no-gpu-runtime", "The NVIDIA Driver was not detected"),  # the entry point of NVIDIA's images
    # AMD's
    says("driver-absent", "ROCk module is NOT loaded", module="amdgpu"),
    says("driver-absent", "amdgpu not found in modules", module="amdgpu"),
    says("driver-loaded", "ROCk module ", r"module (?:version \S+ )?is loaded", module="amdgpu"),
    says("radeon-has-card", "but this driver is only compatible with 3.x.x", r"DRM version is 2\."),
    says("ids-file-missing", "amdgpu.ids: No such file", r"(?P<path>/[\w/.+-]{0,200}amdgpu\.ids)|^[^/]*$"),
    says("memory-fault", "Memory access fault by GPU", r"node-(?P<code>\d{1,4})"),
    says("memory-fault", "HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION"),
    says("invalid-isa", "HSA_STATUS_ERROR_INVALID_ISA"),
    says("invalid-isa", "HSA_STATUS_ERROR_ILLEGAL_INSTRUCTION"),
    # Intel's compute runtime
    says("small-bar", "Small BAR detected"),
    says("small-bar", "Resizable BAR not detected"),
    # Code for the GPU
    *(Sign(literal, _no_code, below=1) for literal in _NO_CODE),
    Sign("TensileLibrary", _no_code, r"Cannot read .*TensileLibrary"),
    Sign("- [Not Found]", _no_code, _GFX),
    Sign("TensileLibrary_", _targets, rf"^(?!.*Cannot read)(?P<targets>.*TensileLibrary_(?:lazy_)?{_GFX}.*)"),
    Sign("-amdgcn-amd-amdhsa-", _targets, rf"hip(?:v4)?-amdgcn-amd-amdhsa--?(?P<targets>{_GFX})"),
    Sign("install supports CUDA capabilities", _targets, r"capabilities (?P<targets>.*)"),
    says("built-without-gpu", "Torch not compiled with CUDA enabled", module="torch"),
    says("built-without-gpu", "Torch not compiled with XPU enabled", module="torch"),
    says("built-without-gpu", "CUDA-enabled jaxlib is not installed", module="jax"),
    says("program-sees-no-gpu", "is_available()", r"is_available\(\)[^\n]*\n(?:[^\n]* )?False\b", below=1),
    says(
        "program-sees-no-gpu", "o CUDA device", r"\b[Nn]o CUDA devices?(?: (?:were |was )?(?:found|detected|avail)|$)"
    ),
    says("program-computed", "device='cuda:", r"tensor\("),
    says("program-computed", "Result = PASS"),
    # The dynamic linker
    *(
        Sign(literal, _not_loaded, f"{_LIBRARY}: {literal}")
        for literal in ("cannot open shared object file", "undefined symbol", "wrong ELF class", "version `")
    ),
)
