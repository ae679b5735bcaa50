"""What people call the APIs."""

from __future__ import annotations

from .probes import Api

API_TITLES: dict[Api, str] = {
    "nvml": "NVML",
    "cuda": "CUDA",
    "hip": "HIP",
    "hsa": "HSA",
    "rsmi": "ROCm SMI",
    "opencl": "OpenCL",
    "level-zero": "Level Zero",
    "vulkan": "Vulkan",
}
