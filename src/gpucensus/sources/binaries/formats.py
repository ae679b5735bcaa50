"""One file: which format it has, and which of its sections hold GPU code."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpucensus.model.binaries import Binary, Code, Modules

from . import amd, clang, containers, nvidia
from .spans import Span

_BUNDLED = clang.BUNDLE_MAGIC.decode()  # followed by a target, this names a section of a relocatable object
# Names are matched by their first eight characters, since PE keeps no more.
_FATBINS, _RELOCATABLE, _BUNDLES, _OFFLOADING = ".nv_fatb", "__nv_rel", ".hip_fat", ".llvm.of"
_KPACK = (".rocm_kpack_ref", ".kpackrf")
_SECTIONS = (_FATBINS, _RELOCATABLE, _BUNDLES, _OFFLOADING, _BUNDLED, *_KPACK)
_TRIPLES = {"spir64_gen": "intel", "nvptx": "nvidia", "amdgcn": "amd"}
_INTERMEDIATE = {b"\x03\x02\x23\x07": "a bare SPIR-V module", b"BC\xc0\xde": "LLVM bitcode"}


class Unread(NamedTuple):
    """GPU code whose targets cannot be told."""

    why: str
    vendor: str | None = None


Found = Iterator[Modules | Unread]


def read_binary(file: Span, path: str, *, packaged: bool = False) -> Binary | None:
    """None if it has no format that can hold GPU code. Raises `Corrupt`."""
    found = _archive(file) if file.peek(0, 8) == containers.ARCHIVE_MAGIC else _single(file)
    if found is None and (not packaged or path.lower().endswith(".ptx")) and (code := nvidia.ptx(file)):
        found = [Modules((code,))]
    if found is None and not packaged and (what := _INTERMEDIATE.get(file.peek(0, 4))):
        found = [Unread(f"it is {what}, so its GPUs depend on what compiles it")]
    if found is None:
        return None
    counts: Counter[tuple[tuple[Code, ...], bool]] = Counter()
    unread: dict[str | None, str] = {}
    try:
        for item in found:
            if isinstance(item, Unread):
                unread[item.vendor] = item.why
            elif item.code:
                counts[item.code, item.empty] += 1
    except clang.Unsupported as error:
        unread[None] = f"it holds {error}, which this version of gpucensus cannot read"
    modules = tuple(Modules(code, count, empty) for (code, empty), count in counts.items())
    vendor = next(iter(unread)) if len(unread) == 1 else None
    return Binary(path, modules, "; ".join(unread.values()) or None, packaged, vendor)


def _archive(file: Span) -> Found:
    for member in containers.archive_members(file):
        yield from _single(member) or ()


def _single(file: Span) -> Iterable[Modules | Unread] | None:
    head = file.peek(0, len(clang.BUNDLE_MAGIC))
    if head.startswith(containers.ELF_MAGIC):
        return _elf(containers.Elf(file))
    if head.startswith(nvidia.FATBIN_MAGIC):
        return nvidia.fatbins(file)
    if head.startswith((clang.BUNDLE_MAGIC, clang.COMPRESSED_MAGIC)):
        return clang.bundles(file)
    if head.startswith(clang.OFFLOAD_MAGIC):
        return clang.offload_binaries(file)
    if head.startswith(containers.THIN_ARCHIVE_MAGIC):
        return [Unread("it is a thin archive, whose objects are kept elsewhere")]
    if head.startswith(b"MZ") and containers.is_pe(file):
        return _sections(containers.pe_sections(file, _SECTIONS))
    return None


def _elf(elf: containers.Elf) -> Found:
    sections = elf.sections(_SECTIONS)  # for a bare code object too: the table comes late, so this notices a cut
    if elf.machine == nvidia.CUDA_MACHINE:
        yield Modules((nvidia.cubin(elf),))
    elif elf.machine == amd.AMDGPU_MACHINE:
        yield Modules((amd.code_object(elf),))
    else:
        yield from _sections(sections)


def _sections(sections: list[containers.Section]) -> Found:
    linked: list[Modules] = []
    relocatable: list[Modules] = []
    bundled: dict[Code, None] = {}
    unnamed: dict[str, str] = {}
    for name, section in sections:
        if name.startswith(_KPACK):
            yield Unread("its GPU code is kept elsewhere, in kpack archives", "amd")
        elif name.startswith(_FATBINS):
            linked += nvidia.fatbins(section)
        elif name.startswith(_RELOCATABLE):
            relocatable += nvidia.fatbins(section)
        elif name.startswith(_BUNDLES):
            yield from clang.bundles(section)
        elif name.startswith(_OFFLOADING):
            yield from clang.offload_binaries(section)
        elif code := clang.code_named(name):
            bundled[code] = None
        else:
            unnamed |= {vendor: name.removeprefix(_BUNDLED) for triple, vendor in _TRIPLES.items() if triple in name}
    for vendor, target in unnamed.items():
        if vendor != "intel" or Code("spirv64", "spirv") not in bundled:  # SYCL falls back on its SPIR-V
            yield Unread(f"it holds code for {target}, which does not name its GPUs", vendor)
    yield from nvidia.after_linking(linked, relocatable)
    yield Modules(tuple(bundled))
