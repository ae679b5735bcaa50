"""The saved output of the real tools gives the same devices as the live run, on a real NVIDIA GPU."""

import shutil
import subprocess

import pytest

import gpucensus
from tests.support import gpucensus_json

COLUMNS = "index,name,uuid,pci.bus_id,pci.device_id,memory.total,driver_version,compute_cap"
EVERYTHING = ("name", "uuid", "pci", "pci_id", "type", "arch", "memory", "driver_version")
FORMS = {
    "nvidia-smi": ("pci", "memory", "driver_version"),
    "nvidia-smi -L": ("name", "uuid", "arch"),
    "nvidia-smi -q": (*EVERYTHING, "serial", "firmware"),
    "nvidia-smi -q -x": (*EVERYTHING, "serial", "firmware"),
    f"nvidia-smi --query-gpu={COLUMNS} --format=csv": EVERYTHING,
    f"nvidia-smi --query-gpu={COLUMNS} --format=csv,noheader,nounits": EVERYTHING,
    "lspci": ("pci", "arch"),
    "lspci -nnk": ("pci", "pci_id", "type", "arch", "driver"),
    "lspci -vvv": ("pci", "arch", "driver"),
    "lspci -nnkvmm": ("pci", "pci_id", "type", "arch", "driver"),
    "clinfo": ("name", "uuid", "pci", "arch"),
    "clinfo --json": ("name", "uuid", "pci", "arch"),
    "clinfo -l": ("name", "arch"),
}


@pytest.fixture(scope="module")
def live():
    return gpucensus.devices(kind="gpu")


def output(command):
    if not shutil.which(command.split()[0]):
        pytest.skip(f"{command.split()[0]} is not installed")
    return subprocess.run(command.split(), capture_output=True, text=True, timeout=30).stdout


def facts(gpus, fields):
    """nvidia-smi rounds memory to MiB, upwards or downwards."""
    return [
        {
            field: pytest.approx(gpu.memory, abs=1 << 20) if field == "memory" else getattr(gpu, field)
            for field in fields
        }
        for gpu in gpus
    ]


@pytest.mark.parametrize("command", FORMS)
def test_pasted_and_live_agree(live, tmp_path, monkeypatch, command):
    (tmp_path / "nvidia.icd").write_text("libnvidia-opencl.so.1\n")
    monkeypatch.setenv("OCL_ICD_VENDORS", f"{tmp_path}/")
    text = output(command)
    # Without a header, only the command names the columns.
    (tmp_path / "saved").write_text(f"$ {command}\n{text}" if "noheader" in command else text)
    pasted = gpucensus.devices(gpucensus.load(tmp_path / "saved"), kind="gpu")
    assert live
    got = [{field: getattr(gpu, field) for field in FORMS[command]} for gpu in pasted]
    assert got == facts(live, FORMS[command]), text[:4000]


def test_all_forms_in_one_ticket_are_one_healthy_machine(live):
    commands = [command for command in FORMS if not command.startswith("clinfo") and shutil.which(command.split()[0])]
    ticket = "".join(f"$ {command}\n{output(command)}" for command in commands)
    devices = gpucensus_json("list", "--from", "-", input=ticket)["devices"]
    assert [(gpu["pci"], gpu["uuid"]) for gpu in devices if gpu["kind"] == "gpu"] == [(g.pci, g.uuid) for g in live]
    findings = gpucensus_json("doctor", "--from", "-", input=ticket)["findings"]
    assert not [finding for finding in findings if finding["severity"] != "note"]
