"""The OpenCL drivers that a program is shown, and their order. Loaders' own order differs between equal nodes."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence

from gpucensus.model.devices import Device, Inventory
from gpucensus.model.probes import Probe

from .filters import platform_matches

#: The canonical order, by a part of the library's name. Names tell enough, so no driver has to be loaded.
_DRIVERS = (
    ("nvidia", "nvidia"),
    ("amdocl", "amd"),
    ("igdrcl", "intel"),
    ("rusticl", "mesa"),
    ("mesaopencl", "mesa"),
    ("", "other"),
    ("intelocl.", "cpu"),
    ("pocl", "cpu"),
    ("intelocl_emu", "emulator"),
    ("oclgrind", "emulator"),
)


def canonical(libraries: Iterable[str], inventory: Inventory, chosen: Sequence[Device]) -> list[str]:
    """GPU vendors first, less those whose GPUs were all passed over. If the CPU was chosen, its drivers lead."""
    gpus = [unit for unit in chosen if unit.kind == "gpu"]
    passed_over = {card.vendor for card in inventory.gpus} - {unit.vendor for unit in gpus}
    kept = {library for library in libraries if _family(library) not in passed_over - {"mesa"}}
    return sorted(kept, key=lambda library: (not gpus and _family(library) != "cpu", *_order(library)))


def named(probe: Probe | None, wanted: Sequence[str]) -> tuple[list[str], list[str]]:
    """The libraries of the `wanted` platforms in that order, and the names that no platform answers to."""
    platforms = probe.platforms if probe else ()
    found = {
        name: sorted((one.library for one in platforms if one.library and platform_matches(one, name)), key=_order)
        for name in wanted
    }
    libraries = dict.fromkeys(library for name in wanted for library in found[name])
    return list(libraries), [name for name in wanted if not found[name]]


def ignores_masks(library: str) -> bool:
    return _family(library) == "mesa"


def _place(library: str) -> int:
    name = os.path.basename(library).lower()
    other = _DRIVERS.index(("", "other"))
    return next((place for place, (part, _) in enumerate(_DRIVERS) if part and part in name), other)


def _family(library: str) -> str:
    return _DRIVERS[_place(library)][1]


def _order(library: str) -> tuple[int, str, str]:
    return _place(library), os.path.basename(library).lower(), library
