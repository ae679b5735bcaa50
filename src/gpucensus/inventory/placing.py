"""Deciding which card each API's device is. Never by name: one card has many names, and one name many cards."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from gpucensus.model.address import address_order
from gpucensus.model.devices import View
from gpucensus.model.probes import Api, ApiDevice
from gpucensus.model.reading import CUT_SHORT
from gpucensus.model.snapshot import Snapshot

from . import catalog
from .cards import Card, Sighting, bare, first_function, is_partitionable

_VENDOR_OF_API = {"nvml": "nvidia", "cuda": "nvidia", "hip": "amd", "hsa": "amd", "rsmi": "amd"}
_SOFTWARE = (
    "portable computing language",
    "oclgrind",
    "llvmpipe",
    "softpipe",
    "swiftshader",
    "emulation",
    "basic render",
)
_FIXED_ORDER = ("nvml", "rsmi")  # no mask changes their numbers
_MOST_MODELS = 64  # each is compared with every card
_MODEL = r"\b[A-Z]*\d+"
_HOST_BRIDGE = "0000:00:00.0"  # what CUDA reports for a Jetson's GPU
_RESERVED_FOR_GUESTS = ("vfio-pci", "pci-stub")


class Placing:
    """Adds each sighting to its card, and a card for each device that only the APIs know."""

    def __init__(self, snapshot: Snapshot, cards: list[Card]) -> None:
        self.cards = cards
        self.on_cpu: list[Sighting] = []
        self.unplaced: list[View] = []
        self._bus_complete = bool(snapshot.bus and snapshot.bus.complete)
        self._by_address = {card.pci: card for card in cards if card.pci}
        self._without_address = [card for card in cards if card.kfd and not card.pci]
        self._probes = snapshot.probes
        self._by_index: dict[tuple[Api, int | None], tuple[Card, Sighting]] = {}
        self._by_key: dict[tuple[str, object], Card | None] = {}
        for card in cards:
            self._learn(card, [("uuid", uuid) for uuid in card.uuids()])
            self._learn(card, [("render", minor) for minor in card.render_minors()])
            self._learn(card, [("minor", card.nvidia.minor if card.nvidia else None)])

        # The best evidence goes first, because each placing teaches keys that the next may need.
        sightings = sorted(_sightings(snapshot), key=lambda s: (not s.seen.pci, not s.seen.domain_known))
        left = [s for s in sightings if not self._place_by_key(s)]
        if len(models := _groups(left, by_model=True)) <= _MOST_MODELS:
            left = [s for group in models for s in self._place_by_likeness(group)]
        for group in _groups(left):
            self._place_by_elimination([s for s in group if not self._place_by_key(s) and not self._place_by_index(s)])

    def _learn(self, card: Card, keys: list[tuple[str, Any]]) -> None:
        for key in keys:
            # A key that two cards claim identifies neither.
            if key[1] is not None and self._by_key.setdefault(key, card) is not card:
                self._by_key[key] = None

    def _add(self, card: Card, sighting: Sighting, joined_by: str | None) -> None:
        if CUT_SHORT in (sighting.seen.name or "") and card.function and card.product():
            sighting = replace(sighting, seen=replace(sighting.seen, name=None))
        if sighting.view.api in _FIXED_ORDER and sighting.view.index is not None:
            self._by_index.setdefault((sighting.view.api, sighting.view.index), (card, sighting))
        card.sightings.append(replace(sighting, view=replace(sighting.view, joined_by=joined_by)))
        self._learn(card, [key for seen in (sighting.seen, *sighting.seen.partitions) for key in _keys(seen)])
        if sighting.seen.kind == "gpu" and card.kind == "accelerator" and sighting.view.api in _VENDOR_OF_API:
            card.kind = "gpu"

    def _add_card(self, sighting: Sighting, address: str | None = None) -> None:
        # KFD may have counted the card already, where grep dropped its address.
        unaddressed = (card for card in self._without_address if not card.sightings and _could_be(card, sighting))
        card = next((card for card in unaddressed if address and _agree(card.arch(), sighting.seen.arch)), None)
        if card is None:
            card = Card("accelerator" if sighting.seen.kind == "accelerator" else "gpu", sighting.vendor)
            self.cards.append(card)
        if address:
            card.pci, card.claimed_pci = (None, address) if self._bus_complete else (address, None)
            self._by_address[address] = card
        self._add(card, sighting, "pci" if address else "uuid" if sighting.seen.uuid else None)

    def _place_by_key(self, sighting: Sighting) -> bool:
        seen = sighting.seen
        if seen.kind == "cpu":
            return self._place_on_cpu(sighting)
        at_address = self._at_address(sighting)
        if len(at_address) == 1:
            self._add(at_address[0], sighting, "pci")
            return True
        for key in _keys(seen):
            card = self._by_key.get(key)
            # A driver that gives two addresses one UUID is wrong about the UUID.
            if card and _same_vendor(card, sighting) and not self._at_another_address(card, sighting):
                self._add(card, sighting, "uuid" if key[0] in ("uuid", "luid") else "node")
                return True
        if any(word in f"{sighting.view.platform} {seen.name}".lower() for word in _SOFTWARE):
            return self._place_on_cpu(sighting)
        if (
            seen.pci
            and not at_address
            and (seen.pci not in self._by_address)
            and not self._candidates_off_bus(sighting)
        ):
            self._add_card(sighting, first_function(seen.pci) if is_partitionable(seen.arch) else seen.pci)
            return True
        return False

    def _place_on_cpu(self, sighting: Sighting) -> bool:
        self.on_cpu.append(replace(sighting, view=replace(sighting.view, joined_by="kind")))
        return True

    def _at_address(self, sighting: Sighting) -> list[Card]:
        seen = sighting.seen
        if not seen.pci:
            return []
        for address in (seen.pci, first_function(seen.pci)) if sighting.vendor == "amd" else (seen.pci,):
            if seen.domain_known:
                found = [self._by_address[address]] if address in self._by_address else []
            else:
                found = [card for known, card in self._by_address.items() if known[-7:] == address[-7:]]
            found = found or [card for card in self.cards if any(f.address == address for f in card.virtual_functions)]
            if found := [card for card in found if _same_vendor(card, sighting)]:
                return found
        return []

    def _at_another_address(self, card: Card, sighting: Sighting) -> bool:
        """Whether this same API already put the card somewhere else."""
        return any(
            _speaker(other) == _speaker(sighting) and other.seen.pci and other.seen.pci != sighting.seen.pci
            for other in card.sightings
        )

    def _candidates_off_bus(self, sighting: Sighting) -> bool:
        """An address that the bus lacks may be a guest's view of a card that it does hold."""
        return self._bus_complete and any(card.function for card in self._candidates(sighting))

    def _candidates(self, sighting: Sighting) -> list[Card]:
        cards = [card for card in self.cards if _could_be(card, sighting)]
        return sorted(cards, key=lambda card: address_order(card.pci or ""))

    def _place_by_index(self, sighting: Sighting) -> bool:
        """Two outputs of one management tool number the cards alike, unless one of them saw fewer."""
        card, other = self._by_index.get((sighting.view.api, sighting.view.index), (None, None))
        if not card or not other or not _could_be(card, sighting) or not _agree(_model(other), _model(sighting)):
            return False
        one, two = self._probes[sighting.view.probe], self._probes[other.view.probe]
        if one.complete and two.complete and len(one.devices) != len(two.devices):
            return False
        self._add(card, sighting, "order")
        return True

    def _place_by_likeness(self, group: list[Sighting]) -> list[Sighting]:
        """Where as many cards as devices are of this very model. Returns those that are left."""
        group = [s for s in group if not self._place_by_key(s) and not self._place_by_index(s)]
        alike = [card for card in self._candidates(group[0]) if _is_alike(card, group[0])] if group else []
        if len(alike) != len(group):
            return group
        self._place_by_elimination(group, alike)
        return []

    def _place_by_elimination(self, group: list[Sighting], cards: list[Card] | None = None) -> None:
        """`group` is one API's equal devices, which it gives no usable key for."""
        if not group:
            return
        cards = cards or self._candidates(group[0])
        if 0 < len(cards) < len(group) and all(_can_split(card) for card in cards):  # these are its partitions
            for sighting in group:
                if len(cards) == 1:
                    self._add(cards[0], sighting, "elimination")
                else:
                    self.unplaced.append(sighting.view)
            return
        if len(group) < len(cards) or (len(group) > len(cards) and self._bus_complete and any(c.pci for c in cards)):
            self.unplaced += [sighting.view for sighting in group]
            return
        for card, sighting in zip(cards, group, strict=False):
            if len(group) == 1:
                self._add(card, sighting, "elimination")
            elif sighting.view.api == "nvml" and len(group) == len(cards):  # it lists cards in PCI order
                self._add(card, sighting, "order")
            else:
                self._add(card, _blurred(sighting, group), "elimination")
        for sighting in group[len(cards) :]:
            self._add_card(sighting)


def _sightings(snapshot: Snapshot) -> Iterator[Sighting]:
    for number, probe in enumerate(snapshot.probes):
        platforms = dict(enumerate(probe.platforms))
        for position, seen in enumerate(probe.devices):
            platform = None if seen.platform is None else platforms.get(seen.platform)
            view = View(
                api=probe.api,
                index=seen.index,
                platform=platform.name if platform else None,
                platform_index=seen.platform,
                name=seen.name or None,
                uuid=seen.uuid,
                arch=seen.arch,
                probe=number,
                position=position,
            )
            vendor = _VENDOR_OF_API.get(probe.api) or (catalog.vendor_key(seen.vendor_id) if seen.vendor_id else None)
            yield Sighting(
                view, replace(seen, pci=None) if seen.pci == _HOST_BRIDGE and seen.domain_known else seen, vendor
            )


def _keys(seen: ApiDevice) -> list[tuple[str, Any]]:
    keys = [
        ("uuid", seen.uuid and bare(seen.uuid)),
        ("luid", seen.luid),
        ("render", seen.render_minor),
        ("minor", seen.minor),
    ]
    return [key for key in keys if key[1] is not None]


def _speaker(sighting: Sighting) -> tuple[int, int | None]:
    """One speaker lists a card once, but several OpenCL platforms may list the same."""
    return sighting.view.probe, sighting.view.platform_index


def _groups(sightings: list[Sighting], *, by_model: bool = False) -> list[list[Sighting]]:
    """Devices that one speaker cannot tell apart. The best described come first, then the most."""
    groups: dict[object, list[Sighting]] = {}
    for sighting in sightings:
        seen = sighting.seen
        key = (_speaker(sighting), sighting.vendor, seen.kind, seen.device_id, seen.arch, seen.integrated)
        groups.setdefault((key, by_model and _model(sighting)), []).append(sighting)
    return sorted(groups.values(), key=lambda group: (group[0].seen.device_id is None, -len(group)))


def _same_vendor(card: Card, sighting: Sighting) -> bool:
    return _agree(card.vendor, sighting.vendor)


def _agree(one: object, other: object) -> bool:
    return one is None or other is None or one == other


def _could_be(card: Card, sighting: Sighting) -> bool:
    seen, function = sighting.seen, card.function
    if card.kind != (seen.kind or "gpu") or not _same_vendor(card, sighting):
        return False
    if function and (function.bound is False or function.driver in _RESERVED_FOR_GUESTS):
        return False
    if any(_speaker(other) == _speaker(sighting) for other in card.sightings):
        return False
    # NVIDIA's and AMD's own UUIDs are the same in every API, so another one is another card.
    known = {uuid for uuid in card.uuids() if seen.uuid and len(uuid) == len(bare(seen.uuid))}
    if known and seen.uuid and seen.uuid.startswith("GPU-") and bare(seen.uuid) not in known:
        return False
    product = card.product()
    same_id = card.pci is None or _agree(card.ids()[1], seen.device_id)
    return same_id and _agree(product.integrated if product else None, seen.integrated)


def _can_split(card: Card) -> bool:
    return bool(card.function) and (is_partitionable(card.arch()) or card.arch() == "pvc")


def _model(sighting: Sighting) -> str | None:
    """Only NVIDIA's names are exact enough to tell one card's model from another's: T4, A100, 4090."""
    name = sighting.seen.name or ""
    found = re.search(_MODEL, name) if sighting.view.api in ("nvml", "cuda") and CUT_SHORT not in name else None
    return found[0] if found else None


def _is_alike(card: Card, sighting: Sighting) -> bool:
    seen, product = sighting.seen, card.product()
    if seen.device_id is not None and card.ids()[1] is not None:
        return seen.device_id == card.ids()[1]
    if seen.arch and seen.arch == card.arch():
        return True
    models = re.findall(_MODEL, product.name or "") if product else []
    return _model(sighting) in {*models, *filter(None, map(_model, card.sightings))}


def _blurred(sighting: Sighting, group: list[Sighting]) -> Sighting:
    """What can be said of a card that is one of `group`, without knowing which."""
    shared = {
        field: getattr(sighting.seen, field)
        for field in ("name", "kind", "vendor_id", "device_id", "arch", "features", "memory", "driver_version")
        if all(getattr(other.seen, field) == getattr(sighting.seen, field) for other in group)
    }
    seen = ApiDevice(**shared)
    view = replace(sighting.view, index=None, position=None, uuid=None, name=seen.name or None)
    return Sighting(view, seen, sighting.vendor)
