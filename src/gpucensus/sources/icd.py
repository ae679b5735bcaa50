"""OpenCL's manifests: the `.icd` files that tell a loader which drivers to load."""

from __future__ import annotations

import os
from collections.abc import Mapping

from gpucensus.model.base import Evidence

SYSTEM_FOLDER = "/etc/OpenCL/vendors"
_LINE_BYTES = 4096  # the longest path


class Manifest(Evidence):
    path: str
    library: str | None = None  # as the loader passes it to dlopen, with any stray blank; None: unreadable or empty
    meant: str | None = None  # without what an editor may have added: blanks, empty lines, a BOM, a carriage return


def read_folder(folder: str) -> tuple[Manifest, ...] | None:
    """In the directory's own order, which is the one that loaders use. None: the folder may not be read."""
    try:
        names = os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return ()
    except OSError:
        return None
    return tuple(read_manifest(os.path.join(folder, name)) for name in names if name.endswith(".icd"))


def read_manifest(path: str) -> Manifest:
    if not os.path.isfile(path):  # a pipe would block
        return Manifest(path)
    try:
        with open(path, "rb") as file:
            data = file.read(_LINE_BYTES)
    except OSError:
        return Manifest(path)
    text = os.fsdecode(data.partition(b"\0")[0])
    lines = (line.strip() for line in text.removeprefix("\ufeff").splitlines())
    return Manifest(path, text.partition("\n")[0] or None, next(filter(None, lines), None))


def configured(environment: Mapping[str, str | None]) -> tuple[Manifest, ...]:
    """The drivers that this environment names, under any loader. One that a variable names has that as its path."""
    files = (environment.get("OCL_ICD_FILENAMES") or "").split(os.pathsep)
    named = tuple(Manifest("OCL_ICD_FILENAMES", library, library) for library in files if library)
    folder = environment.get("OPENCL_VENDOR_PATH") or SYSTEM_FOLDER
    vendors = environment.get("OCL_ICD_VENDORS") or folder
    if vendors == folder or os.path.isdir(vendors) or vendors.endswith("/"):
        return named + (read_folder(vendors) or ())
    # ocl-icd also takes one manifest, or one library.
    if not vendors.endswith(".icd"):
        return (*named, Manifest("OCL_ICD_VENDORS", vendors, vendors))
    in_folder = os.path.join(folder, vendors)
    return (*named, read_manifest(in_folder if "/" not in vendors and os.path.exists(in_folder) else vendors))
