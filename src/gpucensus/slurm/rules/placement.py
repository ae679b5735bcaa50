"""Cores and Links: where a GPU sits."""

from __future__ import annotations

import re
from collections.abc import Iterator

from gpucensus.diagnosis.rules import Claim, error, note, rule, warning
from gpucensus.model.cpulist import format_cpus, parse_cpus

from ..hardware import Topology, topology_of
from .case import REWRITE, Case, cite

_WHOLE_SOCKETS = "# give Cores one whole socket, in Slurm's numbering (hwloc's Core L#), or leave Cores out:"


def _topology(case: Case) -> Topology | None:
    """The machine's, unless Slurm is told to call something else a socket."""
    return (
        None if "as_socket" in case.slurm.settings.get("slurmdparameters", "").lower() else topology_of(case.snapshot)
    )


def _shape(case: Case) -> tuple[int, int] | None:
    """Sockets, and cores in each."""
    node = case.config.node
    if node and node.sockets and node.cores_per_socket:
        return node.sockets, node.cores_per_socket
    topology = _topology(case)
    return (len(topology.sockets), topology.cores_per_socket) if topology else None


@rule(
    "slurm-cores-not-socket-aligned",
    """Cores takes Slurm's own core numbers, not the kernel's CPU ids, and from Slurm 24.11 it must be one whole socket
    or all of them. A socket with several NUMA nodes is healthy, but the cores of one NUMA node are refused.""",
)
def cores_not_aligned(case: Case) -> Iterator[Claim]:
    summary = "The GPU's cores are not a whole socket in Slurm's numbering, so Slurm 24.11 and later drain the node."
    fix = [_WHOLE_SOCKETS, REWRITE, "# under AutoDetect, SlurmdParameters=l3cache_as_socket makes the sockets smaller"]
    if case.log.refused_cores and not case.in_service:
        yield error(summary, evidence=[message.text for message in case.log.refused_cores], fix=fix)
    shape = _shape(case)
    for line in dict.fromkeys(entry.line for entry in case.config.entries if entry.line.cores):
        cores = parse_cpus((line.cores or "").strip("[]"))
        if cores is None:
            if case.whole:
                found = cite(line, f"Cores={line.cores} is not a list of cores")
                yield error("Slurm cannot read the GPU's Cores.", evidence=[found], fix=fix)
            continue
        if shape is None:
            continue
        sockets, size = shape
        one_socket = len(cores) == size and cores[0] % size == 0 and cores[-1] == cores[0] + size - 1
        beyond = cores[-1] >= sockets * size
        if not beyond and (one_socket or len(cores) == sockets * size):
            continue
        lines = [cite(line, f"Cores={line.cores}, on {sockets} x {size} cores numbered 0-{sockets * size - 1}")]
        tolerated = not beyond and case.older_than(24, 11)
        if (case.log.refused_cores and not case.in_service) or (case.whole and not tolerated):
            yield error(summary, evidence=lines, fix=fix)
        else:
            later = "The GPU's cores are not a whole socket in Slurm's numbering, which Slurm 24.11 and later refuse."
            harmless = not case.whole and (tolerated or case.in_service or case.short)
            yield (note if harmless else warning)(later, evidence=lines, fix=fix)


@rule(
    "slurm-gres-affinity-wrong",
    """Cores names another socket than the one that the GPU is attached to, or Links does not fit the node's GPUs. Jobs
    are then placed badly. Under AutoDetect, slurmd drops a GPU whose Cores or Links differ from what it finds.""",
)
def affinity_wrong(case: Case) -> Iterator[Claim]:
    if case.log.contradicted and not case.registers:
        summary = "Cores or Links differ from what AutoDetect finds, so Slurm drops the GPU."
        fix = ["# leave Cores and Links to AutoDetect, or do without it:", REWRITE]
        yield error(summary, evidence=[message.text for message in case.log.contradicted], fix=fix)
    if not case.whole:
        return
    topology = _topology(case)
    if topology and _shape(case) == (len(topology.sockets), topology.cores_per_socket):
        for entry, unit in case.placed:
            cores, near = parse_cpus((entry.line.cores or "").strip("[]")), topology.cores_near(unit.device)
            if cores and near and not any(core in near for core in cores):
                line = cite(entry.line, f"Cores={entry.line.cores}, but {unit.label} is at cores {format_cpus(near)}")
                claim = error if case.config.autodetect else warning
                yield claim("Cores names a socket that the GPU is not on.", [unit.card], evidence=[line], fix=[REWRITE])

    for position, entry in enumerate(case.kept):
        if entry.line.links and (fault := _links_fault(entry.line.links, position, len(case.kept), case)):
            line = cite(entry.line, f"Links={entry.line.links} {fault}")
            yield warning("Links does not describe this node's GPUs.", evidence=[line], fix=[REWRITE])
    if len({entry.line.cores is None for entry in case.kept}) > 1 and not case.config.autodetect:
        bare = next(entry.line for entry in case.kept if entry.line.cores is None)
        yield warning("Only some of the node's GPUs have Cores.", evidence=[cite(bare, "it has none")], fix=[REWRITE])


def _links_fault(links: str, position: int, total: int, case: Case) -> str | None:
    counts = links.split(",")
    if counts.count("-1") != 1 or not all(re.fullmatch(r"-1|[0-9]{1,4}", count) for count in counts):
        return "must be counts, with one -1 for the GPU itself"
    if case.lacking or case.config.autodetect:
        return None  # the positions are not these
    if len(counts) != total:
        return f"has {len(counts)} counts for {total} GPUs"
    return None if counts[position] == "-1" else f"is on GPU {position}, so its -1 belongs at that position"
