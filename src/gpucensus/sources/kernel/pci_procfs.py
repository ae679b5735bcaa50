"""/proc/bus/pci, which is all that an sosreport copies of the bus."""

from __future__ import annotations

import struct
from collections.abc import Iterator

from gpucensus.model.address import parse_address
from gpucensus.model.kernel import PciFunction
from gpucensus.model.limits import MIB

from ..roots import Root, printable
from .id_files import IdFiles

PROC = "/proc/bus/pci"
#: Of a configuration space: vendor, device, revision, class and the subsystem's two ids.
_HEADER = struct.Struct("<HH4xBxH32xHH")


def read_functions(root: Root, id_files: IdFiles, wanted: frozenset[int]) -> Iterator[PciFunction]:
    """Every function, with only its class unless that is `wanted`, and not even that if it is unreadable."""
    drivers = _drivers(root)
    for bus in root.names(PROC) or ():
        for name in root.names(f"{PROC}/{bus}") or ():
            if not (address := parse_address(f"{bus}:{name}")):
                continue
            header = (root.data(f"{PROC}/{bus}/{name}", _HEADER.size) or b"").ljust(_HEADER.size, b"\0")
            vendor, device, revision, pci_class, maker, model = _HEADER.unpack(header)
            if not vendor or vendor == pci_class == 0xFFFF:
                yield PciFunction(address)
            elif pci_class not in wanted:
                yield PciFunction(address, pci_class)
            elif vendor != 0xFFFF:  # else a virtual function, and nothing here says whose
                slot = int(address[-4:-2], 16) << 3 | int(address[-1])
                driver = drivers.get(f"{address[-7:-5]}{slot:02x}\t{vendor:04x}{device:04x}")
                yield PciFunction(
                    address,
                    pci_class,
                    vendor,
                    device,
                    revision,
                    maker,
                    model,
                    driver=printable(driver),
                    bound=None if driver is None else bool(driver),
                    listed_name=id_files.listed_name(vendor, device),
                    marketing_name=id_files.marketing_name(vendor, device, revision),
                )


def _drivers(root: Root) -> dict[str, str | None]:
    """By a line's first two columns, which lack the domain. "" is no driver, and None several answers."""
    drivers: dict[str, str | None] = {}
    for line in (root.text(f"{PROC}/devices", 8 * MIB) or "").splitlines():
        if len(columns := line.split()) >= 17:
            key, driver = "\t".join(columns[:2]), " ".join(columns[17:])
            drivers[key] = driver if drivers.get(key, driver) == driver else None
    return drivers
