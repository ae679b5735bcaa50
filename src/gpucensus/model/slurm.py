"""Evidence about Slurm on a node."""

from __future__ import annotations

from .base import Evidence


class Slurm(Evidence):
    version: str | None = None
