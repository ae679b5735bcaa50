"""Programs that name the devices they found: compilers' helpers, deviceQuery, sycl-ls, llama.cpp and PyTorch."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from gpucensus.model.probes import Api, ApiDevice, Probe
from gpucensus.model.snapshot import Snapshot

from ...probes.child import spelling
from ..blocks import Block
from ..fields import answer, known, line, number, records, runs
from ..lines.printed import printed
from ..names import kind_from_name, vendor_from_name

_ARCH = line(r"(gfx\d{1,2}[0-9a-f]{2}|sm_\d{2,3})((?::\w+[+-])*)")
_GGML = line(r"device (\d{1,3}): ([^,\n]+), (?:(gfx[\w:+-]+) \(|compute capability (\d\d?)\.(\d)\b).*")
_GGML_FOUND = line(r"\w+: found (\d{1,3}) (cuda|rocm) devices.*")
_SAMPLE = line(
    r'(device) \d{1,3}: "(.*)"'
    r"|(cuda capability major/minor version number|device pci domain id / bus id / location id): (.*)"
)
_SAMPLE_FOUND = line(r"detected (\d{1,3}) cuda capable device\(s\)")
_SAMPLE_VERSION = line(r"cuda driver version / runtime version (\d+\.\d+) / .*")
_COLLECTED = line(
    r"gpu models and configuration:((?:[ \n]gpu \d+: .*|\nmig .*){1,64})\nnvidia driver version: ([\d.]+)"
)
_SYCL = line(r"\[(?:ext_oneapi_)?level_zero:gpu[^ \n]* [^,\n]*, (.*?)(?: \d+\.[\d.]+)? \[.*")


def read_archs(block: Block) -> Iterator[Snapshot]:
    if not block.run("amdgpu-arch", "nvptx-arch", "offload-arch", "rocm_agent_enumerator"):
        return
    archs = [(arch.lower(), features) for arch, features in _ARCH.findall(block.text) if arch != "gfx000"]  # the CPU
    prefixes: dict[Api, str] = {"hsa": "gfx", "cuda": "sm_"}
    for api, prefix in prefixes.items():
        own = [(arch, tuple(features.split(":")[1:])) for arch, features in archs if arch.startswith(prefix)]
        devices = [ApiDevice(index, kind="gpu", arch=arch, features=more) for index, (arch, more) in enumerate(own)]
        yield from _listed(api, devices, count=None)


def read(block: Block) -> Iterator[Snapshot]:
    for text in runs(block.text, _GGML_FOUND):
        yield from _ggml(text)
    for text in runs(block.text, _SAMPLE_FOUND):
        yield from _device_query(text, asked=bool(block.run("devicequery")))
    names = _SYCL.findall(block.text)
    devices = [ApiDevice(n, name=name, kind="gpu", vendor_id=spelling.INTEL) for n, name in enumerate(names)]
    yield from _listed("level-zero", devices, len(names) if block.unfiltered("sycl-ls") else None)
    if block.run("sycl-ls") and block.unfiltered("sycl-ls") and ":cpu" in block.text and ":gpu" not in block.text:
        yield answer(Probe("level-zero", "ok"))
    yield from _torch(block)
    yield from _collect_env(block.text)


def _listed(
    api: Api, devices: Sequence[ApiDevice], count: int | None, version: str | None = None
) -> Iterator[Snapshot]:
    if devices:
        yield answer(Probe(api, "ok", version=version, devices=tuple(devices), complete=count == len(devices)))


def _ggml(text: str) -> Iterator[Snapshot]:
    found, rows = _GGML_FOUND.match(text), _GGML.findall(text)
    of_amd = (
        found[2].lower() == "rocm" if found else any(row[2] or vendor_from_name(row[1]) == spelling.AMD for row in rows)
    )
    devices = {}
    for index, name, target, major, minor in rows:
        described = spelling.amd_target(target)
        arch = described.get("arch") if of_amd else f"sm_{major}{minor}"
        features = tuple(described.get("features", ()))
        devices[index] = ApiDevice(int(index), name=known(name), kind="gpu", arch=arch, features=features)
    yield from _listed("hip" if of_amd else "cuda", list(devices.values()), int(found[1]) if found else None)


def _device_query(text: str, *, asked: bool) -> Iterator[Snapshot]:
    found, version = _SAMPLE_FOUND.match(text), _SAMPLE_VERSION.search(text)
    pairs = (((first or label).lower()[:10], name or value) for first, name, label, value in _SAMPLE.findall(text))
    devices = []
    for index, record in enumerate(records(pairs, once=("device",)) if found or version or asked else ()):
        place = [int(part) for part in re.findall(r"[0-9]{1,6}", record.get("device pci", ""))]
        pci = spelling.pci(place[0], place[1], place[2], 0) if len(place) == 3 else None
        arch = _sm(record.get("cuda capab", ""))
        devices.append(ApiDevice(index, name=known(record.get("device")), kind="gpu", pci=pci, arch=arch))
    yield from _listed("cuda", devices, int(found[1]) if found else None, version[1] if version else None)


def _torch(block: Block) -> Iterator[Snapshot]:
    """PyTorch calls HIP `cuda` too, so only a device's name tells which API answered."""
    said = printed(block)
    name = said.get("get_device_name")
    vendor = vendor_from_name(name)
    if (
        vendor in (spelling.NVIDIA, spelling.AMD)
        and kind_from_name(name) == "gpu"
        and not re.search(r"[:.] ", name or "")
    ):
        arch = _sm(said.get("get_device_capability", "")) if vendor == spelling.NVIDIA else None
        index = re.search(r"get_device_name\((\d?)\)", block.command + block.text)
        device = ApiDevice(int(index[1] or 0) if index else None, name=known(name), kind="gpu", arch=arch)
        yield from _listed("cuda" if vendor == spelling.NVIDIA else "hip", [device], number(said.get("device_count")))


def _collect_env(text: str) -> Iterator[Snapshot]:
    """PyTorch's report quotes `nvidia-smi -L`, without the UUIDs."""
    for models, version in _COLLECTED.findall(text)[-1:]:
        names = re.findall(r"GPU \d+: (.*)", models)
        devices = tuple(ApiDevice(index, name=known(name), kind="gpu") for index, name in enumerate(names))
        yield answer(Probe("nvml", "ok", driver_version=version, devices=devices))


def _sm(capability: str) -> str | None:
    found = re.fullmatch(r"\(?([0-9]{1,2})(?:\.|, )([0-9])\)?", capability)
    return f"sm_{found[1]}{found[2]}" if found else None
