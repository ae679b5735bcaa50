"""On a real NVIDIA GPU: each verdict against what happens when the program runs."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.gpu_code import gencode, nvcc, run
from tests.support import gpucensus, gpucensus_json, need_program

NO_KERNEL_IMAGE = 3  # the test program's exit status
FORCE, DISABLE = {"CUDA_FORCE_PTX_JIT": "1"}, {"CUDA_DISABLE_PTX_JIT": "1"}

# The flags, the environment, and the verdict on an sm_90.
BUILDS = {
    "sm_90": (gencode("sm_90"), {}, "native"),
    "sm_90a": (gencode("sm_90a"), {}, "native"),
    "ptx-75": (gencode("compute_75"), {}, "jit"),
    "ptx-90a": (gencode("compute_90a"), {}, "jit"),
    "sm_80-and-ptx": (["-arch=sm_80"], {}, "jit"),
    "default": ([], {}, "jit"),
    "sm_80": (gencode("sm_80"), {}, "none"),
    "sm_89": (gencode("sm_89"), {}, "none"),
    "sm_100": (gencode("sm_100"), {}, "none"),
    "ptx-100": (gencode("compute_100"), {}, "none"),
    "sm_90-forced-jit": (gencode("sm_90"), FORCE, "none"),
    "rdc-sm_80-and-ptx": (["-rdc=true", "-arch=sm_80"], {}, "jit"),
    "rdc-sm_80": (["-rdc=true", *gencode("sm_80")], {}, "none"),
}


@pytest.fixture(scope="module")
def arch():
    capability = run(need_program("nvidia-smi"), "--query-gpu=compute_cap", "--format=csv,noheader").split()[0]
    return f"sm_{capability.replace('.', '')}"


@pytest.fixture(scope="module")
def programs():
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return dict(zip(BUILDS, pool.map(lambda build: nvcc(*build[0]), BUILDS.values()), strict=True))


def test_arch_agrees_with_the_driver(arch):
    done = gpucensus("arch", "--vendor", "nvidia")
    assert (done.returncode, done.stdout, done.stderr) == (0, f"{arch}\n", "")
    assert gpucensus("arch", env={"CUDA_VISIBLE_DEVICES": "0"}).stdout == done.stdout
    assert gpucensus("arch", "--vendor", "nvidia", env={"CUDA_VISIBLE_DEVICES": ""}).returncode == 1


def test_a_program_built_with_our_flags_runs():
    flags = gpucensus("arch", "--format", "nvcc", "--features").stdout.split()
    assert flags
    run(nvcc(*flags))


@pytest.mark.parametrize("name", BUILDS)
def test_the_verdict_is_what_happens(name, programs, arch):
    _, env, on_sm_90 = BUILDS[name]
    status = subprocess.run([programs[name]], env={**os.environ, **env}).returncode
    found = gpucensus_json("fits", programs[name], "--vendor", "nvidia", env=env)
    verdict = found["verdicts"][0]["verdict"]
    assert verdict != "unknown", (status, found)
    assert (verdict != "none") == (status == 0), (status, found)
    assert status in (0, NO_KERNEL_IMAGE) or name.startswith("rdc"), (status, found)
    assert verdict == on_sm_90 or arch != "sm_90", (status, found)


def test_with_jit_disabled_ptx_runs_only_from_the_drivers_cache(programs, tmp_path):
    def runs(**env):
        return subprocess.call([programs["ptx-75"]], env={**os.environ, "CUDA_CACHE_PATH": str(tmp_path), **env}) == 0

    assert [runs(**DISABLE), runs(), runs(**DISABLE)] == [False, True, True]
    assert gpucensus_json("fits", programs["ptx-75"], env=DISABLE)["verdicts"][0]["verdict"] == "unknown"


def test_the_installed_pytorch_is_native():
    python = os.environ.get("GPUCENSUS_TORCH_PYTHON") or pytest.skip("set GPUCENSUS_TORCH_PYTHON")
    done = gpucensus("fits", "--package", "torch", "--python", python, "--require", "native")
    assert done.returncode == 0, done.stdout + done.stderr
