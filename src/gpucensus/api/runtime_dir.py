"""The user's private folder for files that must outlive us: the program that we start, or a shell, reads them."""

from __future__ import annotations

import os
import stat

from gpucensus.model.errors import InputError


def runtime_dir() -> str:
    """Whoever can write here chooses the libraries that the user's programs load, so it must be the user's alone."""
    user = os.geteuid()
    base = os.environ.get("XDG_RUNTIME_DIR", "")
    # A job inherits the variable from the login node, where alone it exists, and su keeps the other user's.
    if _is_writable(base) and os.stat(base).st_uid == user:
        path = os.path.join(base, "gpucensus")
    else:
        base = os.environ.get("TMPDIR", "")
        path = os.path.join(base if _is_writable(base) else "/tmp", f"gpucensus-{user}")
    try:
        os.mkdir(path, 0o700)
    except FileExistsError:
        found = os.lstat(path)
        if found.st_uid != user:
            raise _refusal(path, "belongs to another user") from None
        if not stat.S_ISDIR(found.st_mode):
            raise _refusal(path, "is not a directory") from None
        if found.st_mode & 0o022:
            raise _refusal(path, "can be written by other users") from None
    return path


def _is_writable(folder: str) -> bool:
    return os.path.isabs(folder) and os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK)


def _refusal(path: str, why: str) -> InputError:
    return InputError(f"{path} {why}: remove it, or set XDG_RUNTIME_DIR to a directory of your own")
