"""Who and where: the host, the user, and the container around them."""

from __future__ import annotations

import os
import sys

from gpucensus.model.snapshot import Host

from .roots import Root, printable

_CONTAINER_FILES = {"/.singularity.d": "apptainer", "/run/.containerenv": "podman", "/.dockerenv": "docker"}


def this_host() -> Host:
    if sys.platform == "win32":
        import platform

        name, user = platform.node(), os.environ.get("USERNAME")
        return Host(printable(name), printable(user), "windows", platform.version(), platform.machine())
    system, name, kernel, _, machine = os.uname()
    return Host(printable(name), printable(_user()), system.lower(), kernel, machine, _container())


def saved_host(root: Root) -> Host:
    return Host(
        name=root.line("/proc/sys/kernel/hostname"),
        system="linux",
        kernel=root.line("/proc/sys/kernel/osrelease"),
        machine=root.line("/proc/sys/kernel/arch"),
    )


def _user() -> str | None:
    import pwd

    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return os.environ.get("USER")


def _container() -> str:
    if "KUBERNETES_SERVICE_HOST" in os.environ:
        return "kubernetes"
    marked = (engine for path, engine in _CONTAINER_FILES.items() if os.path.exists(path))
    return next(marked, printable(os.environ.get("container")) or "")  # noqa: SIM112 (systemd's convention)
