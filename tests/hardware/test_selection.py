"""The model of CUDA's mask against NVIDIA's driver, and real programs under `run`. For a machine with one GPU."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpucensus.selection.parsers import parse_cuda, parse_cuda_order
from tests.selection.support import cuda_rows
from tests.support import COMMAND, gpucensus, gpucensus_json

COUNT = """
import ctypes, os
cuda, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
print(cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)), count.value, flush=True)
os._exit(0)
"""
TORCH = (
    "import torch; print(torch.cuda.device_count(), torch.cuda.is_available() and torch.ones(3).cuda().sum().item())"
)
UNMASKED = {name: value for name, value in os.environ.items() if not name.startswith("CUDA_")}


@pytest.fixture(scope="module")
def uuid():
    (only,) = subprocess.check_output(["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], text=True).split()
    return only


def driver(*prefix, **variables):
    """cuInit's result, and the number of devices."""
    command = [*prefix, sys.executable, "-S", "-c", COUNT]
    done = subprocess.run(command, env={**UNMASKED, **variables}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return tuple(map(int, done.stdout.split()))


def disagreements(masks, uuid):
    with ThreadPoolExecutor(8) as pool:
        real = dict(zip(masks, pool.map(lambda mask: driver(CUDA_VISIBLE_DEVICES=mask), masks), strict=True))
    readings = {mask: parse_cuda(mask, [uuid]) for mask in masks}
    model = {mask: (101 if r.fails else 0 if r.visible else 100, len(r.visible)) for mask, r in readings.items()}
    return [f"{mask!r}: driver {real[mask]}, model {model[mask]}" for mask in masks if real[mask] != model[mask]]


def test_every_recorded_mask(uuid):
    wrong = disagreements(list(cuda_rows(uuid)), uuid)
    assert not wrong, "\n".join(wrong)


def test_unusual_masks(uuid):
    masks = ["-0", "0,00", "0,1,1", "0,1,0", "0,,0", "\t0", "4294967296", "MIG-" + uuid[4:], f" {uuid}", uuid[:5]]
    masks += [uuid[:12] + "x", uuid[:13], "GPU-" + uuid[4:].replace("-", ""), f"{uuid},{uuid[:12]}", f"{uuid}, {uuid}"]
    wrong = disagreements(masks, uuid)
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("order", ["PCI_BUS_ID", "FASTEST_FIRST", "pci_bus_id", "junk"])
def test_device_order(order):
    assert driver(CUDA_DEVICE_ORDER=order) == ((0, 1) if parse_cuda_order(order) else (101, 0))


@pytest.mark.parametrize(
    "options", [[], ["--ids=index"], ["--bind"], ["--api=cuda", "--min-arch=sm_80", "--min-memory=8GB"]], ids=str
)
def test_cuda_under_run(options):
    assert driver(*COMMAND, "run", *options, "--", CUDA_DEVICE_ORDER="junk") == (0, 1)


def test_masks_are_kept_and_never_widened(uuid):
    for before, after in [(None, uuid), ("0", "0"), ("", None), ("1", None), ("0,0", None)]:
        answer = gpucensus_json("env", env={"CUDA_VISIBLE_DEVICES": before})
        assert answer["environment"].get("CUDA_VISIBLE_DEVICES") == after, json.dumps(answer)


def test_opencl_platform(tmp_path):
    (tmp_path / "nvidia.icd").write_text("libnvidia-opencl.so.1\n")
    done = gpucensus(
        "run", "--platform=nvidia", "--", *COMMAND, "list", "--json", env={"OCL_ICD_VENDORS": f"{tmp_path}/"}
    )
    assert done.returncode == 0, done.stderr
    views = json.loads(done.stdout)["devices"][0]["views"]
    assert [view["platform_index"] for view in views if view["api"] == "opencl"] == [0], done.stdout


@pytest.mark.parametrize(
    ("options", "expected"),
    [([], "1 3.0\n"), (["--vendor", "amd", "--fallback", "cpu"], "0 False\n")],
    ids=["gpu", "cpu"],
)
def test_pytorch(options, expected):
    done = gpucensus("run", *options, "--", os.environ["GPUCENSUS_TORCH_PYTHON"], "-c", TORCH)
    assert done.stdout == expected, done.stderr
