"""Several files of one machine, as one snapshot."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from gpucensus.model.errors import InputError
from gpucensus.model.kernel import DeviceNode, DrmNode, KfdNode, NvidiaGpu, PciFunction
from gpucensus.model.probes import Probe
from gpucensus.model.snapshot import Snapshot

#: Records that describe one thing when this field is equal, and the fields on which they must then agree.
_IDENTITIES: dict[type, tuple[str, tuple[str, ...]]] = {
    PciFunction: ("address", ("vendor_id", "device_id", "unique_id")),
    NvidiaGpu: ("pci", ("uuid",)),
    KfdNode: ("number", ("device_id",)),
    DrmNode: ("name", ()),
    DeviceNode: ("path", ()),
}


def merge(snapshots: Sequence[Snapshot]) -> Snapshot:
    """A later value replaces an earlier one, except that each API's answers are all kept."""
    merged: Snapshot = reduce(_merge, snapshots)
    return merged


def _merge(old: Any, new: Any) -> Any:
    if old is None or new is None:
        return new if old is None else old
    if isinstance(old, Struct):
        fields = {name: _merge(value, getattr(new, name)) for name, value in asdict(old).items()}
        if "complete" in fields:
            fields["complete"] = old.complete or new.complete  # type: ignore[attr-defined]
        return type(old)(**fields)
    if isinstance(old, dict):
        return old | new
    if isinstance(old, tuple):
        return _merge_lists(old, new)
    return new


def _merge_lists(old: tuple[Any, ...], new: tuple[Any, ...]) -> tuple[Any, ...]:
    if not old or not new:
        return old or new
    if isinstance(old[0], Probe):
        return old + tuple(probe for probe in new if probe not in old)
    if type(old[0]) not in _IDENTITIES:
        return new
    key, fixed = _IDENTITIES[type(old[0])]
    records = {getattr(record, key): record for record in old}
    for record in new:
        known = records.get(name := getattr(record, key))
        if any(len({getattr(known, field, None), getattr(record, field)} - {None}) > 1 for field in fixed):
            raise InputError(f"the input is ambiguous: it shows two different cards at {name}, so two machines")
        records[name] = _merge(known, record)
    return tuple(records.values())
