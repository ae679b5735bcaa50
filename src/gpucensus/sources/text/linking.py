"""Facts that a live source reads at once, and that a ticket shows in two places."""

from __future__ import annotations

import posixpath

from msgspec.structs import replace

from gpucensus.model.snapshot import Snapshot
from gpucensus.model.system import Library, Manifest


def linked(snapshot: Snapshot) -> Snapshot:
    """Says of each manifest whether its library exists."""
    system = snapshot.system
    by_file: dict[str, Library] = {}
    for library in system.libraries:
        by_file.setdefault(library.name, library)
        if library.path:
            by_file |= {library.path: library, posixpath.basename(library.path): library}
    manifests = tuple(_resolved(manifest, by_file.get(manifest.library or "")) for manifest in system.manifests)
    return replace(snapshot, system=replace(system, manifests=manifests))


def _resolved(manifest: Manifest, library: Library | None) -> Manifest:
    return replace(manifest, found=library.path is not None, real=library.real) if library else manifest
