"""Why a kernel module did not load."""

from __future__ import annotations

from collections.abc import Iterator
from shlex import quote

from gpucensus.model.devices import Device
from gpucensus.model.system import ModuleFile

from ..case import DRIVERS, VENDOR_OF_DRIVER, Case, apis_of, first, lines
from ..rules import Claim, error, maybe, rule
from ..wording import failures, install, listing, on_the_host, rebuild_initramfs, title

_MODULES = ("nvidia", "amdgpu", "i915", "xe")
_BLACKLISTS = ("module_blacklist", "modprobe.blacklist", "rd.driver.blacklist")


def driverless(case: Case, module: str) -> list[Device] | None:
    """The cards that wait for a module which is not loaded, perhaps none that is known; else None."""
    vendor, state = VENDOR_OF_DRIVER[module], case.snapshot.modules.get(module)
    cards = case.cards(vendor)
    if case.wsl or not case.may_have(vendor) or (state and state.loaded):
        return None
    if any(gpu.driver == module or (gpu.driver is None and case.answers(gpu)) for gpu in cards):
        return None
    waiting = [gpu for gpu in cards if gpu.driver in (None, "nouveau")]
    complaints = case.said("driver-absent", "module-not-found", "module-key-rejected", "module-denied")
    complained = any(message.module == module for message in complaints)
    complained |= module == "nvidia" and bool(case.failures("nvml", 9))
    if not cards:
        return [] if complained else None
    return [gpu for gpu in waiting if complained or case.unbound(gpu) or gpu.driver] or None


def module_file(case: Case, module: str) -> ModuleFile | None:
    """The one for the running kernel."""
    files = (file for file in case.system.module_files if file.name == module and file.present)
    return next((file for file in files if file.kernel in (None, _kernel(case))), None)


def symptoms(case: Case, module: str, cards: list[Device]) -> list[str]:
    held = [f"{title(gpu)} has {gpu.driver or 'no driver'} bound" for gpu in cards if gpu.driver or case.unbound(gpu)]
    absent = [message for message in case.said("driver-absent") if message.module == module]
    return [*held, *lines(absent), *(failures(case, "nvml", 9) if module == "nvidia" else ())]


def _kernel(case: Case) -> str | None:
    return first(case.snapshot.host.kernel, *(message.version for message in case.said("module-not-found")))


def _unexplained(case: Case, module: str, cards: list[Device]) -> bool:
    """A card that nouveau holds is no puzzle, unless NVIDIA's tools are there to complain."""
    return not cards or any(gpu.driver is None for gpu in cards) or bool(module == "nvidia" and case.failures("nvml"))


@rule(
    "secure-boot-module-rejected",
    """The kernel refuses the driver's module because it is unsigned, or signed with a key that is not enrolled. This is
    usual with DKMS under Secure Boot. Secure Boot with the module loaded is no fault, and the line about tainting the
    kernel means that the module did load.""",
)
def rejected(case: Case) -> Iterator[Claim]:
    system = case.system
    for module in ("nvidia", "amdgpu"):
        if (cards := driverless(case, module)) is None:
            continue
        blocks = apis_of(VENDOR_OF_DRIVER[module])
        refusals = case.said("module-key-rejected")
        refusals += case.said("module-not-permitted") if system.secure_boot or system.signatures_enforced else []
        if reports := [message for message in refusals if message.module in (None, module)]:
            ubuntu = "ubuntu" in (system.distribution or "")
            key = "/var/lib/shim-signed/mok/MOK.der" if ubuntu else "/var/lib/dkms/mok.pub"
            yield error(
                f"The kernel rejects the {module} module, because it does not trust its signature.",
                cards,
                evidence=[
                    *lines(reports),
                    "Secure Boot is on" * bool(system.secure_boot),
                    *symptoms(case, module, cards),
                ],
                fix=on_the_host(
                    case,
                    f"sudo mokutil --import {key}",
                    "# Reboot, and choose 'Enroll MOK' on the console.",
                    "# Or install the distribution's signed modules, or turn Secure Boot off.",
                ),
                blocks=blocks,
            )
        elif (system.secure_boot is not False or system.signatures_enforced) and _unexplained(case, module, cards):
            yield maybe(f"sudo modprobe -v {module}", cards, blocks)


@rule(
    "kernel-module-not-built",
    """The driver is installed, but its module does not exist for the running kernel. The kernel was upgraded and DKMS
    did not rebuild it, for want of headers or because that branch of the driver does not compile there. A container has
    no /lib/modules, and a machine without the GPU needs no module.""",
)
def not_built(case: Case) -> Iterator[Claim]:
    kernel = _kernel(case)
    for module in ("nvidia", "amdgpu"):
        if (cards := driverless(case, module)) is None or module_file(case, module) or case.container:
            continue
        files = [file for file in case.system.module_files if file.name == module]
        others = [file.kernel for file in files if file.present and kernel]
        missed = [message for message in case.said("module-not-found") if message.module == module]
        builds = [m for m in case.said("module-build-failed", "headers-missing") if kernel in (None, m.version)]
        installed = module == "amdgpu" or case.installed("nvml", "cuda") or any(file.version for file in files)
        sought = installed and any(not file.present and file.kernel in (None, kernel) for file in files)
        blocks = apis_of(VENDOR_OF_DRIVER[module])
        if missed or builds or sought or (others and module == "nvidia"):
            yield error(
                f"The {module} module was not built for the running kernel{f', {kernel}' if kernel else ''}.",
                cards,
                evidence=[
                    *lines(missed + builds),
                    f"it exists only for {listing(others)}" if others else "no file of it was found" * sought,
                    "the kernel's headers are not installed" * (case.system.kernel_headers is False),
                    *symptoms(case, module, cards),
                ],
                fix=_rebuild(case, module, kernel),
                blocks=blocks,
            )
        elif not files and _unexplained(case, module, cards):
            yield maybe(f"sudo modprobe -v {module}", cards, blocks)


def _rebuild(case: Case, module: str, kernel: str | None) -> list[str | None]:
    headers = {"debian": f"linux-headers-{kernel}", "redhat": f"kernel-devel-{kernel}"} if kernel else {}
    return [
        None if case.system.kernel_headers else install(case, "the running kernel's headers", **headers),
        f"sudo dkms autoinstall{f' -k {quote(kernel)}' if kernel else ''}",
        f"sudo modprobe {module}",
        "# If the build fails, install a branch of the driver that supports this kernel.",
    ]


@rule(
    "kernel-module-blacklisted",
    """A file of modprobe.d, or the kernel's command line, keeps the driver's module from loading. Tools that switch a
    laptop's graphics, and removed drivers, leave such lines behind. Blacklists of nouveau and nvidiafb are routine, and
    a module that was loaded by hand in spite of one is no fault.""",
)
def blacklisted(case: Case) -> Iterator[Claim]:
    for module in _MODULES:
        files = [file.present for file in case.system.module_files if file.name == module]
        if (cards := driverless(case, module)) is None or (files and not any(files)):
            continue
        rules = [
            each
            for each in case.system.modprobe_rules
            if each.module == module
            and (each.action == "blacklist" or each.argument.rpartition("/")[2] in ("off", "null", "false", "true"))
        ]
        parameters = [
            parameter
            for parameter in case.snapshot.kernel_parameters or ()
            if parameter.partition("=")[0] in _BLACKLISTS and module in parameter.partition("=")[2].split(",")
        ]
        reports = [message for message in case.said("module-denied") if message.module == module]
        blocks = apis_of(VENDOR_OF_DRIVER[module])
        if not (rules or parameters or reports):
            if module in ("nvidia", "amdgpu") and not case.system.modprobe_rules and _unexplained(case, module, cards):
                yield maybe(f"modprobe -c | grep -w {module}; cat /proc/cmdline", cards, blocks)
            continue
        comment_out = rf"sudo sed -i -E '/^\s*(blacklist|alias|install)\s+{module}([-_]\w+)?(\s|$)/s/^/# /'"
        yield error(
            f"The {module} module is blacklisted, so it does not load.",
            cards,
            evidence=[
                *(f"{r.path or 'modprobe.d'}: {r.action} {module} {r.argument}".strip() for r in rules),
                *(f"the kernel's command line has {parameter}" for parameter in parameters),
                *lines(reports),
                *symptoms(case, module, cards),
            ],
            fix=on_the_host(
                case,
                *(f"{comment_out} {quote(each.path)}" for each in rules if each.path and each.path[0] == "/"),
                *(f"# Take {module} out of {parameter} in the boot loader, and reboot." for parameter in parameters),
                None
                if parameters or any(r.path for r in rules)
                else f"grep -rw {module} /etc/modprobe.d /lib/modprobe.d",
                rebuild_initramfs(case),
                f"sudo modprobe {module}",
            ),
            blocks=blocks,
        )


@rule(
    "kernel-modesetting-off",
    """The kernel was started with nomodeset, or with modeset=0 for the card's driver, and AMD's and Intel's drivers
    then leave the card alone. Installers' safe graphics mode leaves this behind. NVIDIA's driver does not mind.""",
)
def modesetting_off(case: Case) -> Iterator[Claim]:
    for vendor in ("amd", "intel"):
        switches = {"nomodeset", *(f"{driver}.modeset=0" for driver in DRIVERS[vendor])}
        found = [parameter for parameter in case.snapshot.kernel_parameters or () if parameter in switches]
        if found and (cards := [gpu for gpu in case.cards(vendor) if case.unbound(gpu)]):
            yield error(
                f"The kernel's command line has {found[0]}, which keeps the GPU's driver from starting.",
                cards,
                evidence=[f"{title(gpu)} has no driver bound" for gpu in cards],
                fix=on_the_host(case, f"# Take {found[0]} out of the boot loader's settings, and reboot."),
                blocks=apis_of(vendor),
            )
