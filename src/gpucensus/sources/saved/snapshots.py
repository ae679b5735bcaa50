"""A snapshot's JSON."""

from __future__ import annotations

import re

import msgspec

from gpucensus.model.errors import InputError
from gpucensus.model.limits import DEVICES, MIB, SNAPSHOT_BYTES
from gpucensus.model.snapshot import Snapshot
from gpucensus.model.version import SCHEMA, VERSION


class _Header(msgspec.Struct):
    schema: int
    written_by: str | None = None


def find_snapshot(text: str) -> bytes | None:
    """The document in `text`, less any prompt, banner or code fence around it. None when it holds none of ours."""
    start = re.search(r'^[ \t]*\{\s{0,80}"', text, re.MULTILINE)
    if not start or not re.compile(r'"schema"\s{0,80}:').search(text, start.start()):
        return None
    document = text[start.start() :]
    end = document.rfind("}") + 1
    # Quotes after the last brace are the remains of a cut document, and should be reported as that.
    return (document if '"' in document[end:] else document[:end]).encode(errors="replace")


def decode_snapshot(data: bytes) -> Snapshot:
    if len(data) > SNAPSHOT_BYTES:
        raise InputError(f"is larger than {SNAPSHOT_BYTES // MIB} MiB, which is the limit for a snapshot")
    try:
        header = msgspec.json.decode(data, type=_Header)
        if header.schema > SCHEMA:
            raise InputError(f"has schema {header.schema}, and gpucensus {VERSION} reads up to {SCHEMA}: upgrade it")
        if header.schema < 1 or header.written_by is None:
            raise InputError("is not a snapshot: make one with 'gpucensus snapshot'")
        return within_limits(msgspec.json.decode(data, type=Snapshot))
    except msgspec.ValidationError as error:
        raise InputError(f"is not a valid snapshot: {error}") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"is a snapshot that is cut short or damaged ({error})") from None


def within_limits(snapshot: Snapshot) -> Snapshot:
    nvidia = snapshot.nvidia
    counts = (
        len(snapshot.bus.functions) if snapshot.bus else 0,
        len(snapshot.drm or ()) // 2,  # a card has two nodes
        len(snapshot.kfd or ()),
        len(nvidia.gpus or ()) + len(nvidia.mig_instances or ()) if nvidia else 0,
        *(sum(1 + len(device.partitions) for device in probe.devices) for probe in snapshot.probes),
    )
    if max(counts) > DEVICES:
        raise InputError(f"has more than {DEVICES:,} devices and partitions, which is the limit")
    return snapshot
