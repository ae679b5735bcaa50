"""This machine's GPU files under /dev, and whether this process may use them."""

from __future__ import annotations

import errno
import os
import stat

from gpucensus.model.kernel import DeviceNode
from gpucensus.model.snapshot import Snapshot

from ..roots import ThisMachine

_SHARED = ("/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/kfd", "/dev/dxg")


def read_nodes(seen: Snapshot) -> tuple[DeviceNode, ...]:
    """The nodes that exist, and those that the kernel's other files say should."""
    paths = [*_SHARED, *(f"/dev/dri/{node.name}" for node in seen.drm or ())]
    paths += [f"/dev/dri/renderD{node.render_minor}" for node in seen.kfd or () if node.render_minor]
    paths += [f"/dev/nvidia{minor}" for minor in ThisMachine().numbered("/dev", "nvidia")]
    if seen.nvidia:
        paths += [f"/dev/nvidia{gpu.minor}" for gpu in seen.nvidia.gpus or () if gpu.minor is not None]
        for instance in seen.nvidia.mig_instances or ():
            paths += [f"/dev/nvidia-caps/nvidia-cap{minor}" for minor in instance.capability_minors]
    return tuple(_node(path) for path in dict.fromkeys(paths))


def _node(path: str) -> DeviceNode:
    try:
        status = os.stat(path)
    except OSError as error:
        return DeviceNode(path, usable=False, error=errno.errorcode.get(error.errno or 0))
    # Opening a node would wake its card. access(2) asks the same two guards: permissions, then the device cgroup.
    wanted = os.R_OK if path.startswith("/dev/nvidia-caps/") else os.R_OK | os.W_OK
    usable = os.access(path, wanted)
    return DeviceNode(
        path,
        usable=usable,
        error=None if usable else _refusal(path, wanted),
        mode=stat.S_IMODE(status.st_mode),
        group=_group_name(status.st_gid),
        gid=status.st_gid,
        major=os.major(status.st_rdev),
        minor=os.minor(status.st_rdev),
    )


def _refusal(path: str, wanted: int) -> str | None:
    """os.access drops the errno, which tells the two guards apart."""
    import ctypes

    ctypes.CDLL(None, use_errno=True).access(os.fsencode(path), wanted)
    return errno.errorcode.get(ctypes.get_errno())


def _group_name(gid: int) -> str | None:
    import grp

    try:
        return grp.getgrgid(gid).gr_name
    except KeyError:
        return None
