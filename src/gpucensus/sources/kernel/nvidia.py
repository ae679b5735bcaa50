"""/proc/driver/nvidia."""

from __future__ import annotations

import re
from collections.abc import Collection

from gpucensus.model.address import address_order, parse_address
from gpucensus.model.kernel import MigInstance, NvidiaDriver, NvidiaGpu

from ..roots import Root, printable, to_number

PROC = "/proc/driver/nvidia"


def read_nvidia(root: Root, *, spared: Collection[str] = (), stuck: bool = False) -> NvidiaDriver | None:
    """Reading a card's `information` calls into the driver: it wakes the card, and hangs when the driver does.

    So it is left alone for the cards in `spared`, and for all when the driver is known to be `stuck`.
    """
    if root.names(PROC) is None:
        return None
    banner = (root.text(f"{PROC}/version") or "").partition("\n")[0]
    version = re.search(r" ([0-9]+\.[0-9]+(?:\.[0-9]+)?)(?: |$)", banner)
    names = root.names(f"{PROC}/gpus")
    folders = {address: f"{PROC}/gpus/{name}" for name in names or () if (address := parse_address(name))}
    gpus = tuple(
        NvidiaGpu(address) if stuck or address in spared else _gpu(root, address, folders[address])
        for address in sorted(folders, key=address_order)
    )
    return NvidiaDriver(
        version=version[1] if version else None,
        open_module="Open Kernel Module" in banner if version else None,
        gpus=None if names is None else gpus,
        mig_instances=_mig_instances(root),
        stuck=stuck,
    )


def _gpu(root: Root, address: str, folder: str) -> NvidiaGpu:
    fields = root.fields(f"{folder}/information", ":")

    def known(key: str) -> str | None:
        # The driver prints question marks for what it could not get from the card.
        return None if "?" in fields.get(key, "") else printable(fields.get(key))

    return NvidiaGpu(
        pci=address,
        name=known("Model"),
        uuid=known("GPU UUID"),
        minor=to_number(fields.get("Device Minor")),
        firmware=known("Video BIOS"),
        excluded={"Yes": True, "No": False}.get(fields.get("GPU Excluded") or fields.get("Blacklisted", "")),
    )


def _mig_instances(root: Root) -> tuple[MigInstance, ...] | None:
    top = f"{PROC}/capabilities"
    if root.names(top) is None:
        return None

    def minors(*folders: str) -> tuple[int, ...]:
        found = (to_number(root.fields(f"{folder}/access", ":").get("DeviceFileMinor")) for folder in folders)
        return tuple(minor for minor in found if minor is not None)

    return tuple(
        MigInstance(gpu, gi, ci, minors(f"{top}/gpu{gpu}/mig/gi{gi}", f"{top}/gpu{gpu}/mig/gi{gi}/ci{ci}"))
        for gpu in root.numbered(top, "gpu")
        for gi in root.numbered(f"{top}/gpu{gpu}/mig", "gi")
        for ci in root.numbered(f"{top}/gpu{gpu}/mig/gi{gi}", "ci")
    )
