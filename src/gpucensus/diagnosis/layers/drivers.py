"""The kernel driver: which one has the card, and whether it could start it."""

from __future__ import annotations

import re
from collections.abc import Iterator

from gpucensus.model.devices import Device
from gpucensus.model.messages import Message
from gpucensus.model.probes import APIS

from ..case import VENDOR_OF_DRIVER, Case, apis_of, lines, numbers
from ..rules import Claim, error, maybe, note, rule, warning
from ..wording import failures, install, on_the_host, rebuild_initramfs, title
from .modules import driverless, module_file, symptoms

_FOR_GUESTS = ("vfio-pci", "vfio_pci", "pci-stub", "pci_stub")
_OPTIONAL_FIRMWARE = re.compile(r"_(?:ta|cap|dmc\w*|huc[\w.]*|gsc[\w.]*|mes_2)\.bin")
_FIRST_OPEN_ONLY = 100  # Blackwell's compute capability


def _cards_named(case: Case, message: Message, vendor: str) -> list[Device]:
    if card := case.card_at(message.pci):
        return [card]
    wanted = None if message.device_id is None else f":{message.device_id:04x}"
    return [gpu for gpu in case.cards(vendor) if not (wanted and gpu.pci_id) or gpu.pci_id.endswith(wanted)]


@rule(
    "gpu-firmware-missing",
    """The driver asked for a firmware file that is not there, and gave the card up. The card is newer than the firmware
    package, or the initramfs lacks the file. Optional files, such as those ending in _ta.bin, are often missing on a
    GPU that works.""",
)
def firmware_missing(case: Case) -> Iterator[Claim]:
    gave_up = case.said("gpu-init-failed", "probe-failed", "adapter-init-failed")
    for message in case.said("firmware-not-found"):
        card, path = case.card_at(message.pci), message.path or ""
        fatal = [each for each in gave_up if None in (each.pci, message.pci) or each.pci == message.pci]
        if _OPTIONAL_FIRMWARE.search(path) or (card and case.answers(card)):
            continue
        if fatal or (card and case.unbound(card)):
            vendor = VENDOR_OF_DRIVER.get(message.module or "", "amd")
            packages = {"redhat": "linux-firmware", "arch": "linux-firmware"}
            if "ubuntu" in (case.system.distribution or ""):
                packages["debian"] = "linux-firmware"
            elif case.system.distribution and vendor == "amd":
                packages["debian"] = "firmware-amd-graphics"
            yield error(
                "The driver cannot start the GPU, because a firmware file is missing.",
                [message.pci] if message.pci else [],
                evidence=[message.line, *lines(fatal)],
                fix=on_the_host(
                    case,
                    install(case, "a newer firmware package", **({} if vendor == "nvidia" else packages)),
                    rebuild_initramfs(case),
                    "# Reboot. If no package has the file yet, take it from the linux-firmware project.",
                ),
                blocks=apis_of(vendor),
            )


@rule(
    "nvidia-open-module-required",
    """Blackwell and later GPUs work only with NVIDIA's open kernel module. The proprietary one loads, and then finds no
    devices. Turing to Hopper run under either, and Pascal and older need the proprietary one.""",
)
def open_module_required(case: Case) -> Iterator[Claim]:
    driver, reports = case.snapshot.nvidia, case.said("open-module-required")
    closed = (driver and driver.open_module is False) or case.said("proprietary-module")
    silent = [gpu for gpu in case.cards("nvidia") if not case.answers(gpu) and gpu.driver in (None, "nvidia")]
    cards = [gpu for gpu in silent if numbers(gpu.arch)[:1] >= (_FIRST_OPEN_ONLY,)]
    if driver and driver.open_module:
        return
    if (closed and cards) or (reports and (silent or not case.cards("nvidia"))):
        branch = max((*numbers(case.nvidia_version)[:1], 570))
        package = f"nvidia-driver-{branch}-open" if "ubuntu" in (case.system.distribution or "") else "nvidia-open"
        yield error(
            "This GPU needs NVIDIA's open kernel module, and the proprietary one is loaded.",
            cards or [message.pci for message in reports if message.pci],
            evidence=[
                *lines(reports),
                *(f"{title(gpu)} is {gpu.arch}" for gpu in cards),
                *lines(case.said("no-devices")),
            ],
            fix=on_the_host(
                case,
                install(case, "the driver's open flavour, 570 or later", debian=package, arch=package, redhat=package),
                "# Then reboot.",
            ),
            blocks=apis_of("nvidia"),
        )
    elif cards and (case.said("no-devices", "adapter-init-failed")):
        yield maybe("cat /proc/driver/nvidia/version; sudo dmesg | grep NVRM", cards, ["nvml"])


@rule(
    "intel-force-probe-needed",
    """The kernel is too old to trust its own driver with this Intel GPU, and leaves it unbound. The xe driver prints a
    similar notice on healthy machines that i915 drives, and the other way round.""",
)
def force_probe_needed(case: Case) -> Iterator[Claim]:
    started = {message.pci for message in case.said("driver-loaded") if message.module in ("i915", "xe")}
    for message in case.said("force-probe-required"):
        cards = _cards_named(case, message, "intel")
        if message.pci in started or (cards and all(gpu.driver or case.answers(gpu) for gpu in cards)):
            continue
        if message.module == "xe" and not any(map(case.unbound, cards)) and not case.disappoints(*apis_of("intel")):
            yield maybe("lspci -nnk -d 8086:", cards, ["level-zero"])
            continue
        yield error(
            "This kernel does not support the Intel GPU unless it is forced to.",
            [gpu for gpu in cards if not gpu.driver] or ([message.pci] if message.pci else []),
            evidence=[message.line],
            fix=on_the_host(
                case,
                "# Install a newer kernel. Until then:",
                f"echo 'options {'xe' if message.module == 'xe' else 'i915'} force_probe={message.device_id or 0:04x}'"
                " | sudo tee /etc/modprobe.d/force-probe.conf",
                rebuild_initramfs(case),
            ),
            blocks=apis_of("intel"),
        )


@rule(
    "vfio-pci-bound",
    """The card is reserved for a virtual machine, so no driver of the host's can use it. On a hypervisor that is the
    point, and this is a note. It is a warning when a program looks for a GPU here, no other is left, and no guest is
    seen to have it. nvidia-smi, which monitors call everywhere, counts only where no option shows the reservation.""",
)
def reserved_for_guests(case: Case) -> Iterator[Claim]:
    reports = [message for message in case.said("held-by") if message.module in _FOR_GUESTS]
    cards = [gpu for gpu in case.gpus if gpu.driver in _FOR_GUESTS]
    if not cards and not reports:
        return
    options = [p for p in case.snapshot.kernel_parameters or () if p.startswith(_FOR_GUESTS)]
    options += [
        f"{r.path}: options {r.module} {r.argument}" for r in case.system.modprobe_rules if r.module in _FOR_GUESTS
    ]
    asked = not options and (case.disappoints("nvml") or case.said("no-devices"))
    wanted = (asked or case.failing("cuda", "hip", "hsa")) and not case.system.services.get("qemu")
    yield (warning if wanted and not case.works("cuda", "nvml", "hip", "hsa") else note)(
        "The GPU is reserved for virtual machines.",
        cards or [message.pci for message in reports if message.pci],
        evidence=[*(f"{title(gpu)} is bound to {gpu.driver}" for gpu in cards), *lines(reports), *options],
        fix=on_the_host(
            case,
            "# If no VM needs it, remove it from vfio-pci's ids= option or driver_override, and reboot.",
            *(f"# sudo driverctl unset-override {gpu.pci}" for gpu in cards if case.function(gpu).driver_override),
        ),
        blocks=APIS,
    )


@rule(
    "nouveau-bound",
    """The open nouveau driver took the card first, and CUDA does not work on it. It is an error when NVIDIA's driver is
    installed too, and otherwise a choice. Where NVIDIA's module cannot load at all, that is the cause instead.""",
)
def nouveau_bound(case: Case) -> Iterator[Claim]:
    cards = [gpu for gpu in case.cards("nvidia") if gpu.driver == "nouveau"]
    reports = case.said("probe-not-called") + [m for m in case.said("held-by") if m.module == "nouveau"]
    loaded = (state := case.snapshot.modules.get("nouveau")) and state.loaded
    loaded = loaded or any(message.module == "nouveau" for message in case.said("driver-loaded", "held-by"))
    unknown = [gpu for gpu in case.cards("nvidia") if gpu.driver is None and not case.unbound(gpu)]
    if not cards:
        if case.works("nvml", "cuda") or (case.cards("nvidia") and not unknown):
            return
        if not (loaded and (reports or case.failures("nvml", 9))):
            yield from [maybe("lspci -nnk -d 10de:", unknown, ["cuda"])] * bool(reports)
            return
    evidence = [*(f"{title(gpu)} is bound to nouveau" for gpu in cards), *lines(reports), *failures(case, "nvml", 9)]
    if reports or module_file(case, "nvidia") or case.installed("nvml"):
        yield error(
            "The nouveau driver holds the GPU, so NVIDIA's driver cannot have it.",
            cards or unknown,
            evidence=evidence,
            fix=on_the_host(
                case,
                r"printf 'blacklist nouveau\noptions nouveau modeset=0\n' | sudo tee /etc/modprobe.d/no-nouveau.conf",
                rebuild_initramfs(case),
                "# Then reboot.",
            ),
            blocks=apis_of("nvidia"),
            symptom=True,
        )
    else:
        fix = on_the_host(case, "# For CUDA, install NVIDIA's driver.")
        summary = "The GPU runs on the nouveau driver, which has no CUDA."
        yield note(summary, cards, evidence=evidence, fix=fix, blocks=apis_of("nvidia"), symptom=True)


@rule(
    "radeon-bound-instead-of-amdgpu",
    """Cards of the first two GCN generations work under either kernel driver, and older kernels choose radeon, under
    which Vulkan does not work. It is a warning once something misses the card. Switching does not bring ROCm, and cards
    from before GCN can use only radeon.""",
)
def radeon_bound(case: Case) -> Iterator[Claim]:
    reports = case.said("radeon-has-card")
    refused = any(message.module is None for message in reports)
    cards = [gpu for gpu in case.cards("amd") if gpu.driver == "radeon" or (reports and gpu.driver is None)]
    cards = [gpu for gpu in cards if re.fullmatch(r"gfx[67]\d\d", gpu.arch or "")]
    if cards or (refused and not case.cards("amd")):
        missed = refused or (case.installed("vulkan") and not all(case.listed(gpu, "vulkan") for gpu in cards))
        generations = sorted({"si" if (gpu.arch or "")[3] == "6" else "cik" for gpu in cards}) or ["si", "cik"]
        options = " ".join(f"radeon.{name}_support=0 amdgpu.{name}_support=1" for name in generations)
        yield (warning if missed else note)(
            "The GPU is on the old radeon driver, and Vulkan needs amdgpu.",
            cards,
            evidence=[*(f"{title(gpu)} is {gpu.arch}, bound to radeon" for gpu in cards), *lines(reports)],
            fix=on_the_host(case, f"# Add to the kernel's command line, and reboot: {options}"),
            blocks=apis_of("amd"),
        )


@rule(
    "amd-pcie-atomics-missing",
    """The card needs PCIe atomic operations to compute, and its slot, riser or hypervisor does not pass them, so the
    kernel leaves it out of KFD. Graphics still work, and where ROCm is not installed this is a note. The gfx9
    generation does not need atomics.""",
)
def atomics_missing(case: Case) -> Iterator[Claim]:
    for message in case.said("atomics-rejected"):
        named = _cards_named(case, message, "amd")
        cards = [gpu for gpu in named if gpu.kfd_node is None and not case.listed(gpu, "hsa", "hip")]
        if cards or not any(gpu.pci_id for gpu in named):
            unused = case.probes("hsa", "hip") and not case.installed("hsa", "hip")
            yield (note if unused else error)(
                "The GPU's slot lacks PCIe atomics, so ROCm cannot use it.",
                cards,
                evidence=[message.line],
                fix=["# Move the card to a PCIe 3.0 or later slot that is wired to the CPU, not to the chipset."],
                blocks=("hip", "hsa", "opencl"),
            )


@rule(
    "nvidia-driver-not-loaded",
    """An NVIDIA GPU is on the bus with no driver, and nothing shows why. A failing nvidia-smi does not prove this by
    itself: it says the same on a machine without a GPU.""",
    vague=True,
)
def not_loaded(case: Case) -> Iterator[Claim]:
    waiting = driverless(case, "nvidia") or []
    cards = [gpu for gpu in case.cards("nvidia") if case.unbound(gpu) and not case.wsl]
    cards = cards or [gpu for gpu in waiting if gpu.driver is None and not case.container]
    if cards:
        failed = [message for message in case.said("probe-failed") if message.module == "nvidia"]
        absent = case.probes("nvml") and not case.installed("nvml") and not module_file(case, "nvidia")
        yield error(
            "No driver is loaded for the NVIDIA GPU.",
            cards,
            evidence=[*symptoms(case, "nvidia", cards), *lines(failed)],
            fix=on_the_host(
                case,
                install(case, "NVIDIA's driver") if absent else None,
                "sudo modprobe nvidia || sudo dmesg | grep -iE 'nvrm|nvidia'",
            ),
            blocks=apis_of("nvidia"),
            symptom=True,
        )
    elif case.failures("nvml", 9) and not case.cards("nvidia"):
        yield maybe("lspci -nnk -d 10de:", blocks=["nvml"])
