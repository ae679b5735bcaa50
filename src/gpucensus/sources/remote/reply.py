"""What one node prints, and the snapshot in it."""

from __future__ import annotations

import re

from msgspec import Struct

from gpucensus.model.errors import InputError
from gpucensus.model.limits import MIB, SNAPSHOT_BYTES
from gpucensus.model.snapshot import Snapshot

from ..saved.snapshots import decode_snapshot

_START = re.compile(rb'\{\s{0,80}"schema"\s{0,80}:')
#: On stderr, and never the cause.
_CHATTER = re.compile(rb"srun: error: \S+ task 0: Exited|Warning: Permanently added")
_MOST_BYTES = SNAPSHOT_BYTES + MIB  # with room for a banner
_LEAST_COST = 1024  # of a line, so that an endless stream of short ones reaches the limit soon


def on_one_line(command: str) -> str:
    """ClusterShell spends far more on each line that it carries than we do on a whole snapshot."""
    return rf"{command} | head -c {_MOST_BYTES + 1} | tr '\n' '\t'"


class Gathered(Struct, frozen=True):
    snapshot: Snapshot
    document: bytes  # as the node wrote it, with any keys that only its version knows


class Reply:
    def __init__(self) -> None:
        self._output = bytearray()
        self._complaint = b""
        self._cost = 0

    @property
    def overflowed(self) -> bool:
        return self._cost > _MOST_BYTES

    def add(self, line: bytes, *, stderr: bool) -> None:
        self._cost += max(len(line), _LEAST_COST)
        if self.overflowed:
            self._output.clear()
        elif not stderr:
            self._output += line.replace(b"\t", b"\n") + b"\n"  # JSON has no tab that is not a mere blank
        elif line.strip() and not _CHATTER.match(line):
            self._complaint = line[:300]

    def result(self, ending: int | str) -> Gathered | InputError:
        """`ending` is the exit status, or what happened instead. A whole snapshot counts however the command ended."""
        if self.overflowed:
            return InputError(f"printed too much: the limit for a snapshot is {SNAPSHOT_BYTES // MIB} MiB")
        if document := self._document():
            try:
                return Gathered(decode_snapshot(document), document)
            except InputError as error:
                return InputError(ending if isinstance(ending, str) else f"its answer {error}")
        if isinstance(ending, str):
            return InputError(ending)
        printed = bytes(self._output[-300:]).strip().rpartition(b"\n")[2].decode(errors="replace")
        complaint = self._complaint.decode(errors="replace").strip()
        if printed and not (ending and complaint) and "not found" not in complaint:
            return InputError(f"printed no snapshot, but: {printed}")
        hint = " (--remote-command says how to start gpucensus)" if complaint.endswith("not found") else ""
        return InputError(complaint + hint or (f"ended with status {ending}" if ending else "printed nothing"))

    def _document(self) -> bytes | None:
        """Login scripts print before it and after it."""
        start = _START.search(self._output)
        if not start:
            return None
        text = bytes(self._output[start.start() :])
        first_line = text[: text.index(b"\n")].rstrip()
        if first_line.endswith(b"}"):
            return first_line + b"\n"
        body, end, _ = text.partition(b"\n}")
        return body + end + b"\n"
