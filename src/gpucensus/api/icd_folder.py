"""A folder of manifests that gives every OpenCL loader the same drivers in the same order.

Loaders take manifests in the directory's order, which names do not decide. So the files are made empty, the directory
is listed, and only then is each given its driver.
"""

from __future__ import annotations

import binascii
import errno
import os
from collections.abc import Sequence

from gpucensus.sources.icd import read_folder

from .runtime_dir import runtime_dir

_ATTEMPTS = 100


def loader_variables(libraries: Sequence[str]) -> dict[str, str | None]:
    return {
        "OCL_ICD_VENDORS": _folder(libraries) + "/",  # the Khronos loader needs the slash
        "OCL_ICD_PLATFORM_SORT": "none",
        "OCL_ICD_FILENAMES": None,  # those would come first
    }


def _folder(libraries: Sequence[str]) -> str:
    """Equal lists share a folder. It appears whole and never changes, since programs may be reading it."""
    digest = binascii.crc32(os.fsencode("\n".join(libraries)))
    stem = os.path.join(runtime_dir(), f"opencl-{digest:08x}")
    for attempt in range(_ATTEMPTS):  # a cleaner of old files may have been at an earlier one
        path = f"{stem}-{attempt}"
        if not os.path.lexists(path):
            _publish(path, libraries)
        if [manifest.library for manifest in read_folder(path) or ()] == list(libraries):
            return path
    raise OSError(errno.ENOTSUP, "this file system does not keep the order of a directory", stem)


def _publish(path: str, libraries: Sequence[str]) -> None:
    draft = f"{path}.{os.urandom(8).hex()}"
    os.mkdir(draft, 0o700)
    try:
        for number in range(len(libraries)):
            open(os.path.join(draft, f"{number}.icd"), "xb").close()
        for name, library in zip(os.listdir(draft), libraries, strict=True):
            with open(os.path.join(draft, name), "wb") as manifest:
                manifest.write(os.fsencode(library) + b"\n")
        os.rename(draft, path)
    except OSError:
        if not os.path.isdir(path):  # else another process was first
            raise
    finally:
        if os.path.isdir(draft):
            for name in os.listdir(draft):
                os.unlink(os.path.join(draft, name))
            os.rmdir(draft)
