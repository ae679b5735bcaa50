"""Sharing a node's devices among the ranks of a parallel job."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from gpucensus.model.base import Answer
from gpucensus.model.devices import Device
from gpucensus.model.errors import InputError

from .cpus import local_cpus
from .runtimes import Environment

#: The local rank and the number of local ranks. Slurm comes last: under mpirun, its rank is that of the MPI daemon.
_LAUNCHERS = (
    ("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    ("SLURM_LOCALID", ""),
)

Share = tuple[Device, ...]


class Rank(Answer):
    number: int
    total: int  # on this node; a lower bound where the launcher does not tell


def local_rank(environment: Environment) -> Rank:
    for rank, total in _LAUNCHERS:
        if text := environment.get(rank):
            if (number := _number(text)) is None:
                raise InputError(f"{rank} must be a rank, not {text!r}")
            return Rank(number, max(number + 1, _number(environment.get(total) or "") or 0))
    raise InputError(f"--per-rank needs srun or mpirun: none of {', '.join(rank for rank, _ in _LAUNCHERS)} is set")


def _number(text: str) -> int | None:
    return int(text) if text.strip().isdecimal() and len(text) < 10 else None


def shares(units: Sequence[Device], size: int) -> list[Share]:
    return [tuple(units[start : start + size]) for start in range(0, len(units) - size + 1, size)]


def placement_matters(among: Sequence[Share]) -> bool:
    """Every rank gives the same answer. If it is no, rank r takes share r, and the ranks need not agree on anything."""
    return len({unit.local_cpus for share in among for unit in share}) > 1


def best_share(among: Sequence[Share], rank: Rank, affinity: Sequence[int], taken: Iterable[int]) -> int:
    """One that other ranks have not `taken`, then one that is local to all of the rank's CPUs, then the rank's own."""
    load, capacity = Counter(taken), -(-rank.total // len(among))

    def cost(index: int) -> tuple[bool, bool, int, int]:
        is_local = local_cpus(among[index]).issuperset(affinity)
        return load[index] >= capacity, not is_local, load[index], (index - rank.number) % len(among)

    return min(range(len(among)), key=cost)
