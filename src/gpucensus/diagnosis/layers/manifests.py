"""The manifests through which OpenCL's loader finds drivers."""

from __future__ import annotations

import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from shlex import quote

from gpucensus.model.system import Manifest
from gpucensus.model.titles import VENDOR_TITLES

from ..case import Case, first, lines
from ..rules import Claim, maybe, note, rule, warning
from ..wording import answer, exports, failures, listing, setting, tested

SYSTEM_FOLDER = "/etc/OpenCL/vendors"
_BY_VARIABLE = "OCL_ICD_FILENAMES"  # the path of a manifest that is no file
#: Each vendor's OpenCL driver for GPUs, and what marks a manifest or a library as that.
OPENCL_DRIVERS = {"nvidia": "libnvidia-opencl.so.1", "amd": "libamdocl64.so", "intel": "libigdrcl.so"}
_MARKS = {"nvidia": r"nvidia", "amd": r"amdocl|amdgpu|rocm", "intel": r"igdrcl|intel(?:[-_](?:legacy|neo)\w*)?\.icd"}


def icds(case: Case) -> list[Manifest]:
    """Those that the loader reads."""
    return [each for each in case.system.manifests if each.api == "opencl" and each.active is not False]


def vendor_of(manifest: Manifest) -> str | None:
    words = f"{posixpath.basename(manifest.path)} {manifest.library or ''}".lower()
    return next((vendor for vendor, mark in _MARKS.items() if re.search(mark, words)), None)


def _disable(manifest: Manifest) -> str:
    if not manifest.path.startswith("/"):
        return f"# Take {manifest.library or 'it'} out of {manifest.path}."
    return f"sudo mv {quote(manifest.path)} {quote(manifest.path + '.off')}"


def _unserved(case: Case, vendor: str) -> bool:
    return not any(case.listed(gpu, "opencl") for gpu in case.cards(vendor))


@rule(
    "opencl-icd-crashes",
    """One OpenCL driver crashes or hangs while the loader lists platforms, and takes every OpenCL program with it. Each
    driver is then tried alone, to name the one. A platform with no devices is not a crash.""",
)
def crashes(case: Case) -> Iterator[Claim]:
    broken = [probe for probe in case.probes("opencl") if probe.status in ("crashed", "timeout")]
    traces = case.said("platforms-crashed")
    if not broken and not traces:
        return
    manifests = {each.path: each for each in icds(case)}
    outcomes = [
        (manifests.get(trial.subject) or Manifest("opencl", trial.subject), trial.outcome)
        for trial in case.snapshot.experiments
        if trial.change == "alone" and trial.outcome
    ]
    culprits = [(each, outcome) for each, outcome in outcomes if outcome.status in ("crashed", "timeout")]
    others = [
        f"{each.path} works alone: {listing(p.name for p in outcome.platforms)}; {answer(outcome)}"
        for each, outcome in outcomes
        if outcome.status == "ok" and outcome.platforms
    ]
    for manifest, outcome in culprits:
        yield warning(
            f"The OpenCL driver of {manifest.path} {'crashes' if outcome.status == 'crashed' else 'hangs'}, "
            "and every OpenCL program with it.",
            evidence=[f"{manifest.library or manifest.path}, loaded alone: {answer(outcome)}", *others],
            fix=[_disable(manifest), "# Or update the package that it belongs to."],
            confirmed=True,
            blocks=["opencl"],
        )
    if not culprits and not _twins(case):  # a driver that is loaded twice explains a crash
        library = first(*(message.path for message in traces))
        named = [each for each in icds(case) if library and _stem(each.library) == _stem(library)]
        advice = "# No driver fails alone, so update the loader, libOpenCL." if outcomes else None
        yield warning(
            f"OpenCL crashes while it lists platforms{f', in {library}' if library else ''}.",
            evidence=[*map(answer, broken), *lines(traces), *others],
            fix=[*map(_disable, named)]
            or [advice or f'for f in {SYSTEM_FOLDER}/*.icd; do echo "$f"; OCL_ICD_VENDORS="$f" clinfo -l; done'],
            blocks=["opencl"],
        )


def _stem(library: str | None) -> str:
    return posixpath.basename(library or "").partition(".so")[0]


@rule(
    "opencl-loader-wrong-vendors-dir",
    """The OpenCL loader of a conda environment or a module stack looks for drivers under its own prefix, or a variable
    points it elsewhere, so it misses those of /etc/OpenCL/vendors. The system's clinfo works meanwhile. A prefix that
    links to the system's folder is fine, and so is a variable that picks some platforms on purpose.""",
)
def wrong_folder(case: Case) -> Iterator[Claim]:
    foreign, elsewhere = _foreign_loader(case), _redirections(case)
    prefixes = [f for f in case.system.listed_folders if f.endswith(SYSTEM_FOLDER) and f != SYSTEM_FOLDER]
    empty = failures(case, "opencl", -1001) or [
        answer(probe)
        for probe in case.probes("opencl")
        if probe.status == "ok" and probe.complete and not probe.platforms
    ]
    system = [each.path for each in case.system.manifests if posixpath.dirname(each.path) == SYSTEM_FOLDER]
    trial = case.experiment("set", "OCL_ICD_VENDORS")
    evidence = [foreign and f"the loader is {foreign}", *(setting(case, name) for name in elsewhere), *empty]
    evidence += [f"the system has {listing(system)}"] * bool(system)
    found = tested(case, trial, f"with OCL_ICD_VENDORS={SYSTEM_FOLDER}/", evidence, any_device=bool(empty))
    if trial:
        settled = found["confirmed"] and (empty or not elsewhere)
    else:
        unread = (foreign or elsewhere or prefixes) and not _redirected_to_drivers(case)
        settled = empty and unread and (system or case.works("opencl"))
    if settled:
        yield warning(
            f"This environment's OpenCL loader does not look in {SYSTEM_FOLDER}.",
            fix=exports({"OCL_ICD_VENDORS": SYSTEM_FOLDER + "/"}),
            blocks=["opencl"],
            **found,
        )
    elif empty and not trial and not case.system.listed_folders:
        yield maybe(f"grep -r . {SYSTEM_FOLDER}; clinfo -l", blocks=["opencl"])


def may_look_elsewhere(case: Case) -> bool:
    system = any(posixpath.dirname(each.path) == SYSTEM_FOLDER for each in case.system.manifests)
    return system and bool(_foreign_loader(case) or _redirections(case)) and not _redirected_to_drivers(case)


def _foreign_loader(case: Case) -> str | None:
    paths = (each.path for each in case.libraries("libOpenCL.so.1", "libOpenCL.so") if each.loaded is not False)
    return first(*(path for path in paths if path and not re.match(r"/(?:usr/)?lib|/usr/local/cuda|/opt/rocm", path)))


def _redirections(case: Case) -> list[str]:
    values = {name: case.environment.get(name) for name in ("OCL_ICD_VENDORS", "OPENCL_VENDOR_PATH")}
    return [name for name, value in values.items() if value and value.rstrip("/") != SYSTEM_FOLDER]


def _redirected_to_drivers(case: Case) -> bool:
    """Somebody chose those, and their faults are their own."""
    return any(each.active and each.library and posixpath.dirname(each.path) != SYSTEM_FOLDER for each in icds(case))


@rule(
    "opencl-icd-dangling",
    """An .icd file names a library that does not exist or cannot be loaded, and the loader skips it without a word. A
    bare library name is normal. A 32-bit driver, and a leftover for hardware that is not there, are notes.""",
)
def dangling(case: Case) -> Iterator[Claim]:
    refusals = case.said("library-not-loaded")
    manifests, claimed = icds(case), set()
    for manifest in manifests:
        stem = _stem(manifest.library)
        missing = [each for each in case.system.libraries if each.path is None and stem]
        needs = [each.name for each in missing if _stem(each.needed_by) in (stem, _stem(manifest.real) or stem)]
        reports = [message for message in refusals if stem and stem in message.line]
        absent = manifest.found is False or (
            manifest.found is None and any(m.name == manifest.library for m in missing)
        )
        claimed.update(reports)
        if absent or needs or reports or manifest.foreign or manifest.library == "":
            fault = f"needs {listing(needs)}, which is missing" if needs else "cannot be loaded"
            fault = "is for another kind of machine" if manifest.foreign else "does not exist" if absent else fault
            what = f"it names {manifest.library!r}, which {fault}" if manifest.library else "it names no library"
            yield _skipped(case, manifest, [what, *lines(reports)])
    for message in refusals:
        if message.module == "opencl" and message not in claimed:
            yield _skipped(case, Manifest("opencl", "an .icd file", message.path), [message.line])
    for each in case.system.libraries:  # ldd was run on a driver, whose manifest was not shown
        driver = Manifest("opencl", "an .icd file", each.needed_by)
        unseen = each.path is None and not any(manifest.library for manifest in manifests)
        if unseen and re.search(
            r"amdocl|igdrcl|nvidia-opencl|OpenCL\.so|libpocl", posixpath.basename(each.needed_by or "")
        ):
            yield _skipped(case, driver, [f"{each.needed_by} needs {each.name}, which is missing"])


def _skipped(case: Case, manifest: Manifest, evidence: list[str]) -> Claim:
    vendor = vendor_of(manifest)
    unneeded = vendor and (
        not _unserved(case, vendor) or not case.may_have(vendor) or (case.gpus and not case.cards(vendor))
    )
    harmless = manifest.foreign or unneeded or re.search(r"(?:32|i[36]86)\D*$", _stem(manifest.library))
    return (note if harmless else warning)(
        f"The OpenCL driver of {manifest.path} cannot be loaded, so the loader skips it.",
        case.cards(vendor) if vendor and not harmless else [],
        evidence=evidence,
        fix=["# Correct the path in it, or install what is missing. If it is a leftover:", _disable(manifest)],
        blocks=["opencl"] if vendor and not harmless else [],
    )


@rule(
    "opencl-icd-duplicate",
    """Several .icd files lead to one driver, so its platform and its GPUs may be listed twice, and a program may use
    one card as two. Two equal cards are not duplicates, nor is one card under two different platforms.""",
)
def duplicate(case: Case) -> Iterator[Claim]:
    twins, repeats = _twins(case), list(_listed_twice(case))
    broken = [answer(probe) for probe in case.probes("opencl") if probe.status in ("crashed", "timeout")]
    for library, group in twins.items():
        yield warning(
            f"{len(group)} .icd files name the OpenCL driver {library}.",
            evidence=[*(f"{each.path}: {each.library}" for each in group), *repeats, *broken],
            fix=[_disable(each) for each in sorted(group, key=lambda each: each.path)[1:]],
        )
    if repeats and not twins:
        fix = [f"grep -r . {SYSTEM_FOLDER}  # keep one file for each driver"]
        yield warning("An OpenCL platform is listed twice.", evidence=repeats, fix=fix)


def _twins(case: Case) -> dict[str, list[Manifest]]:
    groups: dict[str, list[Manifest]] = {}
    repeats = any(_listed_twice(case))
    # The variable may repeat a file's driver on purpose, and the loaders that read it skip a library seen before.
    for manifest in (each for each in icds(case) if repeats or each.path != _BY_VARIABLE):
        if manifest.library and manifest.found is not False and not manifest.foreign:
            groups.setdefault(manifest.real or posixpath.basename(manifest.library), []).append(manifest)
    return {library: group for library, group in groups.items() if len(group) > 1}


def _listed_twice(case: Case) -> Iterator[str]:
    for probe in case.probes("opencl"):
        devices: dict[int | None, list[tuple[str | None, str | None]]] = {}
        for device in probe.devices:
            devices.setdefault(device.platform, []).append((device.name, device.pci))
        counts = Counter((p.name, tuple(devices[n])) for n, p in enumerate(probe.platforms) if p.name and n in devices)
        yield from (f"{name} is listed {n} times, with the same devices" for (name, _), n in counts.items() if n > 1)


@rule(
    "opencl-icd-missing",
    """The vendor's OpenCL library is installed, but no .icd file names it, so the loader does not know of it. Container
    images often lack the file, since the toolkit mounts only the library. Where OCL_ICD_FILENAMES stands in for the
    file it is a note: not every loader reads that variable.""",
)
def icd_missing(case: Case) -> Iterator[Claim]:
    for vendor, library in unregistered(case).items():
        cards = case.cards(vendor)
        chosen = [posixpath.dirname(each.path) for each in icds(case) if each.active and each.path.startswith("/")]
        folder = chosen[0] if chosen else SYSTEM_FOLDER
        path = f"{folder}/{'amdocl64' if vendor == 'amd' else vendor}.icd"
        evidence = [f"{library} is installed" if case.libraries(OPENCL_DRIVERS[vendor]) else None]
        evidence += [f"no file in {folder} names {library}", *map(answer, case.probes("opencl"))]
        fix = f"sudo mkdir -p {quote(folder)} && echo {quote(library)} | sudo tee {quote(path)}"
        found = tested(case, case.experiment("supplied", library), "with that file supplied", evidence)
        if not _unserved(case, vendor):
            yield note(
                f"OpenCL sees the {VENDOR_TITLES[vendor]} GPU only through {_BY_VARIABLE}: no .icd file names its "
                "driver. A program loses it without that variable, or under a loader that ignores it.",
                cards,
                fix=[fix],
                **found,
            )
            continue
        yield (warning if case.installed("opencl") or not case.probes("opencl") else note)(
            f"OpenCL does not see the {VENDOR_TITLES[vendor]} GPU, because no .icd file names its driver.",
            cards,
            fix=[fix],
            blocks=["opencl"],
            symptom=not any(map(case.answers, cards)),
            **found,
        )


def unregistered(case: Case) -> dict[str, str]:
    """For each vendor with such a driver, what its manifest should say."""
    manifests = [each for each in case.system.manifests if each.api == "opencl"]
    found = {}
    for vendor, name in OPENCL_DRIVERS.items():
        named_by = {each.path for each in manifests if vendor_of(each) == vendor}
        if SYSTEM_FOLDER not in case.system.listed_folders or named_by - {_BY_VARIABLE}:
            continue
        files = [each for each in case.system.libraries if each.path and _stem(each.name) == _stem(name)]
        # NVIDIA's driver always brings its OpenCL library.
        implied = vendor == "nvidia" and not case.lacks_library(name) and case.works("nvml") and case.probes("opencl")
        if (files or implied) and case.may_have(vendor) and (named_by or _unserved(case, vendor)):
            found[vendor] = name if vendor == "nvidia" else files[0].path or name
    return found
