"""Facts that a live source reads at once, and that a ticket shows in two places."""

from __future__ import annotations

import posixpath

from msgspec.structs import replace

from gpucensus.model.snapshot import Snapshot
from gpucensus.model.system import Library, Manifest

_ABOUT_VERSIONS = (35, 222)  # cudaErrorInsufficientDriver and cudaErrorUnsupportedPtxVersion


def linked(snapshot: Snapshot) -> Snapshot:
    return _without_idle_compiler(_with_libraries_found(snapshot))


def _without_idle_compiler(snapshot: Snapshot) -> Snapshot:
    """An installed nvcc need not have built anything. Only an error about a toolkit's version suggests that it did."""
    if any(probe.api == "cuda" and probe.error and probe.error.code in _ABOUT_VERSIONS for probe in snapshot.probes):
        return snapshot
    return replace(snapshot, programs=tuple(program for program in snapshot.programs if program.name != "nvcc"))


def _with_libraries_found(snapshot: Snapshot) -> Snapshot:
    system = snapshot.system
    by_file: dict[str, Library] = {}
    for library in system.libraries:
        by_file.setdefault(library.name, library)
        if library.path:
            by_file |= {library.path: library, posixpath.basename(library.path): library}
    manifests = tuple(_resolved(each, by_file.get(each.library or "")) for each in _named(system.manifests))
    return replace(snapshot, system=replace(system, manifests=manifests))


def _named(manifests: tuple[Manifest, ...]) -> list[Manifest]:
    """`cat *` shows the files' lines in the order in which `ls` shows their names."""
    nameless = [each for each in manifests if "*" in each.path]
    folders = {posixpath.dirname(each.path) for each in nameless}
    unread = [each for each in manifests if each.library is None and posixpath.dirname(each.path) in folders]
    if len(nameless) != len(unread):
        return list(manifests)
    libraries = {file.path: line.library for file, line in zip(unread, nameless, strict=True)}
    return [replace(each, library=libraries.get(each.path, each.library)) for each in manifests if "*" not in each.path]


def _resolved(manifest: Manifest, library: Library | None) -> Manifest:
    return replace(manifest, found=library.path is not None, real=library.real) if library else manifest
