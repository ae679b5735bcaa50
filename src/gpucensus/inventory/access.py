"""Whether this process may open a device. sysfs shows cards that a container or a job was not given."""

from __future__ import annotations

from collections.abc import Sequence

from gpucensus.model.devices import View
from gpucensus.model.snapshot import Snapshot

from .facts import Claim

#: These list only what they could open. ROCm SMI reads sysfs, and NVML counts cards that it may not touch.
_PROVE_ACCESS = ("cuda", "hip", "hsa", "opencl", "level-zero", "vulkan")


def access_claim(snapshot: Snapshot, nodes: Sequence[str], views: Sequence[View], *, needs_kfd: bool) -> Claim:
    """Masks are not looked at here: `selection.masks` applies them."""
    for view in views:
        if view.api in _PROVE_ACCESS:
            return view.api, "granted"
    needed = [path for path in nodes if not path.startswith("/dev/dri/")]
    if needed:  # NVIDIA's own nodes: CUDA does without DRM
        needed.append("/dev/nvidiactl")
    else:
        needed = [path for path in nodes if "renderD" in path][:1] or list(nodes[:1])
        needed += ["/dev/kfd"] if needs_kfd else []

    found = [snapshot.node(path) for path in needed]
    for node in found:
        if node and node.usable is False and not (node.error == "ENOENT" and _made_on_demand(snapshot, node.path)):
            return f"{node.path}: {node.error}" if node.error else node.path, "denied"
    return "device nodes", "granted" if nodes and all(node and node.usable for node in found) else None


def _made_on_demand(snapshot: Snapshot, path: str) -> bool:
    """On a host, NVIDIA's libraries create their nodes at first use, so a missing one proves nothing."""
    return path.startswith("/dev/nvidia") and not snapshot.host.container
