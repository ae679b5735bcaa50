"""What the APIs list, call their devices, and compute, when no lower layer says why."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from shlex import quote

from gpucensus.model.devices import Device
from gpucensus.model.probes import Api, Probe
from gpucensus.model.titles import API_TITLES, VENDOR_TITLES

from ..case import DRIVERS, OWN_APIS, Case, apis_of, lines, views_of
from ..rules import Claim, error, maybe, note, rule, warning
from ..wording import answer, failure, setting, title
from .manifests import icds, vendor_of

_MASKS: dict[str, tuple[str, ...]] = {
    "nvidia": ("CUDA_VISIBLE_DEVICES",),
    "amd": ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "COMPUTE"),
    "intel": ("ZE_AFFINITY_MASK",),
}
_GENERIC_NAMES = ("", "AMD Radeon Graphics", "AMD Unknown")
_IGNORE_MASKS = ("nvml", "rsmi", "vulkan")


def _asked(case: Case, api: Api) -> list[Probe]:
    """The answers from which a card's absence can be concluded."""
    return [p for p in case.probes(api) if p.status != "absent" and (p.complete or p.status != "ok")]


def _missing(case: Case, vendor: str, api: Api) -> list[Device]:
    cards = [gpu for gpu in case.cards(vendor) if gpu.driver in (None, *DRIVERS[vendor]) and not case.unbound(gpu)]
    if api != "nvml":  # a process gets one MIG instance, and Vulkan none
        cards = [gpu for gpu in cards if not (gpu.health and gpu.health.mig_enabled and gpu.partitions)]
    missing = [gpu for gpu in cards if not case.listed(gpu, api)]
    asked = _asked(case, api) or (api == "nvml" and case.said("no-devices"))
    return missing if asked and len(missing) > len(case.unplaced(vendor, api)) else []


def _serves(case: Case, vendor: str, api: Api) -> bool:
    """Whether this vendor's driver for a shared API is installed."""
    if any(views_of(gpu, api) for gpu in case.cards(vendor)) or case.unplaced(vendor, api):
        return True
    platforms = [f"{each.name} {each.vendor}".lower() for probe in case.probes(api) for each in probe.platforms]
    mark = {"nvidia": "nvidia", "amd": "amd accelerated", "intel": "graphics"}[vendor]
    return api == "opencl" and (any(mark in name for name in platforms) or vendor in map(vendor_of, icds(case)))


def _withheld(case: Case, gpu: Device, api: Api | None = None) -> str | None:
    """What keeps a card from this process on purpose."""
    vendor = gpu.vendor or ""
    if gpu.access == "masked" and api not in _IGNORE_MASKS:
        return setting(case, gpu.sources["access"])
    some = any(case.listed(other, *apis_of(vendor)) for other in case.cards(vendor)[:64]) or case.works(
        *OWN_APIS[vendor]
    )
    if not case.listed(gpu, *OWN_APIS[vendor]):
        if case.in_job and (some or not case.job_has_gpus) and gpu.access != "granted":
            return "the scheduler gave this job other GPUs, or none"
        if gpu.access == "denied" and any(code in gpu.sources.get("access", "") for code in ("EPERM", "ENOENT")):
            return (
                f"this process was not given it: {gpu.sources['access']}"
                if some or "EPERM" in gpu.sources["access"]
                else None
            )
        if some and gpu.access != "granted" and (case.container or case.environment.get("NVIDIA_VISIBLE_DEVICES")):
            return "the container was given other GPUs"
    if api and api not in _IGNORE_MASKS and (gpu.access is None or api == "opencl"):
        # It is not known which cards a mask leaves, but it names no more than are listed.
        listed = max((case.gpus_in(probe) for probe in case.probes(api)), default=0)
        masks = [name for name in _MASKS[vendor] if case.environment.get(name)]
        fitting = (name for name in masks if len((case.environment[name] or "").split(",")) <= listed)
        return next((setting(case, name) for name in fitting), None)
    return None


@rule(
    "gpu-hidden-on-purpose",
    """A mask, a scheduler or a container gives this process only some of the machine's GPUs, or none. Seeing fewer than
    lspci lists is then as it should be. Always a note.""",
)
def hidden_on_purpose(case: Case) -> Iterator[Claim]:
    for vendor in DRIVERS:
        asked = any(_asked(case, api) for api in OWN_APIS[vendor]) or case.said("no-devices")
        for gpu in case.cards(vendor):
            if (asked or gpu.access in ("masked", "denied")) and (reason := _withheld(case, gpu)):
                summary = "Some GPUs are kept from this process on purpose."
                yield note(summary, [gpu], evidence=[reason], blocks=OWN_APIS[vendor][:1], symptom=True)


@rule(
    "fglrx-needs-x",
    """AMD's old fglrx driver offers OpenCL only the cards that the X server drives, on the screens that DISPLAY or
    COMPUTE names. Without evidence about X it is only a candidate. It has no bearing on amdgpu.""",
)
def fglrx_needs_x(case: Case) -> Iterator[Claim]:
    system, fglrx = case.system, _has_fglrx(case)
    cards = [gpu for gpu in _missing(case, "amd", "opencl") if not _withheld(case, gpu, "opencl")]
    absent = [gpu for gpu in cards if system.x_adapters and gpu.pci not in system.x_adapters]
    evidence = [f"xorg.conf does not name {title(gpu)}" for gpu in absent]
    evidence += ["DISPLAY is not set"] * (system.display == "" and not case.environment.get("COMPUTE"))
    evidence += [f"DISPLAY={system.display} names one screen"] * ("." in (system.display or "").rpartition(":")[2])
    evidence += ["no X server is running"] * (system.services.get("Xorg") is False)
    listed = max((case.gpus_in(probe) for probe in case.probes("opencl")), default=0)
    trials = (case.experiment("set", name, "opencl") for name in ("DISPLAY", "COMPUTE"))
    cures = [each for each in trials if each and each.outcome and case.gpus_in(each.outcome) > listed]
    evidence += [f"with {each.subject}={each.variables.get(each.subject)}, OpenCL lists more GPUs" for each in cures]
    if (cards or cures) and fglrx and evidence:
        yield error(
            "fglrx offers OpenCL only the GPUs that this X session drives.",
            absent or cards,
            evidence=[*evidence, *map(answer, _asked(case, "opencl"))],
            fix=["sudo aticonfig --adapter=all --initial  # then restart X", "export DISPLAY=:0 COMPUTE=:0"],
            confirmed=bool(cures),
            blocks=apis_of("amd"),
        )
    elif cards and fglrx:
        yield maybe("echo $DISPLAY; grep BusID /etc/X11/xorg.conf; lsmod | grep fglrx", cards, ["opencl"])


def _has_fglrx(case: Case) -> bool:
    if drivers := [gpu.driver for gpu in case.cards("amd") if gpu.driver]:
        return any(driver.startswith("fglrx") for driver in drivers)
    if module := case.snapshot.modules.get("fglrx"):
        return module.loaded
    versions = " ".join(platform.version or "" for probe in case.probes("opencl") for platform in probe.platforms)
    # Its OpenCL builds end before 2000, where those for amdgpu begin.
    old_build = re.search(r"OpenCL 1\.\d AMD-APP|AMD-APP \(1?\d{3}\.", versions)
    return bool(old_build) or any(name.startswith("fglrx") for name in case.system.packages)


@rule(
    "gpu-missing-from-api",
    """The machine has a GPU that an API for its vendor does not list, and no other rule knows why. The CPU, which
    OpenCL and HSA list too, does not count. A card that a mask or a scheduler hides is not missing, and neither is one
    whose API nobody installed.""",
    vague=True,
)
def missing_from_api(case: Case) -> Iterator[Claim]:
    for vendor in DRIVERS:
        yield from _driverless(case, vendor)
        reported: set[str] = set()
        for api in (*OWN_APIS[vendor], "opencl", "vulkan"):
            if api not in OWN_APIS[vendor] and not _serves(case, vendor, api):
                continue
            cards = [gpu for gpu in _missing(case, vendor, api) if gpu.id not in reported]
            cards = [gpu for gpu in cards if not _withheld(case, gpu, api)]
            reported.update(gpu.id for gpu in cards)
            yield from _missed(case, vendor, api, cards)


def _driverless(case: Case, vendor: str) -> Iterator[Claim]:
    for gpu in case.cards(vendor):
        if case.unbound(gpu) and vendor != "nvidia":
            reports = [m for m in case.said("probe-failed", "gpu-init-failed") if m.pci in (None, gpu.pci)]
            yield (warning if case.beside_another(gpu) else error)(
                f"No kernel driver is bound to the {VENDOR_TITLES[vendor]} GPU.",
                [gpu],
                evidence=[f"{title(gpu)} is on the bus", *lines(reports)],
                fix=[f"sudo dmesg | grep -iE '{DRIVERS[vendor][0]}|firmware'  # may say why"],
                blocks=OWN_APIS[vendor],
                symptom=True,
            )


def _missed(case: Case, vendor: str, api: Api, cards: list[Device]) -> Iterator[Claim]:
    spare = len(case.unplaced(vendor, api))
    if len(cards) <= spare:
        return
    answers = [answer(probe) for probe in _asked(case, api)]
    answers += lines(case.said("adapter-init-failed", "no-devices", "handle-lost", "kfd-unsupported"))[-4:]
    answers += ["the driver does not answer"] * bool(case.snapshot.nvidia and case.snapshot.nvidia.stuck)
    main = api in OWN_APIS[vendor] or (api == "opencl" and not case.probes(*OWN_APIS[vendor]))
    for group in [cards] if spare else ([gpu] for gpu in cards):
        gpu = group[0]
        computes = case.listed(gpu, OWN_APIS[vendor][0]) or (vendor == "intel" and case.listed(gpu, "opencl"))
        which = f"{len(cards) - spare} of these {len(cards)} GPUs" if spare else "a GPU that the machine has"
        search = quote(gpu.pci[-7:-2] if gpu.pci and len(cards) == 1 else f"{DRIVERS[vendor][0]}|NVRM|kfd")
        yield (note if case.beside_another(gpu) else error if main and not computes else warning)(
            f"{API_TITLES[api]} does not list {which}.",
            group,
            evidence=[*answers, *(f"{title(each)} is there" for each in group)],
            fix=[
                f"sudo dmesg | grep -E {search}  # may say why",
                f"# Check that the installed {API_TITLES[api]} supports {gpu.arch or 'this GPU'}.",
            ],
            blocks=[api],
            symptom=True,
            spare=spare,
        )


@rule(
    "gpu-cannot-compute",
    """An API lists the GPU, but a small computation on it failed, crashed, hung or gave a wrong result. GPUs that are
    masked are never tried, nor, without `--active`, those that are busy or in exclusive mode.""",
    vague=True,
)
def cannot_compute(case: Case) -> Iterator[Claim]:
    for gpu in case.gpus:
        for view in views_of(gpu):
            for proof in case.snapshot.probes[view.probe].proofs:
                if proof.device != view.position or proof.status == "ok":
                    continue
                main = view.api in OWN_APIS.get(gpu.vendor or "", ()) and not case.beside_another(gpu)
                outcome = failure(view.api, proof.error) if proof.error else f"the result: {proof.status}"
                faults = lines(message for message in case.said("xid") if message.pci == gpu.pci)
                yield (error if main and proof.status != "busy" else warning)(
                    f"{API_TITLES[view.api]} lists the GPU, but cannot compute on it.",
                    [gpu],
                    evidence=[f"{title(gpu)}: {outcome}", *faults[-3:]],
                    fix=["sudo dmesg | tail -n 30  # may say why"],
                    blocks=[view.api],
                    symptom=True,
                )


@rule(
    "api-not-installed",
    """A card has its kernel driver, but the library of its vendor's main API is not installed. Always a note: nobody
    may want to compute on it.""",
)
def not_installed(case: Case) -> Iterator[Claim]:
    software = {"nvidia": "the driver's libcuda", "amd": "ROCm's HIP runtime", "intel": "the Level Zero loader"}
    for vendor, (api, *_) in OWN_APIS.items():
        cards = [gpu for gpu in case.cards(vendor) if gpu.driver in DRIVERS[vendor] and not case.beside_another(gpu)]
        if cards and case.probes(api) and not case.installed(api):
            fix = [f"# To compute through it, install {software[vendor]}."]
            yield note(f"{API_TITLES[api]} is not installed.", cards, fix=fix, blocks=[api], symptom=True)


@rule(
    "amd-product-name-empty",
    """ROCm SMI gives a blank name for the card, so Slurm's AutoDetect finds no type for it. ROCm 4.1 to 4.3 take the
    name from the kernel's product_name file even when that is empty. The empty file itself is normal on consumer
    cards.""",
)
def blank_name(case: Case) -> Iterator[Claim]:
    for number, probe in enumerate(case.snapshot.probes):
        blank = {n for n, device in enumerate(probe.devices) if device.name is not None and not device.name.strip()}
        if probe.api == "rsmi" and blank:
            cards = [g for g in case.gpus if any(v.probe == number and v.position in blank for v in views_of(g))]
            yield warning(
                "ROCm SMI gives a blank name for the GPU.",
                cards,
                evidence=[
                    *(f"ROCm SMI's name for device {probe.devices[n].index or 0} is empty" for n in sorted(blank)),
                    *(f"{title(g)}: product_name is empty" for g in cards if case.function(g).product_name == ""),
                    probe.library and f"the library is {probe.library}",
                ],
                fix=["# Upgrade to ROCm 4.5 or later. For Slurm, name the type in gres.conf:", "gpucensus slurm gres"],
            )


@rule(
    "amdgpu-ids-missing",
    """A copy of libdrm does not find its amdgpu.ids, so cards get a generic name or none. It is a warning where that
    has happened, and otherwise a note: the message often stands beside a failure that has another cause.""",
)
def ids_missing(case: Case) -> Iterator[Claim]:
    for message in case.said("ids-file-missing"):
        seen = [d for p in case.probes("hip", "hsa", "opencl", "vulkan") for d in p.devices if d.kind != "cpu"]
        vague = [d for d in seen if d.name is not None and d.name.partition("(")[0].strip() in _GENERIC_NAMES]
        path = message.path or "/usr/share/libdrm/amdgpu.ids"
        link = (
            f"sudo mkdir -p {quote(posixpath.dirname(path))} && sudo ln -s /usr/share/libdrm/amdgpu.ids {quote(path)}"
        )
        yield (warning if vague or not (seen or case.said("program-computed")) else note)(
            "libdrm cannot find amdgpu.ids, so AMD GPUs get a generic name.",
            evidence=[message.line, *(f"a GPU is called {device.name!r}" for device in vague)],
            fix=["# Install libdrm's data files." if path.startswith("/usr/share/libdrm/") else link],
        )
