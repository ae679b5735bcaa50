"""The FILTERS options."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpucensus.model.filters import Filters


def add_filters(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("filters").add_argument
    add("--vendor", help="nvidia, amd, intel, ...")
    add("--api", help="only what this API sees: cuda, hip, opencl, level-zero, vulkan, ...")
    add("--kind", help="gpu (the default), cpu, accelerator or display")
    add("--name", metavar="TEXT", help="part of the device's name or type, in any case")
    add(
        "--device",
        action="append",
        metavar="ID",
        help="an index from 'list', a PCI address, a UUID, CARD/PARTITION, cpu, cpu:socket0 or cpu:0-3; "
        "repeat it for several",
    )
    add("--min-arch", action="append", metavar="ARCH", help="as in sm_80, gfx90a or pvc; repeat it for several vendors")
    add("--min-memory", metavar="SIZE", help="as in 16GB or 512MiB")
    add("--count", type=int, metavar="N", help="how many devices are needed")
    add("--fallback", metavar="cpu", help="take the CPU when no GPU matches")
    add("--platform", action="append", metavar="NAME", help="an OpenCL platform; repeated, it gives the order")


def filters_from(args: Namespace) -> Filters:
    from gpucensus.model.filters import FilterArguments, Filters  # late: `check` starts its probe before msgspec loads

    return Filters.of(**{keyword: getattr(args, keyword) for keyword in FilterArguments.__annotations__})
