"""Names of cluster nodes."""

from __future__ import annotations

import re


def natural_order(name: str) -> tuple[list[tuple[int, str]], str]:
    """A sort key that puts gpu9 before gpu10."""
    parts = re.split(r"([0-9]+)", name)
    return [(len(digits := part.lstrip("0")), digits) if odd % 2 else (0, part) for odd, part in enumerate(parts)], name
