"""Intel's architectures, as ocloc names them."""

from __future__ import annotations

import re

# fmt: off
NAMES = frozenset({
    "bdw", "skl", "kbl", "cfl", "apl", "glk", "whl", "aml", "cml", "icllp", "ehl", "tgllp", "rkl", "adl-s", "adl-p",
    "adl-n", "dg1", "acm-g10", "acm-g11", "acm-g12", "pvc", "pvc-vg", "mtl-u", "mtl-h", "arl-h", "bmg-g21", "bmg-g31",
    "lnl-m", "ptl-h", "ptl-u", "wcl", "nvl-s", "nvl-u", "nvl-p", "cri",
})
# fmt: on


def is_version(arch: str) -> bool:
    """A GPU without a name goes by its IP version, as in 12.60.7."""
    return bool(re.fullmatch(r"\d+\.\d+\.\d+", arch))


def sycl_target(arch: str) -> str:
    return "intel_gpu_" + re.sub(r"[-.]", "_", arch)


def build_flag(arch: str) -> str:
    return f"-fsycl-targets={sycl_target(arch)}"
