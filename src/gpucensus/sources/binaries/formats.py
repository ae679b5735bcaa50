"""One file: which format it has, and which of its sections hold GPU code."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from gpucensus.model.binaries import Binary, Code, Modules

from . import amd, clang, containers, nvidia
from .spans import Span

_BUNDLED = clang.BUNDLE_MAGIC.decode()  # followed by a target, this names a section of a relocatable object
# Names are matched by their first eight characters, since PE keeps no more.
_FATBINS, _RELOCATABLE, _BUNDLES, _OFFLOADING = ".nv_fatb", "__nv_rel", ".hip_fat", ".llvm.of"
_KPACK = (".rocm_kpack_ref", ".kpackrf")
_SECTIONS = (_FATBINS, _RELOCATABLE, _BUNDLES, _OFFLOADING, _BUNDLED, *_KPACK)

#: A reader yields the modules that it finds and, as text, why there may be more.
Found = Iterator[Modules | str]


def read_binary(file: Span, path: str, *, packaged: bool = False) -> Binary | None:
    """None if it has no format that can hold GPU code. Raises `Corrupt`."""
    found = _archive(file) if file.peek(0, 8) == containers.ARCHIVE_MAGIC else _single(file)
    if found is None and (not packaged or path.lower().endswith(".ptx")) and (code := nvidia.ptx(file)):
        found = [Modules((code,))]
    if found is None:
        return None
    counts: Counter[tuple[tuple[Code, ...], bool]] = Counter()
    unread = None
    try:
        for item in found:
            if isinstance(item, str):
                unread = item
            elif item.code:
                counts[item.code, item.empty] += 1
    except clang.Unsupported as error:
        unread = f"it holds {error}, which this version of gpucensus cannot read"
    modules = tuple(Modules(code, count, empty) for (code, empty), count in counts.items())
    return Binary(path, modules, unread, packaged)


def _archive(file: Span) -> Found:
    for member in containers.archive_members(file):
        yield from _single(member) or ()


def _single(file: Span) -> Iterable[Modules | str] | None:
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
        return ["it is a thin archive, whose objects are kept elsewhere"]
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
    for name, section in sections:
        if name.startswith(_KPACK):
            yield "its GPU code is kept elsewhere, in kpack archives"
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
        elif any(triple in name for triple in ("spir64_gen", "nvptx", "amdgcn")):
            yield f"it holds code for {name.removeprefix(_BUNDLED)}, which does not name its GPUs"
    yield from nvidia.after_linking(linked, relocatable)
    yield Modules(tuple(bundled))
