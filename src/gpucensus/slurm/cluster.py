"""Gathering nodes' plans into one configuration, with equal nodes folded into host ranges."""

from __future__ import annotations

import re
from collections.abc import Mapping

from gpucensus.model.errors import InputError
from gpucensus.model.nodenames import natural_order
from gpucensus.model.slurm import Configuration

from .gres import Plan
from .hostlist import fold


def node_name(name: str) -> str:
    """The name, if it can stand in Slurm's files and commands as one node."""
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,254}", name) or name.upper() in ("DEFAULT", "ALL"):
        raise InputError(f"{name!r} cannot be the name of a Slurm node")
    return name


def for_cluster(plans: Mapping[str, Plan], failures: Mapping[str, str]) -> Configuration:
    gres: dict[tuple[str, ...], list[str]] = {}
    lines: dict[str, list[str]] = {}
    warnings: dict[str, list[str]] = {}
    for node in sorted(plans, key=natural_order):
        plan = plans[node]
        if plan.gres_lines:
            gres.setdefault(plan.gres_lines, []).append(node)
            lines.setdefault(plan.node_line, []).append(node)
        for warning in plan.warnings:
            warnings.setdefault(warning, []).append(node)
    reasons: dict[str, list[str]] = {}
    for node, reason in failures.items():
        reasons.setdefault(reason, []).append(node)
    folded = {group: fold(nodes) for group, nodes in gres.items()}
    return Configuration(
        tuple(f"NodeName={nodes} {line}" for group, nodes in folded.items() for line in group),
        tuple(f"NodeName={fold(nodes)} {line}" for line, nodes in lines.items()),
        tuple(f"{fold(nodes)}: {warning}" for warning, nodes in warnings.items()),
        tuple(f"{fold(nodes)}: {reason}" for reason, nodes in reasons.items()),
    )
