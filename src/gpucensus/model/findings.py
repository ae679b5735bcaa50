"""What `doctor`, `slurm verify` and `diff` conclude."""

from __future__ import annotations

from typing import Literal

from .base import Answer

#: error: a GPU that this user should have cannot compute through its vendor's main API.
#: warning: something is broken or lost, short of that. note: a harmless or deliberate state, explained.
Severity = Literal["error", "warning", "note"]


class Finding(Answer):
    id: str
    severity: Severity
    summary: str
    device: str | None = None  # set when it concerns exactly one
    devices: tuple[str, ...] = ()  # all that it concerns: one fault on eight cards is one finding
    evidence: tuple[str, ...] = ()
    fix: tuple[str, ...] = ()  # lines to paste into a shell; advice is a `#` comment
    confirmed: bool = False  # an experiment showed that the fix works
