"""The kernel's way to write a set of CPUs: `0-15,32-47`."""

from __future__ import annotations

from collections.abc import Iterable

_MOST_CPUS = 1 << 16


def parse_cpus(text: str) -> tuple[int, ...] | None:
    """None when the text is no such list."""
    cpus: list[int] = []
    for item in text.split(","):
        bounds = item.strip().split("-")
        if len(bounds) > 2 or not all(bound.isascii() and bound.isdigit() and len(bound) < 6 for bound in bounds):
            return None
        first, last = int(bounds[0]), int(bounds[-1])
        if not first <= last < _MOST_CPUS or len(cpus) > _MOST_CPUS:
            return None
        cpus += range(first, last + 1)
    return tuple(sorted(set(cpus)))


def format_cpus(cpus: Iterable[int]) -> str:
    runs: list[list[int]] = []
    for cpu in sorted(set(cpus)):
        if runs and runs[-1][1] == cpu - 1:
            runs[-1][1] = cpu
        else:
            runs.append([cpu, cpu])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)
