"""A whole ticket: every reader is shown every block."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from gpucensus.model.snapshot import Snapshot

from .blocks import Block, split
from .cleaning import clean
from .fields import evidence
from .tools import amd_smi, clinfo, hwloc, lspci, nvidia_query, nvidia_smi, rocm_smi, rocminfo, vulkaninfo

_READERS: tuple[tuple[str, Callable[[Block], Iterable[Snapshot]]], ...] = (
    ("lspci", lspci.read),
    ("nvidia-smi", nvidia_smi.read),
    ("nvidia-smi", nvidia_query.read),
    ("rocm-smi", rocm_smi.read),
    ("amd-smi", amd_smi.read),
    ("rocminfo", rocminfo.read),
    ("clinfo", clinfo.read),
    ("vulkaninfo", vulkaninfo.read),
    ("hwloc XML", hwloc.read),
)
READABLE = tuple(dict.fromkeys(name for name, _ in _READERS))


def observations(text: str) -> Iterator[Snapshot]:
    """What each output shows, in the ticket's order."""
    for block in split(clean(text)):
        for name, read in _READERS:
            if found := list(read(block)):
                yield from found
                yield evidence(recognised=(name,))
