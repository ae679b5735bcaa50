"""A tool's output that was only counted, as in `sycl-ls | grep -c level_zero`."""

from __future__ import annotations

import re
from collections.abc import Iterator

from gpucensus.model.probes import Api, ApiDevice, Probe
from gpucensus.model.snapshot import Snapshot

from ...probes.child.spelling import INTEL
from ..blocks import Block
from ..commands import Command
from ..fields import answer

#: Each tool's API, and lines that it prints for every GPU.
_LINES: dict[str, tuple[Api, tuple[str, ...]]] = {
    "clinfo": ("opencl", ("Device Type: CL_DEVICE_TYPE_GPU", "Device #", "Device Name", "Device Type GPU")),
    "rocminfo": ("hsa", ("Device Type: GPU", "Name: gfx")),
    "sycl-ls": ("level-zero", ("[level_zero:gpu]",)),
}


def read(block: Block) -> Iterator[Snapshot]:
    for program, (api, lines) in _LINES.items():
        command, count = block.run(program), re.match(r"\n([0-9]{1,3})\n", block.text)
        if not command or not count or not (counted := _counted(command)):
            continue
        if count[1] == "0" and any(map(counted.shows, lines)):
            yield answer(Probe(api, "ok"))
        elif any("TYPE_GPU" in word or "level_zero" in word for stage in counted.filters for word in stage):
            # Only these stand once for each GPU, and for nothing else.
            vendor = INTEL if api == "level-zero" else None
            devices = tuple(ApiDevice(index, kind="gpu", vendor_id=vendor) for index in range(int(count[1])))
            yield answer(Probe(api, "ok", devices=devices, complete=counted.shows(lines[0])))


def _counted(command: Command) -> Command | None:
    """The pipeline that would print the lines which this one counts."""
    *before, last = command.filters or ((),)
    if last == ("wc", "-l"):
        return Command(command.words, tuple(before))
    plain = tuple(word.replace("c", "") if re.fullmatch(r"-[a-zA-Z]+", word) else word for word in last)
    return Command(command.words, (*before, plain)) if plain != last and "grep" in last[0] else None
