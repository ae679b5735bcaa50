"""Real drivers that need no GPU. Each function returns the variables that select one."""

import os
import sysconfig

from tests.support import LAB, need_file

_MULTIARCH = sysconfig.get_config_var("MULTIARCH")
_ICDS = {"pocl": "libpocl.so.2", "rusticl": "libRusticlOpenCL.so.1", "oclgrind": "../oclgrind/liboclgrind-rt-icd.so"}


def software_opencl(folder, *drivers):
    vendors = folder / "vendors"
    vendors.mkdir()
    for driver in drivers:
        library = need_file(f"/usr/lib/{_MULTIARCH}/{_ICDS[driver]}")
        (vendors / f"{driver}.icd").write_text(f"{library}\n")
    return {"OCL_ICD_VENDORS": f"{vendors}/", "RUSTICL_ENABLE": "llvmpipe", "POCL_CACHE_DIR": str(folder / "pocl")}


def software_vulkan():
    return {"VK_DRIVER_FILES": str(need_file(f"/usr/share/vulkan/icd.d/lvp_icd.{os.uname().machine}.json"))}


def nvidia_driver():
    """As root it creates /dev/nvidiactl, so use it on a `Machine`, which has a /dev of its own."""
    return {"LD_LIBRARY_PATH": str(need_file(LAB / f"probes-nvidia-driver/usr/lib/{_MULTIARCH}/nvidia/current"))}


def nvidia_stubs():
    return {"LD_LIBRARY_PATH": str(need_file(LAB / "probes-cuda/lib/stubs"))}
