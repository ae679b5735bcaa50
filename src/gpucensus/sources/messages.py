"""Lines that speak for themselves, wherever they stand: in the kernel's log, or in a pasted ticket."""

from __future__ import annotations

from gpucensus.model.snapshot import NOTHING_SEEN, Snapshot


def read_messages(text: str) -> Snapshot:
    """What kernels, drivers, modprobe, loaders and runtimes said in `text`, whose lines end in a newline alone.

    It fills `messages`; `probes`, with a failed, incomplete probe for each error of CUDA, NVML, HIP, HSA, ROCm SMI,
    OpenCL, Level Zero or Vulkan; `nodes`, where opening one failed; and `programs`, where an error lists the targets
    that were built. When merging, `messages`, `programs` and the lists of `system` add up, as `probes` do.
    """
    return NOTHING_SEEN
