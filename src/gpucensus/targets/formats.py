"""Targets in the words of compilers and build systems."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gpucensus.model.errors import InputError
from gpucensus.model.targets import Arch
from gpucensus.model.titles import VENDOR_TITLES

from . import amd, intel, nvidia

# fmt: off
# As of Kokkos 5.2.
_KOKKOS = {
    "sm_30": "KEPLER30", "sm_32": "KEPLER32", "sm_35": "KEPLER35", "sm_37": "KEPLER37", "sm_50": "MAXWELL50",
    "sm_52": "MAXWELL52", "sm_53": "MAXWELL53", "sm_60": "PASCAL60", "sm_61": "PASCAL61", "sm_70": "VOLTA70",
    "sm_72": "VOLTA72", "sm_75": "TURING75", "sm_80": "AMPERE80", "sm_86": "AMPERE86", "sm_87": "AMPERE87",
    "sm_89": "ADA89", "sm_90": "HOPPER90", "sm_100": "BLACKWELL100", "sm_103": "BLACKWELL103",
    "sm_120": "BLACKWELL120", "sm_121": "BLACKWELL121",
    "gfx906": "AMD_GFX906", "gfx908": "AMD_GFX908", "gfx90a": "AMD_GFX90A", "gfx940": "AMD_GFX940",
    "gfx942": "AMD_GFX942", "gfx950": "AMD_GFX950", "gfx1030": "AMD_GFX1030", "gfx1100": "AMD_GFX1100",
    "gfx1101": "AMD_GFX1101", "gfx1103": "AMD_GFX1103", "gfx1151": "AMD_GFX1151", "gfx1152": "AMD_GFX1152",
    "gfx1201": "AMD_GFX1201",
    "tgllp": "INTEL_GEN12LP", "rkl": "INTEL_GEN12LP", "adl-s": "INTEL_GEN12LP", "adl-p": "INTEL_GEN12LP",
    "adl-n": "INTEL_GEN12LP", "dg1": "INTEL_DG1", "acm-g10": "INTEL_DG2", "acm-g11": "INTEL_DG2",
    "acm-g12": "INTEL_DG2", "pvc": "INTEL_PVC",
}
# The list in MAGMA's CMakeLists.txt. It drops any other target without a word.
_MAGMA_AMD = frozenset(f"gfx{number}" for number in (
    "700", "701", "702", "703", "704", "705", "801", "802", "803", "805", "810", "900", "902", "904", "906", "908",
    "909", "90c", "1010", "1011", "1012", "1030", "1031", "1032", "1033",
))
# fmt: on
# Newer than the closed list of names in DPC++'s driver.
_BEYOND_SYCL = re.compile(r"sm_\d{3}.?|gfx(95.|115[2-9]|12[1-9].|1[3-9]..)")
_SPACK_MODES = ("gfx900:xnack-", "gfx906:xnack-", "gfx908:xnack-", "gfx90a:xnack-", "gfx90a:xnack+")


class Spelled(NamedTuple):
    lines: list[str]
    notes: list[str]


class _Format(NamedTuple):
    vendors: tuple[str, ...]
    lines: Callable[[str, list[Arch]], list[str]]  # for one vendor's targets
    mixes_vendors: bool = True
    shorten: Callable[[str], str] = str  # drops the features that the format has no word for
    joined: Callable[[list[str]], list[str]] = list  # all vendors' lines
    doubted: Callable[[str], object] = lambda arch: False  # whether the tool may not know a target
    doubt: str = ""  # the note on those


def spell(archs: Sequence[Arch], name: str) -> Spelled:
    """No line means that the format serves none of these GPUs. Raises `InputError` where it cannot express them."""
    form = _FORMATS[name]
    notes = [
        f"{name} does not build for {VENDOR_TITLES.get(found.vendor, found.vendor)} GPUs, so {found.arch} is left out"
        for found in archs
        if found.vendor not in form.vendors
    ]
    by_vendor: dict[str, dict[str, Arch]] = {}
    for found in archs:
        if found.vendor in form.vendors:
            if (short := form.shorten(found.arch)) != found.arch:
                notes.append(f"{name} cannot express {found.arch}, so it is given as {short}")
            by_vendor.setdefault(found.vendor, {})[short] = Arch(short, found.vendor, integrated=found.integrated)
    if len(by_vendor) > 1 and not form.mixes_vendors:
        choices = " or ".join(f"--vendor {vendor} ({', '.join(own)})" for vendor, own in by_vendor.items())
        raise InputError(f"{name} builds for one vendor at a time: choose {choices}")
    lines = [line for vendor, own in by_vendor.items() for line in form.lines(vendor, list(own.values()))]
    if doubted := [arch for own in by_vendor.values() for arch in own if form.doubted(arch)]:
        notes.append(form.doubt.format(", ".join(doubted)))
    return Spelled(form.joined(lines) if lines else [], notes)


def _without_modes(arch: str) -> str:
    return arch.partition(":")[0]


def _bare(arch: str) -> str:
    return arch.removesuffix("a") if arch.startswith("sm_") else _without_modes(arch)


def _joined(separator: str, archs: list[Arch]) -> str:
    return separator.join(found.arch.removeprefix("sm_") for found in archs)


def _offload_arch(vendor: str, archs: list[Arch]) -> list[str]:
    return [amd.build_flag(found.arch) for found in archs]


def _nvcc(vendor: str, archs: list[Arch]) -> list[str]:
    return [nvidia.build_flag(found.arch) for found in archs]


def _sycl(vendor: str, archs: list[Arch]) -> list[str]:
    return [intel.sycl_target(found.arch) if vendor == "intel" else f"{vendor}_gpu_{found.arch}" for found in archs]


def _cmake(vendor: str, archs: list[Arch]) -> list[str]:
    return [f"-DCMAKE_{'CUDA' if vendor == 'nvidia' else 'HIP'}_ARCHITECTURES={_joined(';', archs)}"]


def _torch(vendor: str, archs: list[Arch]) -> list[str]:
    if vendor == "amd":
        return [f"PYTORCH_ROCM_ARCH={_joined(';', archs)}"]
    capabilities = (capability for found in archs if (capability := nvidia.capability(found.arch)))
    return ["TORCH_CUDA_ARCH_LIST=" + ";".join(f"{n // 10}.{n % 10}{suffix}" for n, suffix in capabilities)]


def _magma(vendor: str, archs: list[Arch]) -> list[str]:
    return ["GPU_TARGET=" + " ".join(found.arch for found in archs)]


def _kokkos(vendor: str, archs: list[Arch]) -> list[str]:
    if vendor != "intel" and (unnamed := [found.arch for found in archs if found.arch not in _KOKKOS]):
        raise InputError(f"gpucensus knows of no Kokkos_ARCH option for {', '.join(unnamed)}")
    # INTEL_GEN is any Intel GPU, by JIT.
    options = {_KOKKOS.get(one.arch, "INTEL_GEN") + "_APU" * (one.arch == "gfx942" and one.integrated) for one in archs}
    if len(options) > 1:
        listed = ", ".join(found.arch for found in archs)
        raise InputError(f"kokkos builds for one architecture at a time, not {listed}: hide all but one with a mask")
    return [f"-DKokkos_ARCH_{options.pop()}=ON"]


def _spack(vendor: str, archs: list[Arch]) -> list[str]:
    return [("+cuda cuda_arch=" if vendor == "nvidia" else "+rocm amdgpu_target=") + _joined(",", archs)]


def _spack_shorten(arch: str) -> str:
    without_sramecc = ":".join(part for part in arch.split(":") if not part.startswith("sramecc"))
    return without_sramecc if without_sramecc in _SPACK_MODES else _without_modes(arch)


_BOTH = ("nvidia", "amd")
_FORMATS = {
    "clang": _Format(_BOTH, _offload_arch, mixes_vendors=False),
    "nvcc": _Format(("nvidia",), _nvcc),
    "hipcc": _Format(("amd",), _offload_arch),
    "sycl": _Format(
        (*_BOTH, "intel"),
        _sycl,
        shorten=_without_modes,
        joined=lambda targets: ["-fsycl-targets=" + ",".join(targets)],  # a second such flag would replace the first
        doubted=_BEYOND_SYCL.fullmatch,
        doubt="DPC++ may have no name for {}: if it refuses, give its triple and -Xsycl-target-backend --offload-arch",
    ),
    "cmake": _Format(_BOTH, _cmake),
    "torch": _Format(_BOTH, _torch),
    "magma": _Format(
        _BOTH,
        _magma,
        mixes_vendors=False,
        shorten=_bare,
        doubted=lambda arch: arch.startswith("gfx") and arch not in _MAGMA_AMD,
        doubt="some MAGMA releases silently skip {}: look at VALID_GFXS in its build files",
    ),
    "kokkos": _Format((*_BOTH, "intel"), _kokkos, mixes_vendors=False, shorten=_bare),
    "spack": _Format(_BOTH, _spack, mixes_vendors=False, shorten=_spack_shorten),
}
