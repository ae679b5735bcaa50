"""From a product's name to its architecture, for when a runtime gives the name and cannot be trusted for the rest."""

from __future__ import annotations

import re
from functools import lru_cache

from .products import look_up
from .tables import _read


@lru_cache(maxsize=256)
def arch_of_name(vendor_id: int, name: str) -> str | None:
    """What all products of this name agree on. Letter case, the maker's name and a suffix such as OAM do not count."""
    words = re.sub(r"(?i)^AMD |\(TM\)| Graphics$", "", " ".join(name.split()))
    if not re.search(r"\d{2}", words):
        return None  # "Radeon Graphics" is any of a dozen chips
    row = rf"(?mi)^{vendor_id:04x}:([0-9a-f]{{4}})\S*\t\S*\t\S*\t(?:AMD )?{re.escape(words)}(?:[\t /]|$)"
    archs = {look_up(vendor_id, int(device, 16)).arch for device in re.findall(row, _read("products.tsv"))}
    return archs.pop() if len(archs) == 1 else None
