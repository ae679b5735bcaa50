"""Stand-ins for LLVM's amdgpu-arch and nvptx-arch, and for ROCm's rocm_agent_enumerator."""

from __future__ import annotations

from gpucensus.model.errors import InputError

from . import Parser, main
from .output import warn

_VENDORS = {"all": [], "amdgpu": ["--vendor=amd"], "nvptx": ["--vendor=nvidia"], "intel": ["--vendor=intel"]}


def amdgpu_arch() -> int:
    return _run("amdgpu")


def nvptx_arch() -> int:
    return _run("nvptx")


def _run(default: str) -> int:
    parser = Parser(
        prog=f"gpucensus-{default}-arch",
        description="Print a compiler target for each GPU. $GPUCENSUS_FROM names a saved machine.",
    )
    parser.add_argument("--only", choices=_VENDORS, default=default, help="whose GPUs (default: %(default)s)")
    parser.add_argument("-name", action="store_true", help="print whole target ids, with xnack and sramecc")
    parser.add_argument("-t", type=str.upper, choices=("GPU", "ALL"), help="ignored: only GPUs are printed")
    parser.add_argument("--verbose", action="store_true", help="ignored: a failure is always explained")
    try:
        args = parser.parse_args()
    except InputError as error:
        warn(str(error))
        return 2
    return main(["arch", "--each", *_VENDORS[args.only], *["--features"] * args.name])
