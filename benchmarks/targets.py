"""`arch` against nvcc's own device query, and `fits` against cuobjdump.

    python benchmarks/targets.py [LIBRARY...]

With no library named, it takes libtorch_cuda.so and libcurand from the interpreter in $GPUCENSUS_TORCH_PYTHON.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from pathlib import Path

from measure import GPUCENSUS, compare, report

_PACKAGES = "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0] + '/..')"


def device_query() -> str | None:
    """It lies beside the real nvcc, which the one on PATH may only wrap."""
    folders = [os.environ["PATH"], "/usr/local/cuda/bin", *map(str, Path("/usr/local").glob("cuda-*/bin"))]
    if nvcc := shutil.which("nvcc"):
        plan = subprocess.run([nvcc, "--dryrun", "-c", "k.cu"], capture_output=True, text=True).stderr
        folders += [line.partition("=")[2] for line in plan.splitlines() if line.startswith("#$ _HERE_=")]
    return shutil.which("__nvcc_device_query", path=os.pathsep.join(folders))


def installed_libraries() -> list[Path]:
    if not (python := os.environ.get("GPUCENSUS_TORCH_PYTHON")):
        return []
    site = Path(subprocess.check_output([python, "-c", _PACKAGES], text=True).strip())
    return [*site.glob("torch/lib/libtorch_cuda.so"), *site.glob("nvidia/*/lib/libcurand.so.*")]


def main() -> None:
    if query := device_query():
        commands = {"__nvcc_device_query": [query], "gpucensus arch": [GPUCENSUS, "arch"]}
        report(compare(commands), "__nvcc_device_query")
    if not (cuobjdump := shutil.which("cuobjdump")):
        sys.exit("cuobjdump is not on PATH")
    for library in [*map(Path, sys.argv[1:])] or installed_libraries():
        megabytes = library.stat().st_size / 1e6
        print(f"{library.name}, {megabytes:.0f} MB")
        commands = {
            "cuobjdump -lelf -lptx": [cuobjdump, "-lelf", "-lptx", str(library)],
            "gpucensus fits": [GPUCENSUS, "fits", str(library)],
            "gpucensus fits --arch sm_90": [GPUCENSUS, "fits", str(library), "--arch", "sm_90"],
        }
        report(compare(commands, rounds=3 if megabytes > 300 else 15), "cuobjdump -lelf -lptx")


if __name__ == "__main__":
    main()
