"""What matters about a machine, with nothing in it that always differs. A fact that was not seen is left out."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

from msgspec import Struct

from gpucensus.model.devices import Device, Inventory, View
from gpucensus.model.findings import Finding, Severity
from gpucensus.model.kernel import PciFunction
from gpucensus.model.probes import APIS, Api, Probe
from gpucensus.model.snapshot import Snapshot
from gpucensus.model.titles import API_TITLES, count

from .coverage import BUS, DRIVERS, captured

#: These name the job or the rank, not the machine.
_JOB_VARIABLES = ("SLURM_", "PBS_", "LSB_", "OMPI_", "MPI_")
_PARTITIONS = {"mig": "MIG instances", "compute": "partitions", "tile": "tiles"}


class Fact(Struct, frozen=True, gc=False):
    id: str  # of the difference that another value makes
    value: str
    harmless: bool = False
    size: int | None = None  # the value as a number, where sources differ by a little


#: By title, as in "link width".
Facts = dict[str, Fact]


class Card(Struct, frozen=True):
    slot: str | None  # its PCI address
    label: str  # the address, or its place among the machine's cards
    kind: str
    name: str
    named_by: str | None
    vendor: str | None
    type: str | None
    pci_id: str | None
    witnesses: tuple[str, ...]  # the kinds of evidence that list it
    facts: Facts
    peers: dict[int, int] | None  # the number of direct links to the card at each position


class Answer(Struct, frozen=True):
    """One API's."""

    status: str
    error: str | None
    complete: bool
    facts: Facts
    platforms: tuple[str, ...] | None
    counts: dict[str, int]  # of devices, for each OpenCL platform; under "" for another API
    seen: dict[int, bool]  # whether it lists the card at each position
    order: tuple[int, ...]  # the positions of the cards that it lists


class Profile(Struct, frozen=True):
    captured: tuple[str, ...]
    cards: tuple[Card, ...]
    answers: dict[Api, Answer]
    facts: Facts
    findings: dict[str, tuple[Severity, tuple[int, ...]]]  # for each id, the positions of its cards


def rough(size: int | None) -> int | None:
    """Within 0.2%: what the firmware and the kernel hold back varies between equal machines."""
    return size and size >> (spare := max(size.bit_length() - 10, 0)) << spare


def profile_of(snapshot: Snapshot, inventory: Inventory, findings: tuple[Finding, ...]) -> Profile:
    devices = [device for device in inventory.devices if device.kind != "cpu"]
    positions = {each.id: place for place, device in enumerate(devices) for each in (device, *device.partitions)}
    functions = {function.address: function for function in (snapshot.bus.functions if snapshot.bus else ())}
    latest = {probe.api: number for number, probe in enumerate(snapshot.probes) if probe.status != "skipped"}
    views = [
        [view for each in (device, *device.partitions) for view in each.views if latest.get(view.api) == view.probe]
        for device in devices
    ]
    concerned: dict[str, tuple[Severity, tuple[int, ...]]] = {}
    for finding in findings:  # the gravest first
        severity, places = concerned.get(finding.id, (finding.severity, ()))
        more = (positions[name] for name in finding.devices if name in positions)
        concerned[finding.id] = severity, tuple(sorted({*places, *more}))
    return Profile(
        captured(snapshot),
        tuple(
            _card(snapshot, device, functions.get(device.pci or ""), views[place], positions)
            for place, device in enumerate(devices)
        ),
        {api: _answer(snapshot.probes[latest[api]], views, inventory.unplaced) for api in APIS if api in latest},
        dict(_host_facts(snapshot)),
        concerned,
    )


def _fact(title: str, id: str, value: object, *, harmless: bool = False) -> Iterator[tuple[str, Fact]]:
    if value not in (None, ""):
        yield title, Fact(id, ("no", "yes")[value] if isinstance(value, bool) else str(value), harmless)


def _card(
    snapshot: Snapshot, device: Device, function: PciFunction | None, views: list[View], positions: dict[str, int]
) -> Card:
    in_kernel = device.sources.get("driver") == "drm" or device.sources.get("pci") in ("procfs", "kfd")
    witnesses = [BUS] if function else [] if not in_kernel else [BUS, DRIVERS] if device.pci else [DRIVERS]
    direct = {
        positions[p.device]: p.links for p in device.peers or () if p.kind != "nvswitch" and p.device in positions
    }
    return Card(
        slot=device.pci,
        label=device.pci or f"{device.name} #{positions[device.id]}",
        kind=device.kind,
        name=device.name,
        named_by=device.sources.get("name"),
        vendor=device.vendor,
        type=device.type,
        pci_id=device.pci_id,
        witnesses=(*witnesses, *dict.fromkeys(API_TITLES[view.api] for view in views)),
        facts={
            **dict(_card_facts(device, function)),
            **dict(_partition_facts(snapshot, device)),
            **dict(_health_facts(device)),
            **dict(_switch_facts(snapshot, views)),
        },
        peers=None if device.peers is None else direct,
    )


def _card_facts(device: Device, function: PciFunction | None) -> Iterator[tuple[str, Fact]]:
    yield from _fact("driver", "driver", device.driver or ("none" if function and function.bound is False else None))
    yield from _fact("driver version", "driver-version", device.driver_version)
    yield from _fact("firmware", "firmware", device.firmware and device.firmware.upper())
    if not device.sources.get("arch", "").startswith("inferred"):
        yield from _fact("architecture", "arch", device.arch)
    for feature in device.features:
        yield from _fact(feature[:-1], "feature", "on" if feature.endswith("+") else "off")
    if (size := rough(device.memory)) and not device.memory_shared:
        words = f"{size / 2**20:.0f} MiB" if size < 2**30 else f"{size / 2**30:.3g} GiB"
        yield "memory", Fact("memory", words, size=size)
    if link := device.link:
        if link.width and not (function and function.asleep):
            yield from _fact("link width", "link-width", f"x{link.width}")
        yield from _fact("top link speed", "link-max-speed", link.max_speed and f"{link.max_speed:g} GT/s")
    yield from _fact("access", "access", device.access)
    yield from _fact("revision", "board", device.revision, harmless=True)
    yield from _fact("board", "board", device.subsystem_id, harmless=True)
    yield from _fact("NUMA node", "numa-node", device.numa_node, harmless=True)


def _partition_facts(snapshot: Snapshot, device: Device) -> Iterator[tuple[str, Fact]]:
    kinds = Counter(str(part.partition) for part in device.partitions)
    mig_known = snapshot.nvidia and snapshot.nvidia.mig_instances is not None and device.driver == "nvidia"
    if mig_known or (device.health and device.health.mig_enabled is False):
        kinds["mig"] += 0
    if device.kfd_node is not None:
        kinds["compute"] += 0
    for kind, title in _PARTITIONS.items():
        yield from _fact(title, "partitions", kinds.get(kind))
    profiles = [part.profile or "" for part in device.partitions if part.partition == "mig"]
    if profiles and all(profiles):
        yield from _fact("MIG profiles", "partitions", " + ".join(sorted(profiles)))
    yield from _fact("partition mode", "partitions", device.profile)
    if snapshot.bus and snapshot.bus.complete and snapshot.drm is not None and device.pci:
        yield from _fact("virtual functions", "partitions", kinds["virtual-function"])


def _health_facts(device: Device) -> Iterator[tuple[str, Fact]]:
    if health := device.health:
        errors = health.uncorrectable_errors
        yield from _fact("compute mode", "compute-mode", health.compute_mode)
        yield from _fact("MIG enabled", "partitions", health.mig_enabled)
        yield from _fact("uncorrectable ECC errors", "health", None if errors is None else "some" if errors else "none")
        yield from _fact("row remap pending", "health", health.remap_pending)
        yield from _fact("row remap failed", "health", health.remap_failed)
        yield from _fact("fabric state", "health", health.fabric_state)


def _switch_facts(snapshot: Snapshot, views: list[View]) -> Iterator[tuple[str, Fact]]:
    """From NVML itself: a card's peers would blame it for a neighbour's dead link."""
    for view in views:
        if view.api == "nvml" and view.position is not None:
            links = snapshot.probes[view.probe].devices[view.position].nvlinks
            if links is not None and all(link.switch is not None for link in links):
                yield from _fact("links to NVSwitches", "peer-links", sum(bool(link.switch) for link in links))


def _answer(probe: Probe, views: list[list[View]], unplaced: tuple[View, ...]) -> Answer:
    whole = probe.status == "ok" and probe.complete
    own = [[view for view in card if view.api == probe.api] for card in views]
    certain = whole and all(view.api != probe.api for view in unplaced)
    names = [platform.name or "" for platform in probe.platforms]
    counts = Counter(dict.fromkeys(names if probe.api == "opencl" else [""], 0))
    counts.update(_platform_of(probe, device.platform) if probe.api == "opencl" else "" for device in probe.devices)
    indexed = sorted(
        (view.platform or "", view.index, place)
        for place, card in enumerate(own)
        for view in card
        if view.index is not None
    )
    error = probe.error
    return Answer(
        status=probe.status,
        error=(error.name or (None if error.code is None else f"error {error.code}")) if error else None,
        complete=whole,
        facts=dict(_api_facts(probe)),
        platforms=tuple(names) if all(names) and (names or not probe.devices) else None,
        counts=dict(sorted(counts.items())) if whole else {},
        seen={place: bool(card) for place, card in enumerate(own) if card or certain},
        order=tuple(dict.fromkeys(place for _, _, place in indexed)),
    )


def _platform_of(probe: Probe, position: int | None) -> str:
    known = position is not None and 0 <= position < len(probe.platforms)
    return (probe.platforms[position or 0].name or "") if known else ""


def _api_facts(probe: Probe) -> Iterator[tuple[str, Fact]]:
    title = API_TITLES[probe.api]
    yield from _fact(f"{title} version", "api-version", probe.version)
    yield from _fact(f"{title}'s driver version", "driver-version", probe.driver_version)
    yield from _library_facts(f"{title} library", probe.library)
    for platform in sorted(probe.platforms, key=lambda platform: (platform.name or "", platform.version or "")):
        if platform.name:
            yield from _fact(f"{title} version of {platform.name}", "api-version", platform.version)
            yield from _library_facts(f"{title} library of {platform.name}", platform.library)
    versions: dict[str, set[str]] = {}
    for device in probe.devices:
        if device.driver_version:
            versions.setdefault(_platform_of(probe, device.platform), set()).add(device.driver_version)
    for name, said in sorted(versions.items()):
        subject = f"{title} driver version" + (f" of {name}" if name else "")
        yield from _fact(subject, "driver-version", " and ".join(sorted(said)))


def _library_facts(title: str, path: str | None) -> Iterator[tuple[str, Fact]]:
    if path:
        name = re.split(r"[/\\]", path)[-1]
        yield title, Fact("library", name)
        yield from _fact(f"{title} folder", "library-folder", path[: -len(name) - 1] or None, harmless=True)


def _host_facts(snapshot: Snapshot) -> Iterator[tuple[str, Fact]]:
    host, system = snapshot.host, snapshot.system
    yield from _fact("operating system", "host", host.system)
    yield from _fact("machine type", "host", host.machine)
    yield from _fact("kernel", "kernel", host.kernel)
    yield from _fact("distribution", "host", system.distribution and system.distribution.split(" ")[0], harmless=True)
    yield from _fact("container", "host", None if host.container is None else host.container or "none", harmless=True)
    yield from _fact("Secure Boot", "host", system.secure_boot, harmless=True)
    if cpu := snapshot.cpu:
        yield from _fact("CPU", "cpu", cpu.name and " ".join(cpu.name.split()))
        yield from _fact("CPU threads", "cpu", cpu.threads)
        if cpu.cores:
            sockets = len({core.socket for core in cpu.cores})
            yield from _fact("CPU layout", "cpu", f"{count(len(cpu.cores), 'core')} in {count(sockets, 'socket')}")
    for name, version in sorted(system.packages.items()):
        yield from _fact(f"package {name}", "package", version)
    for name, running in sorted(system.services.items()):
        yield from _fact(f"service {name}", "service", "running" if running else "stopped", harmless=True)
    if snapshot.kernel_parameters is not None:
        parameters = " ".join(sorted(snapshot.kernel_parameters))
        yield from _fact("kernel parameters", "kernel-parameters", parameters or "none", harmless=True)
    for name, value in sorted(snapshot.environment.items()):
        if not name.startswith(_JOB_VARIABLES):
            shown = "unset" if value is None else '"' + re.sub(r"(GPU|MIG)-[0-9a-fA-F-]+", r"\1-...", value) + '"'
            yield from _fact(name, "environment", shown, harmless=True)
