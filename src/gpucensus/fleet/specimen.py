"""A machine, made ready to be compared."""

from __future__ import annotations

import zlib

from msgspec import msgpack

from gpucensus.diagnosis.diagnose import judge
from gpucensus.model.devices import Device
from gpucensus.model.snapshot import Snapshot
from gpucensus.selection.masks import inventory_of

from .coverage import narrowed
from .profile import profile_of


class Specimen:
    """Its evidence is seldom needed again, and a cluster can have thousands, so that is kept compressed."""

    def __init__(self, snapshot: Snapshot) -> None:
        inventory = inventory_of(snapshot)
        self.findings = judge(snapshot, inventory).findings
        self.profile = profile_of(snapshot, inventory, self.findings)
        self._packed = zlib.compress(msgpack.encode(snapshot), 1)
        self._found = {frozenset(self.profile.captured): frozenset(self.profile.findings)}

    def devices(self) -> tuple[Device, ...]:
        return inventory_of(self._snapshot()).devices

    def found_in(self, kinds: frozenset[str]) -> frozenset[str]:
        """The ids of the findings that these kinds of evidence give by themselves."""
        if kinds not in self._found:
            self._found[kinds] = frozenset(found.id for found in judge(narrowed(self._snapshot(), kinds)).findings)
        return self._found[kinds]

    def _snapshot(self) -> Snapshot:
        return msgpack.decode(zlib.decompress(self._packed), type=Snapshot)
