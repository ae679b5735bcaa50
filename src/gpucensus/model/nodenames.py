"""Names of cluster nodes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator


def natural_order(name: str) -> tuple[list[tuple[int, str]], str]:
    """A sort key that puts gpu9 before gpu10."""
    parts = re.split(r"([0-9]+)", name)
    return [(len(digits := part.lstrip("0")), digits) if odd % 2 else (0, part) for odd, part in enumerate(parts)], name


def fold_names(names: Iterable[str]) -> str:
    """As ClusterShell and Slurm write them: gpu[001-016,018],login. Only each name's last number is folded."""
    numbers: dict[tuple[str, str], list[str]] = {}
    for name in sorted(names, key=natural_order):
        *head, tail = re.split(r"([0-9]{1,18})", name)
        numbers.setdefault(("".join(head[:-1]), tail), []).extend(head[-1:] or [""])
    return ",".join(word for (stem, tail), found in numbers.items() for word in _folded(stem, found, tail))


def _folded(stem: str, numbers: list[str], tail: str) -> Iterator[str]:
    if "" in numbers:
        yield tail
    runs: list[list[str]] = []
    for number in filter(None, numbers):
        if runs and number == f"{int(runs[-1][-1]) + 1:0{len(runs[-1][0])}}":
            runs[-1][1:] = [number]
        else:
            runs.append([number])
    if ranges := ",".join(map("-".join, runs)):
        yield f"{stem}{ranges}{tail}" if ranges.isdigit() else f"{stem}[{ranges}]{tail}"
