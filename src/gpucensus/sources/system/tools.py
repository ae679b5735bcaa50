"""Asking the system's own programs what only they know."""

from __future__ import annotations

import os
import shutil
import subprocess


def output_of(command: list[str], timeout: float) -> str:
    """Empty if the program is not installed, or does not answer."""
    program = shutil.which(command[0], path="/usr/sbin:/usr/bin:/sbin:/bin") or shutil.which(command[0])
    if not program:
        return ""
    try:
        done = subprocess.run(
            [program, *command[1:]],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env={**os.environ, "LC_ALL": "C"},
            timeout=timeout,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.decode(errors="replace")
