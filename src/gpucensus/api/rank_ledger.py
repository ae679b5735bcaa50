"""Which rank took which device.

A rank knows only its own CPUs. If each took a local GPU unasked, ranks packed on one socket would share GPUs while the
other socket's stood idle. So the ranks of a node take turns at a small file.
"""

from __future__ import annotations

import binascii
import fcntl
import os
import re
from collections.abc import Sequence

from gpucensus.selection.ranks import Rank, Share, best_share

from .runtime_dir import runtime_dir


def claim(shares: Sequence[Share], rank: Rank) -> int:
    # The node's name is there because TMPDIR may be shared between nodes.
    key = binascii.crc32(repr([os.uname().nodename, [[unit.id for unit in share] for share in shares]]).encode())
    with open(os.path.join(runtime_dir(), f"ranks-{key:08x}"), "a+b") as ledger:
        fcntl.flock(ledger, fcntl.LOCK_EX)
        ledger.seek(0)
        rows = re.findall(rb"(?m)^([0-9]{1,9}) ([0-9]{1,9}) ([0-9]{1,9})$", ledger.read())
        claims = {int(number): (int(share), int(pid)) for number, share, pid in rows if int(share) < len(shares)}
        if rank.number in claims:  # so this is another launch, and only the ranks that still run count
            claims = {number: held for number, held in claims.items() if _runs(held[1])}
        if rank.number in claims:
            index = claims[rank.number][0]
        else:
            index = best_share(shares, rank, sorted(os.sched_getaffinity(0)), (share for share, _ in claims.values()))
        claims[rank.number] = index, os.getpid()  # exec keeps the id
        ledger.truncate(0)
        ledger.write(b"".join(b"%d %d %d\n" % (number, *held) for number, held in claims.items()))
    return index


def _runs(pid: int) -> bool:
    return os.path.exists(f"/proc/{pid}")
