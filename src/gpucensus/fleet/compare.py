"""How a machine departs from a reference. One cause is told once: a lost card is not also lost from each API."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from gpucensus.model.comparison import Comparison, Difference
from gpucensus.model.errors import InputError
from gpucensus.model.findings import Finding
from gpucensus.model.probes import Api
from gpucensus.model.snapshot import Snapshot

from .coverage import BUS, DRIVERS
from .pairing import is_another_model, pair
from .profile import Answer, Card, Fact, Facts
from .specimen import Specimen
from .wording import API_TITLES, NOUNS, count, listed

ICD_ORDER = "icd-order-unstable"

#: Drivers reserve different amounts, and each API reports what is left in its own way.
_MEMORY_TOLERANCE = 0.03
_STATES = {"ok": "working", "absent": "not installed", "failed": "failing", "crashed": "crashing", "timeout": "hanging"}


def compare(reference: Snapshot, other: Snapshot) -> Comparison:
    base, specimen = Specimen(reference), Specimen(other)
    ours, theirs = specimen.profile, base.profile
    found = sorted(differences(base, specimen), key=lambda difference: difference.severity == "note")
    shared = set(ours.captured) & set(theirs.captured) or ours.answers.keys() & theirs.answers.keys()
    if not (found or shared or (ours.cards and theirs.cards)):
        held = [listed(profile.captured) or "too little" for profile in (theirs, ours)]
        raise InputError(f"there is nothing to compare: the first shows {held[0]}, and the second {held[1]}")
    ids = {difference.id for difference in found}
    findings = [finding for finding in specimen.findings if finding.id in ids]
    findings += [_icd_order_finding(difference) for difference in found if difference.id == ICD_ORDER]
    return Comparison(tuple(found), tuple(findings), not_compared(base, specimen))


def not_compared(one: Specimen, other: Specimen) -> tuple[str, ...]:
    kinds = Counter([*one.profile.captured, *other.profile.captured])
    return tuple(kind for kind, sides in kinds.items() if sides == 1)


def differences(reference: Specimen, specimen: Specimen) -> Iterator[Difference]:
    """Lazily, for the caller who only asks whether there is one."""
    return _Differ(reference, specimen).all()


def _icd_order_finding(difference: Difference) -> Finding:
    return Finding(
        ICD_ORDER,
        "warning",
        "The same OpenCL platforms come in another order, so one platform number means different devices. "
        "The loader follows the order of a folder's entries, which equal installs do not share.",
        evidence=(f"first: {difference.reference}", f"second: {difference.value}"),
        fix=(
            "# Choose the platform by its name, or start the program with the order that it expects:",
            "gpucensus run --platform NAME -- PROGRAM",
        ),
    )


def _change(id: str, title: str, value: str, reference: str, *, harmless: bool = False) -> Difference:
    return Difference(id, _severity(harmless), f"{title} {value}, not {reference}", (), value, reference)


def _severity(harmless: bool) -> Literal["warning", "note"]:
    return "note" if harmless else "warning"


def _changed(ours: Facts, theirs: Facts) -> Iterator[tuple[str, Fact, Fact]]:
    for title, fact in ours.items():
        other = theirs.get(title)
        if other and other.value != fact.value:
            near = fact.size and other.size and abs(fact.size - other.size) < _MEMORY_TOLERANCE * other.size
            if not near:
                yield title, fact, other


class _Differ:
    def __init__(self, reference: Specimen, specimen: Specimen) -> None:
        self._reference, self._specimen = reference, specimen
        self._ours, self._theirs = specimen.profile, reference.profile
        self._pairs = pair(self._ours.cards, self._theirs.cards)
        self._cards = [(self._ours.cards[a], self._theirs.cards[b]) for a, b in self._pairs.items()]
        self._moved = [(a, b) for a, b in self._cards if a.slot and b.slot and a.slot != b.slot]
        self._recounted: set[str] = set()  # the APIs whose other number of devices has been explained
        self._drivers: set[tuple[str, str]] = set()  # the changes of driver version that have been told

    def all(self) -> Iterator[Difference]:
        yield from self._presence()
        yield from self._card_changes()
        yield from self._peers()
        for api in self._ours.answers:
            if api in self._theirs.answers:
                yield from self._api(api, self._ours.answers[api], self._theirs.answers[api])
        yield from self._changes(self._ours.facts, self._theirs.facts)
        yield from self._findings()
        if self._moved:
            moves = listed([f"{ours.slot} for {theirs.slot}" for ours, theirs in self._moved], most=4)
            title = "another slot" if len(self._moved) == 1 else "other slots"
            yield Difference("slot", "note", f"{title}: {moves}", tuple(card.label for card, _ in self._moved))

    def _presence(self) -> Iterator[Difference]:
        paired = set(self._pairs.values())
        missing = _absent([c for place, c in enumerate(self._theirs.cards) if place not in paired], self._ours.captured)
        extra = _absent([c for n, c in enumerate(self._ours.cards) if n not in self._pairs], self._theirs.captured)
        for kind, noun in NOUNS.items():
            lost, gained = ([card for card in cards if card.kind == kind] for cards in (missing, extra))
            common = sum(card.kind == kind for card, _ in self._cards)
            if len(lost) != len(gained):
                ours, theirs = common + len(gained), common + len(lost)
                yield Difference("device-count", "warning", f"{count(ours, noun)}, not {theirs}", (), str(ours), str(theirs))
            yield from self._unmatched("device-missing", lost, "missing", "from", self._ours.captured)
            yield from self._unmatched("device-extra", gained, "extra", "in", self._theirs.captured)

    def _unmatched(self, id: str, cards: list[Card], word: str, near: str, lists: Sequence[str]) -> Iterator[Difference]:
        moved = {card.name for cards_moved in self._moved for card in cards_moved}
        alike: dict[tuple[str, str], list[Card]] = {}
        for card in cards:
            self._recounted.update(card.witnesses)
            proof = [witness for witness in card.witnesses if witness in lists]
            place = "" if proof[0] in (BUS, DRIVERS) else f" {near} {listed(proof)}"
            alike.setdefault((card.name, place), []).append(card)
        mixed = len({card.name for card in (*self._ours.cards, *self._theirs.cards) if card.kind == "gpu"}) > 1
        for (name, place), same in alike.items():
            # Where its like sit in other slots, or in none that is known, nothing says which of them this is.
            slots = [card.slot for card in same if card.slot and name not in moved]
            slots = slots if len(slots) == len(same) and all(a.slot and b.slot for a, b in self._cards) else []
            subject = listed(slots) or f"{len(same)} x {name}"
            subject += f" ({name})" if slots and (mixed or same[0].kind != "gpu" or not self._cards) else ""
            yield Difference(id, "warning", f"{subject} {'is' if len(same) == 1 else 'are'} {word}{place}", tuple(slots))

    def _card_changes(self) -> Iterator[Difference]:
        changes: dict[Difference, list[Card]] = {}
        for ours, theirs in self._cards:
            if is_another_model(ours, theirs):
                names = [c.name if ours.name != theirs.name else f"{c.name} ({c.type}, {c.pci_id})" for c in (ours, theirs)]
                changes.setdefault(_change("device-type", "model", *names), []).append(ours)
                self._recounted.update(ours.witnesses, theirs.witnesses)
                continue
            for title, fact, other in _changed(ours.facts, theirs.facts):
                change = _change(fact.id, title, fact.value, other.value, harmless=fact.harmless)
                changes.setdefault(change, []).append(ours)
                if fact.id == "partitions":
                    self._recounted.update(ours.witnesses, theirs.witnesses)
                elif fact.id == "driver-version":
                    self._drivers.add((fact.value, other.value))
        for change, cards in changes.items():
            summary = f"{change.summary}, on {self._name(cards)}"
            yield Difference(change.id, change.severity, summary, _labels(cards), change.value, change.reference)

    def _peers(self) -> Iterator[Difference]:
        """Only between cards that both machines have."""
        back = {theirs: ours for ours, theirs in self._pairs.items()}
        changes: dict[tuple[int, int], list[str]] = {}
        for place, (card, other) in zip(self._pairs, self._cards, strict=True):
            if card.peers is None or other.peers is None:
                continue
            expected = {back[peer]: links for peer, links in other.peers.items() if peer in back}
            for peer in sorted(card.peers.keys() | expected.keys()):
                links = card.peers.get(peer, 0), expected.get(peer, 0)
                if peer in self._pairs and links[0] != links[1]:
                    ends = [self._ours.cards[end].label for end in sorted((place, peer))]
                    changes.setdefault(links, []).append(" to ".join(ends))
        for (ours, theirs), routes in changes.items():
            summary = f"{count(ours, 'direct link')}, not {theirs}, from {listed([*dict.fromkeys(routes)], most=4)}"
            ends = [end for route in routes for end in route.split(" to ")]
            yield Difference("peer-links", "warning", summary, tuple(dict.fromkeys(ends)), str(ours), str(theirs))

    def _api(self, api: Api, ours: Answer, theirs: Answer) -> Iterator[Difference]:
        title = API_TITLES[api]
        if ours.status != theirs.status or (ours.error and theirs.error and ours.error != theirs.error):
            states = [_STATES[side.status] + (f" ({side.error})" if side.error else "") for side in (ours, theirs)]
            summary = f"{title} is {states[0]}, instead of {states[1]}"
            yield Difference("api-status", "warning", summary, (), ours.status, theirs.status)
        elif ours.status == "ok":
            yield from self._visibility(title, ours, theirs)
            if ours.platforms is not None and theirs.platforms is not None:
                yield from _platforms(api, ours, theirs)
            for name, number in ours.counts.items():
                if theirs.counts.get(name, number) != number and title not in self._recounted:
                    subject = f"{title} platform {name}" if name else title
                    summary = f"{subject} lists {count(number, 'device')}, not {theirs.counts[name]}"
                    yield Difference("api-device-count", "warning", summary, (), str(number), str(theirs.counts[name]))
        yield from self._changes(ours.facts, theirs.facts)

    def _visibility(self, title: str, ours: Answer, theirs: Answer) -> Iterator[Difference]:
        for seen, verb in ((False, "does not see"), (True, "also sees")):
            places = [a for a, b in self._pairs.items() if (ours.seen.get(a), theirs.seen.get(b)) == (seen, not seen)]
            if cards := [self._ours.cards[place] for place in places]:
                self._recounted.add(title)
                yield Difference("api-visibility", "warning", f"{title} {verb} {self._name(cards)}", _labels(cards))
        back, both = {b: a for a, b in self._pairs.items()}, set(ours.order)
        expected = [back[place] for place in theirs.order if back.get(place) in both]
        both = set(expected)
        if (order := [place for place in ours.order if place in both]) != expected:
            value, reference = (" ".join(map(str, places)) for places in (order, expected))
            yield _change("api-device-order", f"{title} takes the cards in the order", value, reference, harmless=True)

    def _changes(self, ours: Facts, theirs: Facts) -> Iterator[Difference]:
        for title, fact, other in _changed(ours, theirs):
            # NVIDIA's libraries and packages carry the driver's version, and follow it.
            if not any(fact.value.replace(new, old) == other.value for new, old in self._drivers):
                yield _change(fact.id, title, fact.value, other.value, harmless=fact.harmless)

    def _findings(self) -> Iterator[Difference]:
        ours, theirs = self._ours.findings, self._theirs.findings
        shared = frozenset(self._ours.captured) & frozenset(self._theirs.captured)
        for id, (severity, places) in ours.items():
            cards = [self._ours.cards[place] for place in places]
            where = f" on {self._name(cards)}" if cards else ""
            if id not in theirs:
                if id in self._specimen.found_in(shared) and id not in self._reference.found_in(shared):
                    yield Difference(id, _severity(severity == "note"), f"{severity} {id}{where}", _labels(cards), severity)
            elif self._ours.captured == self._theirs.captured:
                grade, others = theirs[id]
                elsewhere = {self._pairs[n] for n in places if n in self._pairs} != {*others} & {*self._pairs.values()}
                if severity != grade or elsewhere:
                    there = listed([self._theirs.cards[place].label for place in others])
                    summary = f"{severity} {id}{where}, instead of {grade}{there and f' on {there}'}"
                    yield Difference(id, _severity(severity == grade == "note"), summary, _labels(cards), severity, grade)
        for id, (grade, _) in theirs.items():
            if id not in ours and id in self._reference.found_in(shared) and id not in self._specimen.found_in(shared):
                yield Difference(id, _severity(grade == "note"), f"free of the {grade} {id}", reference=grade)

    def _name(self, cards: list[Card]) -> str:
        gpus = sum(card.kind == "gpu" for card in self._ours.cards)
        if len(cards) == gpus > 2 and all(card.kind == "gpu" for card in cards):
            return f"all {gpus} GPUs"
        return listed(_labels(cards))


def _absent(cards: list[Card], lists: Sequence[str]) -> list[Card]:
    """Those that the other machine would have shown, if it had them."""
    return [card for card in cards if any(witness in lists for witness in card.witnesses)]


def _labels(cards: Iterable[Card]) -> tuple[str, ...]:
    return tuple(card.label for card in cards)


def _platforms(api: Api, ours: Answer, theirs: Answer) -> Iterator[Difference]:
    here, there = ours.platforms or (), theirs.platforms or ()
    noun = f"{API_TITLES[api]} {'platform' if api == 'opencl' else 'driver'}"
    for name in Counter(there) - Counter(here) if ours.complete else ():
        yield Difference("platform-missing", "warning", f"{noun} {name} is missing", reference=name)
    for name in Counter(here) - Counter(there) if theirs.complete else ():
        yield Difference("platform-extra", "warning", f"{noun} {name} is extra", value=name)
    both = set(here) & set(there)
    orders = [[name for name in dict.fromkeys(names) if name in both] for names in (here, there)]
    if api == "opencl" and (orders[0] != orders[1] or (here != there and sorted(here) == sorted(there))):
        value, reference = ", ".join(here), ", ".join(there)
        summary = f"OpenCL platforms come in the order ({value}), not ({reference})"
        yield Difference(ICD_ORDER, "warning", summary, (), value, reference)
