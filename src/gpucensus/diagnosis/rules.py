"""How a rule is declared, and how what rules say becomes findings.

    @rule("gpu-on-fire", "What it is, how it shows, and when it is no fault.")
    def on_fire(case: Case) -> Iterator[Claim]:
        for gpu in case.gpus:
            if ...:
                yield error("The GPU is on fire.", [gpu], evidence=[...], fix=[...])

A rule is pure. Its argument is whatever its family of rules looks at.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from types import ModuleType
from typing import Any, Generic, TypeVar, get_args

from msgspec import Struct
from msgspec.structs import replace

from gpucensus.model.devices import Device
from gpucensus.model.findings import Diagnosis, Finding, Severity
from gpucensus.model.probes import APIS, Api

Subject = TypeVar("Subject")

_EVIDENCE_LINES = 12
_SEVERITIES: tuple[Severity, ...] = get_args(Severity)


class Claim(Struct, frozen=True):
    """One thing that a rule says."""

    severity: Severity | None  # None: the evidence allows the cause, and `summary` is the command that would settle it
    summary: str
    devices: Sequence[Device | str] = ()
    evidence: Sequence[str | None] = ()  # empty lines and None are dropped, here and in `fix`
    fix: Sequence[str | None] = ()
    confirmed: bool = False
    #: The APIs from which this keeps `devices`; without devices, whatever they should have listed.
    blocks: Sequence[Api] = ()
    #: It folds into an earlier claim that blocks the same. A candidate always does.
    symptom: bool = False

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(device if isinstance(device, str) else device.id for device in self.devices)


def error(summary: str, devices: Sequence[Device | str] = (), **more: Any) -> Claim:
    return Claim("error", summary, devices, **more)


def warning(summary: str, devices: Sequence[Device | str] = (), **more: Any) -> Claim:
    return Claim("warning", summary, devices, **more)


def note(summary: str, devices: Sequence[Device | str] = (), **more: Any) -> Claim:
    return Claim("note", summary, devices, **more)


def maybe(command: str, devices: Sequence[Device | str] = (), blocks: Sequence[Api] = APIS) -> Claim:
    return Claim(None, command, devices, blocks=blocks, symptom=True)


class Rule(Struct, Generic[Subject], frozen=True):
    id: str
    explanation: str  # one paragraph, for `doctor --explain` and the manual
    function: Callable[[Subject], Iterable[Claim]]


def rule(id: str, explanation: str) -> Callable[[Callable[[Subject], Iterable[Claim]]], Rule[Subject]]:
    return lambda function: Rule(id, " ".join(explanation.split()), function)


def rules_in(*modules: ModuleType) -> tuple[Rule[Any], ...]:
    """In the order of their declaration."""
    return tuple(
        value
        for module in modules
        for value in vars(module).values()
        if isinstance(value, Rule) and value.function.__module__ == module.__name__
    )


def apply(rules: Iterable[Rule[Subject]], subject: Subject) -> Diagnosis:
    """Put causes before their symptoms in `rules`: among findings of one severity, that order is kept."""
    claims = [(each.id, claim) for each in rules for claim in each.function(subject)]
    findings: dict[tuple[str, Severity, str], Finding] = {}
    blocked: dict[tuple[str | None, Api | None], tuple[str, Severity, str]] = {}
    for id, claim in claims:
        if claim.severity is None:
            continue
        if claim.symptom:
            rest, causes = _unexplained(claim, blocked)
            for cause in causes:
                findings[cause] = _joined(findings[cause], Finding(id, "note", "", evidence=(claim.summary,)))
            if rest is None:
                continue
        key = (id, claim.severity, claim.summary)
        finding = Finding(id, claim.severity, claim.summary, confirmed=claim.confirmed)
        said = replace(finding, devices=claim.ids, evidence=_lines(claim.evidence), fix=_lines(claim.fix))
        findings[key] = _joined(findings.get(key, finding), said)
        for api in claim.blocks:
            for device in (*(claim.ids or ("*",)), None):
                blocked.setdefault((device, api), key)

    found = {finding.id for finding in findings.values() if finding.severity != "note"}
    doubts = [(id, c) for id, c in claims if c.severity is None and id not in found]
    faults = {scope: key for scope, key in blocked.items() if key[0] not in _SETTLE_NOTHING}
    doubts = [(id, claim) for id, claim in doubts if _unexplained(claim, faults)[0]]
    return Diagnosis(
        ranked(map(_finished, findings.values())),
        tuple(dict.fromkeys(id for id, _ in doubts)),
        doubts[0][1].summary if doubts else None,
    )


_SETTLE_NOTHING = ("gpu-missing-from-api", "nvidia-driver-not-loaded")


def ranked(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(findings, key=lambda finding: _SEVERITIES.index(finding.severity)))


def _unexplained(claim: Claim, blocked: dict[Any, Any]) -> tuple[Claim | None, list[Any]]:
    causes = []
    for device in claim.ids or (None,):
        found = [blocked.get((device, api)) or blocked.get(("*", api)) for api in claim.blocks]
        if not any(found):
            return claim, []
        causes += filter(None, found)
    return None, list(dict.fromkeys(causes))


def _lines(lines: Iterable[str | None]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, lines)))


def _joined(first: Finding, second: Finding) -> Finding:
    return replace(
        first,
        devices=_lines(first.devices + second.devices),
        evidence=_lines(first.evidence + second.evidence),
        fix=_lines(first.fix + second.fix),
    )


def _finished(finding: Finding) -> Finding:
    evidence = finding.evidence
    if len(evidence) > _EVIDENCE_LINES:
        evidence = (*evidence[: _EVIDENCE_LINES - 1], f"and {len(evidence) - _EVIDENCE_LINES + 1} more lines")
    return replace(finding, device=finding.devices[0] if len(finding.devices) == 1 else None, evidence=evidence)
