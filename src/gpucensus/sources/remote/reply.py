"""What one node prints, and the snapshot in it."""

from __future__ import annotations

import re

from msgspec import Struct

from gpucensus.model.errors import InputError
from gpucensus.model.limits import MIB, SNAPSHOT_BYTES
from gpucensus.model.snapshot import Snapshot

from ..saved.snapshots import decode_snapshot

_START = re.compile(rb'\{\s{0,80}"schema"\s{0,80}:')
_SRUN_STATUS = re.compile(rb"srun: error: \S+ task 0: Exited")  # comes after the cause
_LEAST_COST = 16  # of a line, so that an endless stream of short ones reaches the limit soon
_NOT_FOUND = 127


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
        return self._cost > SNAPSHOT_BYTES + MIB

    def add(self, line: bytes, *, stderr: bool) -> None:
        self._cost += max(len(line), _LEAST_COST)
        if self.overflowed:
            self._output.clear()
        elif not stderr:
            self._output += line + b"\n"
        elif line.strip() and not _SRUN_STATUS.match(line):
            self._complaint = line[:300]

    def result(self, ending: int | str) -> Gathered | InputError:
        """`ending` is the exit status, or what happened instead. A whole snapshot counts however the command ended."""
        if self.overflowed:
            return InputError(f"printed more than {SNAPSHOT_BYTES // MIB} MiB, which is the limit for a snapshot")
        if document := self._document():
            try:
                return Gathered(decode_snapshot(document), document)
            except InputError as error:
                return InputError(ending if isinstance(ending, str) else f"its answer {error}")
        if isinstance(ending, str):
            return InputError(ending)
        printed = bytes(self._output[-300:]).strip().rpartition(b"\n")[2]
        said = (self._complaint if ending and self._complaint else printed).decode(errors="replace").strip()
        if ending == 0:
            return InputError(f"printed no snapshot, but: {said}" if said else "printed nothing")
        hint = " (--remote-command says how to start gpucensus)" if ending == _NOT_FOUND else ""
        return InputError((said or f"ended with status {ending}") + hint)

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
