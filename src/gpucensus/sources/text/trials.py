"""Commands that were run with a variable changed: is that the user's environment, or a trial beside it?"""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from gpucensus.model.experiments import Change, Experiment
from gpucensus.model.probes import Probe
from gpucensus.model.snapshot import Snapshot

from .lines.variables import Variables, as_evidence


def apply_changes(blocks: Sequence[tuple[Variables, list[Snapshot]]]) -> list[Snapshot]:
    """Each block comes with its changes and what was read from it.

    It is a trial when the same API also answered without the change, unless only the change makes it fail.
    """
    usual = {probe.api: probe for changes, seen in blocks if not changes for each in seen for probe in each.probes}
    assumed: list[Snapshot] = []  # first, so that a value which the ticket shows replaces it
    found: list[Snapshot] = []
    for changes, seen in blocks:
        probes = [probe for each in seen for probe in each.probes] if changes else []
        if any(p.api in usual and (p.status == "ok" or usual[p.api].status != "ok") for p in probes):
            found += [
                replace(each, probes=(), experiments=tuple(_trial(changes, probe) for probe in each.probes))
                for each in seen
            ]
            continue
        complained = any(message.kind != "program-computed" for each in seen for message in each.messages)
        (found if complained or probes else assumed).extend(as_evidence(changes))
        found += seen
    return assumed + found


def _trial(changes: Variables, outcome: Probe) -> Experiment:
    subject, value = next(iter(changes.items()))
    change: Change = "unset" if value is None else "set"
    if subject == "OCL_ICD_VENDORS" and value and value.endswith(".icd"):
        change, subject = "alone", value
    return Experiment(outcome.api, change, subject, dict(changes), outcome=outcome)
