"""What the filters leave, and what a program needs in order to see only that."""

from __future__ import annotations

from .base import Answer
from .devices import Device


class Removal(Answer):
    """A device that was not chosen."""

    device: str  # its id
    name: str
    filter: str  # the keyword that removed it, or "access"
    reason: str
    unknown: bool = False  # it might match, but the evidence does not say


class Matches(Answer):
    units: tuple[Device, ...]  # in the order of `--device`, else discrete cards first
    removed: tuple[Removal, ...]
    shortfall: str | None  # why these are not enough: there is none, fewer than `--count`, or a named one is missing
