"""NVIDIA's libraries: is the one that programs load the driver's own?"""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from shlex import quote
from typing import Any

from gpucensus.model.system import Library

from ..case import Case, apis_of, differ, driver_version_in, first, lines, numbers
from ..rules import Claim, error, maybe, note, rule, warning
from ..wording import exports, failures, on_the_host, rebuild_initramfs, setting, tested
from .modules import module_file

LIBCUDA = "libcuda.so.1"
WSL_FOLDER = "/usr/lib/wsl/lib"
_WHICH_LIBCUDA = "ldconfig -p | grep libcuda.so; echo $LD_LIBRARY_PATH; nvidia-smi"


def libcuda(case: Case) -> Library | None:
    loaded = first(*(probe.library for probe in case.probes("cuda")))
    return case.library(LIBCUDA) or (Library(LIBCUDA, loaded, True, loaded) if loaded else None)


def lies_in(library: Library | None, folder: str) -> bool:
    """Whether the file, or what it links to, is under a folder of this name."""
    return library is not None and any(folder in (path or "").split("/") for path in (library.path, library.real))


def without(case: Case, library: Library) -> dict[str, str | None]:
    """The LD_LIBRARY_PATH under which the loader passes this file over; empty when none is known."""
    folder, entries = posixpath.dirname(library.path or ""), _search_path(case)
    rest = [entry for entry in entries if posixpath.normpath(entry) != posixpath.normpath(folder)]
    if rest != entries:
        return {"LD_LIBRARY_PATH": ":".join(rest) or None}
    others = [
        posixpath.dirname(other.path)
        for other in case.libraries(library.name)
        if other.path and other.path != library.path and not lies_in(other, "stubs") and not lies_in(other, "compat")
    ]
    return {"LD_LIBRARY_PATH": ":".join([others[0], *entries])} if others else {}


def wsl_first(case: Case) -> dict[str, str | None]:
    return {"LD_LIBRARY_PATH": ":".join([WSL_FOLDER, *_search_path(case)])}


def _search_path(case: Case) -> list[str]:
    return [entry for entry in (case.environment.get("LD_LIBRARY_PATH") or "").split(":") if entry]


def _on_search_path(case: Case, folder: str) -> Library | None:
    """Where it is not known what the loader picks, what it would."""
    entries = (entry for entry in _search_path(case) if folder in entry.split("/"))
    return next((Library(LIBCUDA, f"{entry.rstrip('/')}/{LIBCUDA}") for entry in entries), None)


def _version(library: Library | None) -> str | None:
    return first(driver_version_in(library.real), driver_version_in(library.path)) if library else None


def _passed_over(case: Case, library: Library | None, kind: str, evidence: list[str | None]) -> dict[str, Any]:
    """The evidence and the fix for a library that stands in the way of the driver's own."""
    if not library or not library.path:
        return {
            "evidence": evidence,
            "fix": [f"# Take the {kind} folder out of LD_LIBRARY_PATH, RPATH and ld.so.conf."],
        }
    folder = posixpath.dirname(library.path)
    real = f", which is {library.real}" if library.real not in (None, library.path) else ""
    fix = exports(without(case, library))
    if folder not in map(posixpath.normpath, _search_path(case)):
        where = library.origin if (library.origin or "").startswith("/") else None
        fix += [
            f"# To mend it for good, take {folder} out of {where or '/etc/ld.so.conf.d'}, and run: sudo ldconfig"
            if lies_in(Library("", folder), kind)
            else f"# To mend it for good, remove {library.path}, and run: sudo ldconfig"
        ]
    place = f"{library.name} is loaded from {library.path}{real}" if library.loaded else None
    evidence = [place or setting(case, "LD_LIBRARY_PATH") or f"{library.path} exists{real}", *evidence]
    return {"fix": fix, **tested(case, case.experiment("off-path", folder), f"without {folder}", evidence)}


@rule(
    "cuda-stub-library",
    """Programs load the toolkit's stub of libcuda, which is only for linking, and CUDA fails with error 34. If only the
    name libcuda.so leads to the stub, just the programs that ask for that name fail, and this is a warning. Stubs on
    disk, or on LIBRARY_PATH, are normal.""",
)
def stub(case: Case) -> Iterator[Claim]:
    errors, chosen, unversioned = failures(case, "cuda", 34), libcuda(case), case.library("libcuda.so")
    failing = bool(case.failures("cuda") or case.said("program-sees-no-gpu"))
    # NVML's stub lies in the same folder, and says that a driver which is loaded is not.
    denied = failures(case, "nvml", 9) if any(gpu.driver == "nvidia" for gpu in case.cards("nvidia")) else []
    stubs = [each for each in (chosen, unversioned) if each and lies_in(each, "stubs") and (each.loaded or errors)]
    guess = None if chosen and chosen.loaded else _on_search_path(case, "stubs")
    vague = (failing or denied) and all(failure.code in (None, 35, 100, 999) for failure in case.failures("cuda"))
    if (
        errors
        or (chosen in stubs and not case.works("cuda"))
        or (vague and (guess or stubs) and not case.works("cuda"))
    ):
        culprit = stubs[0] if stubs else guess or chosen
        yield (error if case.may_have("nvidia") or case.wsl else warning)(
            "Programs load the CUDA toolkit's stub library in place of the driver's.",
            case.cards("nvidia"),
            blocks=("cuda", "nvml", "opencl"),
            **_passed_over(case, culprit, "stubs", [*failures(case, "cuda"), *denied]),
        )
    elif stubs and case.may_have("nvidia"):
        in_the_way = stubs[0].origin == "LD_LIBRARY_PATH" or _on_search_path(case, "stubs")
        yield (warning if in_the_way else note)(
            "Programs that load libcuda.so by that name get the CUDA toolkit's stub library.",
            **_passed_over(case, stubs[0], "stubs", []),
        )


@rule(
    "wsl-linux-driver-shadows-libcuda",
    """Under WSL, CUDA comes from the Windows driver, through /usr/lib/wsl/lib. A Linux driver package was installed as
    well, and its libcuda, which finds no GPU there, is loaded first. Having no /dev/nvidia* and no nvidia module is
    normal under WSL.""",
)
def wsl_shadowed(case: Case) -> Iterator[Claim]:
    if not case.wsl or case.container:  # a container gets WSL's library under the usual path
        return
    native = [each for each in case.libraries(LIBCUDA, "libcuda.so") if each.path and not lies_in(each, "wsl")]
    native = [each for each in native if not lies_in(each, "stubs")]
    packages = [
        name for name in case.system.packages if name.startswith(("libnvidia-compute", "libcuda1", "nvidia-driver"))
    ]
    chosen = libcuda(case)
    failing = bool(case.failures("cuda", 100) or case.said("program-sees-no-gpu"))
    if (chosen and chosen.loaded and chosen in native and not case.works("cuda")) or (
        failing and (native or packages) and case.environment.get("CUDA_VISIBLE_DEVICES") is None
    ):
        folder = posixpath.dirname(native[0].path or "") if native else None
        evidence = [
            *(f"{each.name} is at {each.path}" for each in native),
            *(f"{name} is installed" for name in packages),
        ]
        remove = f"sudo apt-get purge {' '.join(map(quote, packages))}" if packages else None
        yield error(
            "A Linux driver's libcuda hides the one that WSL provides.",
            case.cards("nvidia"),
            fix=[
                *exports(wsl_first(case)),
                remove or "# To mend it for good, remove NVIDIA's Linux driver packages. Keep the toolkit.",
            ],
            blocks=["cuda"],
            **tested(
                case, case.experiment("off-path", folder), f"with {WSL_FOLDER} first", evidence + failures(case, "cuda")
            ),
        )
    elif failing and not chosen:
        yield maybe("ldconfig -p | grep libcuda.so", blocks=["cuda"])


@rule(
    "nvidia-driver-library-mismatch",
    """NVIDIA's libraries are of another version than the loaded kernel module, usually because the driver was upgraded
    and the machine not restarted. The CUDA version of nvcc differing from nvidia-smi's is no fault, nor are old files
    that nothing loads, nor WSL's version numbers.""",
)
def mismatch(case: Case) -> Iterator[Claim]:
    errors, reports, loaded = failures(case, "nvml", 18), case.said("api-mismatch"), case.nvidia_version
    told = (message.version for message in case.said("library-version", "api-mismatch"))
    wanted = first(_version(case.library("libnvidia-ml.so.1")), *told)
    if not errors and (case.wsl or _nvml_starts(case) or case.works("cuda") or lies_in(libcuda(case), "compat")):
        return
    if errors or reports or (differ(loaded, wanted) and case.failures("nvml") + case.failures("cuda", 803, 804)):
        on_disk = file.version if (file := module_file(case, "nvidia")) else None
        stale = differ(on_disk, wanted)
        reinstall = "# Reinstall the driver's packages, so that the module and the libraries are of one version."
        fix = [reinstall, rebuild_initramfs(case), "sudo reboot"] if stale else ["sudo reboot"]
        if case.container:
            fix = ["# Remove NVIDIA's driver libraries from the image, and recreate the container."]
        elif not on_disk:
            fix += ["# If that does not mend it, reinstall the driver's packages and rebuild the initramfs."]
        yield error(
            "NVIDIA's libraries and its loaded kernel module are of different versions.",
            case.cards("nvidia"),
            evidence=[
                *errors,
                loaded and f"the loaded module is {loaded}",
                wanted and f"the libraries are {wanted}",
                on_disk and f"the module on disk is {on_disk}",
                *lines(reports),
            ],
            fix=on_the_host(case) if case.wsl else fix,
            blocks=apis_of("nvidia"),
        )
    elif case.failures("cuda", 803, 804):
        yield maybe(_WHICH_LIBCUDA, blocks=["cuda"])


def _nvml_starts(case: Case) -> bool:
    """Even nvidia-smi's first line shows that the libraries suit the module."""
    return any(probe.status == "ok" for probe in case.probes("nvml"))


def _compat(case: Case) -> Library | None:
    """The forward-compatibility library that programs get. The container toolkit may link it into the usual folder."""
    chosen = libcuda(case)
    sound = _nvml_starts(case) or (case.container and not case.failures("nvml"))  # no upgrade awaits its reboot
    if lies_in(chosen, "compat") or (sound and differ(_version(chosen), case.nvidia_version)):
        return chosen
    if chosen and chosen.loaded:
        return None if chosen.origin or chosen.real else _on_search_path(case, "compat")
    on_disk = (each for each in case.system.libraries if each.name.startswith("libcuda.so") and lies_in(each, "compat"))
    return _on_search_path(case, "compat") or next(on_disk, None)


def _versions(case: Case, library: Library | None) -> str | None:
    own, driver = _version(library), case.nvidia_version
    return f"that library is {own}, and the driver is {driver}" if own and driver else None


@rule(
    "cuda-compat-lib-mismatch",
    """Programs load libcuda from a CUDA image's compat folder, and it is older than the host's driver, so CUDA fails
    with error 803 while nvidia-smi works. A newer compat library on a data-centre GPU is its intended use, and a compat
    folder that the loader does not look in is harmless.""",
)
def compat_mismatch(case: Case) -> Iterator[Claim]:
    if not (errors := failures(case, "cuda", 803)):
        return
    if library := _compat(case):
        yield error(
            "Programs load a forward-compatibility libcuda that does not suit this driver.",
            case.cards("nvidia"),
            blocks=["cuda", "opencl"],
            symptom=True,
            **_passed_over(case, library, "compat", [_versions(case, library), *errors]),
        )
    else:
        yield maybe(_WHICH_LIBCUDA, blocks=["cuda"])


@rule(
    "cuda-compat-on-unsupported-gpu",
    """Programs load a forward-compatibility libcuda that is newer than the driver, which NVIDIA allows only on
    data-centre GPUs, so CUDA fails with error 804. A host with a driver upgrade that awaits its reboot gives the same
    error, but there nvidia-smi fails too.""",
)
def compat_unsupported(case: Case) -> Iterator[Claim]:
    if not (errors := failures(case, "cuda", 804)):
        return
    if (library := _compat(case)) or _nvml_starts(case):
        found = _passed_over(case, library, "compat", [_versions(case, library), *errors])
        branch = numbers(_version(library))[:1]
        found["fix"] += [
            f"# Or upgrade the host's driver{f' to {branch[0]}' if branch else ''}, or use an older image."
        ]
        yield error(
            "Programs load a forward-compatibility libcuda, which this class of GPU does not support.",
            case.cards("nvidia"),
            blocks=["cuda", "opencl"],
            symptom=True,
            **found,
        )
    else:
        yield maybe(_WHICH_LIBCUDA, blocks=["cuda"])
