"""What people call the APIs and the vendors, and how they count things."""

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
VENDOR_TITLES = {"nvidia": "NVIDIA", "amd": "AMD", "intel": "Intel"}


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
