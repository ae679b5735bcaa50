"""A card that is known by its name alone, as in a pasted `nvidia-smi`. The name can tell its architecture."""

from __future__ import annotations

import re
from functools import cache

from . import catalog
from .catalog.named import arch_of_name
from .catalog.tables import _read
from .catalog.vendors import AMD, NVIDIA

# The driver and pci.ids differ in these words, and none of them sets one architecture apart from another.
_PACKAGING = re.compile(
    r"\bmig .*|\b(?:nvidia|tesla|geforce|pcie|sxm\d?|hbm\w+|\d+ ?gb|laptop|mobile|gpu|with|max-q|design|generation)\b"
)


def product_named(vendor: str | None, name: str) -> catalog.Product | None:
    archs: set[str | None] = set()
    if vendor == "amd":
        archs = {arch_of_name(AMD, name)}
    elif vendor == "nvidia":
        archs = {catalog.look_up(NVIDIA, device).arch for device in _nvidia_devices().get(_essence(name), ())}
    arch = archs.pop() if len(archs) == 1 else None
    return catalog.Product(None, None, False, None, arch, None, None) if arch else None


def _essence(name: str) -> str:
    return " ".join(re.findall(r"[a-z0-9]+", _PACKAGING.sub(" ", name.lower())))


@cache
def _nvidia_devices() -> dict[str, list[int]]:
    found: dict[str, list[int]] = {}
    for device, names in re.findall(rf"\n{NVIDIA:04x}:(\w{{4}})\t\S*\t\S*\t([^\t\n]*)", _read("products.tsv")):
        if essence := _essence(names.partition(" / ")[0]):
            found.setdefault(essence, []).append(int(device, 16))
    return found
