"""The PCI bus: is the card there, and can it be reached?"""

from __future__ import annotations

import re
from collections.abc import Iterator

from gpucensus.model.devices import Device
from gpucensus.model.limits import MIB
from gpucensus.model.messages import Message
from gpucensus.model.probes import APIS

from ..case import Case, apis_of, lines
from ..rules import Claim, error, maybe, note, rule, warning
from ..wording import failures, on_the_host, title

_SMALL_BAR = 256 * MIB
_MOBILE = r"Mobile|Laptop|Max-Q|\bMX ?\d|\d[A-Z]{0,2}M\b|\bGN\d\d"
_LIST_THE_BUS = "lspci -nnk | grep -A3 -Ei 'vga|3d|display|accelerator'"


@rule(
    "no-gpu-present",
    """The bus was read and holds no GPU, and no runtime lists one. Driver libraries that happen to be installed then
    fail just as they do over a broken driver, so there is nothing to repair. A server's management controller and a
    hypervisor's display adapter are not GPUs. Always a note.""",
)
def no_gpu(case: Case) -> Iterator[Claim]:
    bus, missed = case.snapshot.bus, case.said("no-card-found")
    errors = failures(case, "nvml", 9) + failures(case, "cuda", 100)
    if case.gpus or case.wsl:
        return
    if missed or (bus and (bus.complete or errors)):
        others = [f"{title(each)} is not a GPU" for each in case.inventory.devices if each.kind != "cpu"]
        yield note(
            "This machine has no GPU, so no driver can find one.",
            evidence=["the PCI bus shows no GPU" if bus else None, *others, *lines(missed), *errors],
            fix=["# If it should have one, check the instance type, the VM's passthrough, or the card's seating."],
            blocks=APIS,
        )
    elif errors or case.said("driver-absent"):
        yield maybe(_LIST_THE_BUS, blocks=["cuda"] if errors else ["hip"])


@rule(
    "gpu-fallen-off-bus",
    """The card has stopped answering on the PCI bus: the kernel logs Xid 79 or the like, and its configuration space
    reads all ones, which lspci shows as revision ff. Software cannot tell whether power, seating, a riser, heat or
    firmware is to blame. A laptop's GPU that was switched off reads the same, and lines from an earlier boot do not
    count.""",
)
def fallen_off(case: Case) -> Iterator[Claim]:
    reports = case.said("off-the-bus") + [message for message in case.said("xid") if message.code == 79]
    lost = case.said("handle-lost")
    reports += [message for message in lost if "is lost" in message.line or message.pci in case.system.unresponsive]
    dead = [gpu for gpu in case.gpus if gpu.revision == "ff" or gpu.pci in case.system.unresponsive]
    dead = [gpu for gpu in dead if not case.answers(gpu) and (gpu.vendor != "amd" or _silent(case, gpu))]
    gone = lost or case.said("no-devices")  # whatever nvidia-smi listed before
    reports = [m for m in reports if gone or not ((card := case.card_at(m.pci)) and case.answers(card))]
    evidence = [f"{title(gpu)}: its configuration space reads all ones" for gpu in dead]
    evidence += lines(reports + lost) + failures(case, "nvml", 15)
    if dead and not reports and not lost and all(_switched_off(case, gpu) for gpu in dead):
        summary = "The laptop's GPU is switched off to save power."
        yield note(
            summary, dead, evidence=evidence, fix=["# To use it, choose a hybrid or discrete mode."], blocks=APIS
        )
    elif dead or reports or case.failures("nvml", 15):
        yield error(
            "The GPU has fallen off the PCI bus.",
            [*dead, *(message.pci for message in reports if message.pci)],
            evidence=evidence,
            fix=[
                "# Power the machine off and on: a warm reboot may not bring the card back.",
                "# If it recurs, check its power cables, seating, riser, temperature and firmware.",
            ],
            blocks=APIS,
        )
    elif lost:
        yield maybe("sudo dmesg | grep -E 'NVRM|Xid'", blocks=["nvml"])


def _silent(case: Case, gpu: Device) -> bool:
    """Some of AMD's cards really have revision ff."""
    return gpu.pci in case.system.unresponsive or case.disappoints("hsa", "hip") or case.unbound(gpu)


def _switched_off(case: Case, gpu: Device) -> bool:
    function = case.function(gpu)
    if function.asleep or re.search(_MOBILE, f"{gpu.name} {function.listed_name}"):
        return True
    # Desktops have integrated GPUs too, and NVIDIA's names do tell.
    named = gpu.vendor == "nvidia" and function.listed_name
    return not named and any(other.memory_shared for other in case.gpus)


@rule(
    "pci-bar-unassigned",
    """The firmware and the kernel found no address space for one of the card's memory windows (BARs), so its driver
    refuses it. Often only some of a machine's GPUs are hit. An early failure that the kernel retries with success is
    harmless, and so is an unassigned ROM, I/O or virtual function window.""",
)
def bar_unassigned(case: Case) -> Iterator[Claim]:
    latest: dict[tuple[str | None, int | None], Message] = {}
    for message in case.snapshot.messages:
        if message.kind in ("bar-assigned", "bar-not-assigned") and not message.earlier_boot:
            latest[message.pci, message.code] = message
    refused = {message.pci for message in case.said("probe-failed", "adapter-init-failed", "gpu-init-failed")}
    found = [(message.pci, message.line) for message in case.said("bar-invalid")]
    for message in latest.values():
        card = case.card_at(message.pci)
        if message.kind == "bar-not-assigned" and (message.pci in refused or (card and _lost(case, card))):
            found.append((message.pci, message.line))
    for gpu in case.gpus:
        for bar in case.function(gpu).bars or ():
            if bar.start == 0 and (gpu.pci in refused or gpu.driver is None or _lost(case, gpu)):
                found.append((gpu.pci, f"{title(gpu)}: BAR {bar.number} has no address"))
    for address, line in found:
        if not ((card := case.card_at(address)) and case.answers(card)):
            yield error(
                "The GPU was given no address space for its memory, so the driver cannot use it.",
                [address] if address else [],
                evidence=[line],
                fix=on_the_host(
                    case,
                    "# In the firmware's setup, turn on Above 4G Decoding, and boot by UEFI with CSM off.",
                    "# Or add pci=realloc to the kernel's command line. In a VM, enlarge the 64-bit MMIO window.",
                ),
                blocks=APIS,
            )


def _lost(case: Case, gpu: Device) -> bool:
    asked = gpu.vendor == "nvidia" and bool(case.installed("nvml") or case.said("no-devices"))
    return case.unbound(gpu) or (asked and not case.answers(gpu))


@rule(
    "intel-small-bar",
    """Under the xe driver, Intel's compute runtime refuses a card whose memory the CPU cannot map whole, and lists no
    platform. Resizable BAR is off, or the machine lacks it. The i915 driver tolerates a small BAR, and so do NVIDIA's
    and AMD's cards.""",
)
def small_bar(case: Case) -> Iterator[Claim]:
    reports = case.said("small-bar")
    lost = case.disappoints("level-zero", "opencl")
    cards = [gpu for gpu in case.cards("intel") if not gpu.memory_shared]
    suspects, evidence = [], lines(reports)
    for gpu in cards:
        widest = max((bar.size for bar in case.function(gpu).bars or ()), default=0)
        small = gpu.driver == "xe" and 0 < widest <= _SMALL_BAR and gpu.memory_shared is False
        reported = any(message.pci in (None, gpu.pci) for message in reports) and (gpu.driver != "i915" or lost)
        if (small or reported) and not case.listed(gpu, "level-zero", "opencl"):
            suspects.append(gpu)
            evidence += [f"{title(gpu)}: its largest BAR is {widest // MIB} MiB"] * small
    if suspects or (reports and not cards):
        refused = lost or any(message.module is None for message in reports)
        yield (error if refused else warning)(
            "Resizable BAR is off, and Intel's compute runtime refuses the card without it.",
            suspects or [message.pci for message in reports if message.pci],
            evidence=evidence,
            fix=["# In the firmware's setup, turn on Resizable BAR and Above 4G Decoding, and turn CSM off."],
            blocks=apis_of("intel")[:-1],
        )
