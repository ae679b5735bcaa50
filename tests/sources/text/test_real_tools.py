"""What the real tools print gives the same devices as the live look does."""

import os
import subprocess

import pytest

import gpucensus
from gpucensus.model.probes import ProbeRequest
from gpucensus.sources.probes import run_probes
from tests.machines import Machine
from tests.support import need_program


def output(*argv, prefix=(), **variables):
    command = [*prefix, need_program(argv[0]), *argv[1:]]
    return subprocess.run(command, capture_output=True, env={**os.environ, **variables}, timeout=120).stdout


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    machine = Machine(tmp_path_factory.mktemp("machine")).cpu()
    folders = [
        machine.intel("0000:03:00.0"),
        machine.nvidia("0000:17:00.0", device=0x20B0),
        machine.amd("0000:c1:00.0", unique_id=0xABC, mem_info_vram_used=0),
        machine.amd("0001:0c:00.0", 0x731F, gfx=100100, mem_info_vram_used=0),
        machine.pci("0000:05:00.0", 0x1A03, 0x2000),
        machine.root / "sys/bus/pci/devices/0000:00:00.0",
    ]
    for folder in folders:
        vendor, device, code = (int((folder / name).read_text(), 16) for name in ("vendor", "device", "class"))
        header = vendor.to_bytes(2, "little") + device.to_bytes(2, "little") + bytes(5) + code.to_bytes(3, "little")
        (folder / "config").write_bytes(header.ljust(256, b"\0"))
        machine.write(folder, irq=0, resource="\n".join(["0x0 0x0 0x0"] * 7))
    return machine


def facts(snapshot, *fields, vendor=None):
    found = [device for device in gpucensus.devices(snapshot) if device.kind != "cpu"]
    return [[getattr(device, field) for field in fields] for device in found if vendor in (None, device.vendor)]


@pytest.mark.parametrize(
    "options", ["", "-n", "-nn", "-Dnnk", "-k", "-v", "-vvv", "-mm", "-nnmm", "-vmm", "-nkvmm", "-vm"]
)
def test_lspci(machine, paste, options):
    text = output("lspci", "-A", "linux-sysfs", "-O", f"sysfs.path={machine.root}/sys/bus/pci", *options.split())
    fields = ["pci", "kind", "vendor", "arch"]
    fields += ["pci_id", "type"] * ("n" in options) + ["driver"] * ("k" in options or options in ("-v", "-vvv"))
    assert facts(paste(text), *fields) == facts(gpucensus.load(machine.root), *fields)


@pytest.mark.parametrize("flags", ["0", "1"], ids=["today's", "version 1"])
def test_lstopo(machine, paste, flags):
    options = ["--of", "xml", "--whole-io", "--export-xml-flags", flags, "-"]
    text = output("lstopo-no-graphics", *options, HWLOC_FSROOT=str(machine.root), HWLOC_COMPONENTS="-x86,-opencl")
    fields = ("pci", "kind", "pci_id", "arch")
    assert facts(paste(text), *fields) == facts(gpucensus.load(machine.root), *fields)


@pytest.mark.parametrize("form", ["", "--json", "--csv"])
def test_rocm_smi(machine, paste, form):
    options = ["--showid", "--showbus", "--showuniqueid", "--showproductname", "--showmeminfo", "vram", *form.split()]
    seen = paste(output("rocm-smi", *options, prefix=machine.mounted()))
    fields = ("pci", "pci_id", "arch", "uuid", "memory")
    assert facts(seen, *fields) == facts(gpucensus.load(machine.root), *fields, vendor="amd")
    assert seen.probe("rsmi").complete


def test_rocm_smi_tables(machine, paste):
    assert facts(paste(output("rocm-smi", prefix=machine.mounted())), "vendor") == [["amd"], ["amd"]]
    seen = paste(output("rocm-smi", "--showhw", prefix=machine.mounted()))
    assert facts(seen, "pci", "pci_id") == [["0000:c1:00.0", "1002:740f"], ["0001:0c:00.0", "1002:731f"]]


def names(probe):
    return [platform.name for platform in probe.platforms], [(d.platform, d.index, d.name) for d in probe.devices]


@pytest.fixture(scope="module")
def opencl():
    [probe] = run_probes([ProbeRequest("opencl")], 120)
    if not probe.devices:
        pytest.skip("no OpenCL device")
    return probe


@pytest.mark.parametrize("options", ["", "-l", "--raw", "--json", "--raw -l"])
def test_clinfo(paste, opencl, options):
    seen = paste(f"$ clinfo {options}\n".encode() + output("clinfo", *options.split())).probe("opencl")
    assert names(seen) == names(opencl)
    assert seen.complete


def test_grepped_clinfo(paste, opencl):
    lines = [
        line for line in output("clinfo").decode().splitlines() if "Platform Name" in line or "Device Name" in line
    ]
    seen = paste("\n".join(["$ clinfo | grep -E 'Platform Name|Device Name'", *lines])).probe("opencl")
    assert names(seen) == names(opencl)


@pytest.mark.parametrize("options", ["", "--summary"])
def test_vulkaninfo(paste, options):
    seen = paste(output("vulkaninfo", *options.split())).probe("vulkan")
    [live] = run_probes([ProbeRequest("vulkan")], 120)
    assert [(d.name, d.kind, d.uuid) for d in seen.devices] == [(d.name, d.kind, d.uuid) for d in live.devices]
