"""Judging a snapshot by all the rules."""

from __future__ import annotations

from typing import Any

from gpucensus.model.devices import Inventory
from gpucensus.model.findings import Diagnosis
from gpucensus.model.snapshot import Snapshot

from .rules import Rule, apply

RULES: tuple[Rule[Any], ...] = ()


def judge(snapshot: Snapshot, inventory: Inventory | None = None) -> Diagnosis:
    """`inventory` is the snapshot's, where the caller has it already."""
    return apply(RULES, snapshot)
