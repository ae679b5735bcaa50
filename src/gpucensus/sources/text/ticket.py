"""A whole ticket: every reader is shown every block."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from gpucensus.model.probes import Probe
from gpucensus.model.snapshot import NOTHING_SEEN, Snapshot

from ..messages import read_messages
from ..slurm.log import read_log, read_rsmi
from .blocks import Block, split
from .cleaning import chunks, clean, without_logs
from .fields import answer, evidence, first_and_last
from .lines import (
    accounts,
    counts,
    errors,
    files,
    host,
    kernel_files,
    libraries,
    manifests,
    modules,
    programs,
    variables,
)
from .tools import (
    adapters,
    amd_smi,
    clinfo,
    device_lists,
    hwloc,
    lspci,
    nvidia_query,
    nvidia_smi,
    rocm_smi,
    rocminfo,
    vulkaninfo,
)
from .trials import arranged, unrolled

_MOST_COMMANDS = 2000  # that bear on GPUs, and differ in what they printed
_SLURM_WORDS = ("gres", "slurm", "autodetect", "name=gpu", "gpu/nvml", "gpu/rsmi", "that lib")
_SLURM_ON_GPUS = re.compile(
    "gres|Gres|GRES|gpu|GPU|autodetect|that lib|the build|slurmd version|slurmd started|MultipleFiles|set to IDLE"
)

_MESSAGES, _SLURM = "driver and runtime messages", "Slurm"
_READERS: tuple[tuple[str, Callable[[Block], Iterable[Snapshot]]], ...] = (
    ("lspci", lspci.read),
    ("nvidia-smi", nvidia_smi.read),
    ("nvidia-smi", nvidia_query.read),
    ("rocm-smi", rocm_smi.read),
    ("amd-smi", amd_smi.read),
    ("rocminfo", rocminfo.read),
    ("clinfo", clinfo.read),
    ("vulkaninfo", vulkaninfo.read),
    ("hwloc XML", hwloc.read),
    ("lshw", adapters.read_lshw),
    ("aticonfig", adapters.read_aticonfig),
    ("architecture lists", device_lists.read_archs),
    ("programs' device lists", device_lists.read),
    ("programs' device lists", counts.read),
    ("programs' builds", programs.read),
    ("variables", variables.read),
    ("device nodes", files.read_nodes),
    ("file listings", files.read_others),
    ("library paths", libraries.read),
    ("ICD files", manifests.read),
    ("groups", accounts.read),
    ("kernel modules", modules.read_loaded),
    ("kernel modules", modules.read_files),
    ("modprobe.d", modules.read_rules),
    ("Secure Boot", modules.read_secure_boot),
    ("/proc and /sys", kernel_files.read_nvidia),
    ("/proc and /sys", kernel_files.read),
    ("/proc and /sys", kernel_files.read_function),
    (_MESSAGES, errors.read),
    ("packages", host.read_packages),
    ("services", host.read_services),
)
#: What these find stands in any terminal's text, and says nothing about GPUs by itself.
_CONTEXT = (host.read_kernel, host.read_container, errors.read_crash)
READABLE = (*dict.fromkeys(name for name, _ in _READERS), _SLURM)


def observations(text: str) -> list[Snapshot]:
    """What each output shows, in the ticket's order. Empty when nothing is recognised."""
    text = clean(text)
    blocks = first_and_last(split(text), "commands", _MOST_COMMANDS)
    seen = arranged([(block, list(_read(block))) for whole in blocks for block in unrolled(whole)])
    seen = [*variables.read_job(text), *seen, *_slurm(text), *accounts.read_enrolment(text)]
    return seen if any(each.recognised for each in seen) else []


def _read(block: Block) -> Iterator[Snapshot]:
    found: list[Snapshot] = []
    outputs = block.narrowed(without_logs(block.text))
    for name, read in _READERS:
        if more := list(read(outputs)):
            found += [*more, evidence(recognised=(name,))]
    said = read_messages(f"\n$ {block.command}{block.text}")
    if said != NOTHING_SEEN:
        found += [replace(said, probes=(), recognised=(_MESSAGES,)), *map(answer, said.probes)]
        places: dict[str, int] = {}
        found.sort(key=lambda each: _place(block.text, each.probes[0], places) if each.probes else -1)
    yield from found
    for read in _CONTEXT:
        yield from read(block)


def _place(text: str, probe: Probe, places: dict[str, int]) -> int:
    """About where an answer stands, to tell an error before a repair from one after it."""
    words = probe.error.message if probe.error else probe.driver_version or next((d.name for d in probe.devices), None)
    if words and words not in places and len(places) < 64:
        places[words] = text.rfind(words)
    return places.get(words or "", -1)


def _slurm(text: str) -> Iterator[Snapshot]:
    # A large log often names Slurm only in lines that say nothing of GPUs.
    if not _names_slurm(text) or not _names_slurm(text := without_logs(text, but=_SLURM_ON_GPUS)):
        return
    log, rsmi = read_log(_lines(text)), read_rsmi(_lines(text))
    if log or rsmi:
        yield evidence(slurm=log, probes=(rsmi,) if rsmi else (), recognised=(_SLURM,))


def _names_slurm(text: str) -> bool:
    return any(word in part for part in map(str.lower, chunks(text)) for word in _SLURM_WORDS)


def _lines(text: str) -> Iterator[str]:
    return (line for chunk in chunks(text) for line in chunk.split("\n") if line)
