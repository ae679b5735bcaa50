"""Writing and checking Slurm's GPU configuration, and a node's health."""

from __future__ import annotations

import os
import re
import shlex
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from gpucensus.model.errors import InputError
from gpucensus.model.filters import Filters
from gpucensus.model.findings import Finding
from gpucensus.model.limits import TIMEOUT
from gpucensus.model.probes import Api
from gpucensus.model.slurm import Configuration, Slurm
from gpucensus.model.snapshot import Snapshot
from gpucensus.selection.masks import inventory_of
from gpucensus.slurm.cluster import for_cluster, node_name
from gpucensus.slurm.configured import configured, name_of, only_gpu_node
from gpucensus.slurm.gres import Plan, Renaming, plan
from gpucensus.slurm.hardware import chosen_units, confinement

from .census import look

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from gpucensus.model.devices import Inventory
    from gpucensus.model.filters import FilterArguments

#: Stands for the name of a saved machine that has none.
UNNAMED = "NODE"


def configuration(
    snapshot: Snapshot | None = None,
    *,
    node: str | None = None,
    types: Sequence[str] = (),
    quick: bool = False,
    timeout: float = TIMEOUT,
    **filters: Unpack[FilterArguments],
) -> Configuration:
    """One node's gres.conf and its line of slurm.conf. Only with `node` do the lines of gres.conf name it."""
    wanted, renaming = _gpu_filters(filters), Renaming(types)
    scope = f"NodeName={node_name(node)} " if node else ""
    # NVML knows MIG's profiles and NVLink. All else is in the kernel's files.
    apis: list[Api] = ["nvml", wanted.api or "nvml", "opencl" if wanted.platform else "nvml"]
    seen = snapshot or look(quick=quick, apis=apis, timeout=timeout)
    made, failure = _plan(seen, wanted, renaming)
    if failure or not made.gres_lines:
        return Configuration((), (), made.warnings, (failure or "no GPU matches",))
    renaming.check()
    name = node or (seen.host.name or "").partition(".")[0]
    try:
        name = node_name(name)
    except InputError:
        name = UNNAMED
    lines = tuple(scope + line for line in made.gres_lines)
    return Configuration(lines, (f"NodeName={name} {made.node_line}",), made.warnings, ())


def cluster_configuration(
    folder: str | os.PathLike[str], *, types: Sequence[str] = (), **filters: Unpack[FilterArguments]
) -> Configuration:
    """From a folder with a snapshot named after each node. A node that fails costs the others nothing."""
    from gpucensus.sources.saved.folder import read_snapshots

    wanted, renaming = _gpu_filters(filters), Renaming(types)
    plans: dict[str, Plan] = {}
    failures: dict[str, str] = {}
    distinct: dict[Plan, Plan] = {}  # ten thousand nodes have a handful
    for node, seen in read_snapshots(os.fspath(folder)):
        try:
            if isinstance(seen, InputError):
                raise seen
            made, failure = _plan(seen, wanted, renaming)
            if failure:
                raise InputError(failure)
            plans[node_name(node)] = distinct.setdefault(made, made)
        except InputError as error:
            failures[node] = str(error)
    if not any(made.gres_lines for made in distinct):
        return replace(found := for_cluster(plans, failures), failures=(*found.failures, "no node has a GPU to offer"))
    renaming.check()
    return for_cluster(plans, failures)


def is_cluster(path: str) -> bool:
    """Whether this is a folder of snapshots, and not one machine's sys/ and proc/, at the top or one folder down."""
    from glob import escape, glob

    tops = [top for name in ("sys", "proc") for top in glob(os.path.join(escape(path), "*", name, ""))]
    own = any(os.path.isdir(os.path.join(path, name)) for name in ("sys", "proc"))
    return os.path.isdir(path) and not own and len({os.path.dirname(os.path.dirname(top)) for top in tops}) != 1


def _gpu_filters(given: FilterArguments) -> Filters:
    from gpucensus.selection.filters import validate

    filters = Filters.of(**given)
    validate(filters)
    if filters.kind != "gpu" or filters.fallback:
        raise InputError("only GPUs can be Slurm's gpu resource: leave out --kind, --fallback and CPU devices")
    return filters


def _whole_inventory(seen: Snapshot) -> Inventory:
    inventory = inventory_of(seen)
    if sign := confinement(seen, inventory):
        raise InputError(f"only some of the node's GPUs are in sight ({sign}): run this outside any job or container")
    return inventory


def _plan(seen: Snapshot, filters: Filters, renaming: Renaming) -> tuple[Plan, str | None]:
    """And why it must not be used. A node with no GPU at all is no failure."""
    inventory = _whole_inventory(seen)
    units, matches = chosen_units(seen, inventory, filters)
    made = plan(seen, inventory, units[: filters.count], renaming)
    if units and not made.gres_lines:
        return made, "no GPU has a known device file"
    return made, matches.shortfall if filters.count or filters.device else None


def verify(
    snapshot: Snapshot | None = None,
    *,
    slurm_conf: str | None = None,
    gres_conf: str | None = None,
    node: str | None = None,
    timeout: float = TIMEOUT,
) -> tuple[Finding, ...]:
    """What in a site's files would drain this node or hand out the wrong card, most important first."""
    from gpucensus.slurm.rules import findings
    from gpucensus.sources.slurm import installation

    slurm = _site(snapshot, slurm_conf, gres_conf, node)
    if slurm is None:
        raise InputError("no slurm.conf was found: give --slurm-conf or --gres-conf, or set SLURM_CONF")
    if snapshot is None:
        snapshot = look(apis=("nvml", "rsmi"), timeout=timeout)
        paths = [path for entry in configured(slurm).entries for path in entry.files]
        slurm = replace(
            slurm,
            version=installation.version(),
            plugins=installation.gpu_plugins(slurm.settings.get("plugindir")),
            files={path: kind for path in paths if (kind := installation.file_kind(path))},
        )
    seen = replace(snapshot, slurm=slurm)
    return findings(seen, inventory_of(seen))


def _site(snapshot: Snapshot | None, slurm_conf: str | None, gres_conf: str | None, node: str | None) -> Slurm | None:
    """The site's files, with this machine's name in them. A saved machine is never held against /etc unasked."""
    from gpucensus.sources.slurm.config import find_slurm_conf, read_config

    known = snapshot.slurm if snapshot else None
    slurm_conf = slurm_conf or (None if gres_conf else find_slurm_conf(search=snapshot is None))
    if not slurm_conf and not gres_conf:
        return known and replace(known, node=node or known.node)
    slurm = read_config(slurm_conf, gres_conf)
    if known:
        slurm = replace(slurm, version=known.version, log=known.log)

    host = node or (snapshot.host.name if snapshot else _this_node())
    if slurm.node_lines is None:
        name = host and (node or host.partition(".")[0])
        if name is None and len({line.nodes for line in slurm.gres_lines or ()} - {None}) > 1:
            raise InputError("the machine's name is unknown, and gres.conf has several nodes: give --node")
        return replace(slurm, node=name)
    name = (host and name_of(slurm, host)) or (only_gpu_node(slurm) if snapshot and not node else None)
    if not name:
        problem = f"slurm.conf has no node {host}" if host else "the machine's name is unknown"
        raise InputError(f"{problem}: give its name in slurm.conf with --node")
    return replace(slurm, node=name)


def _this_node() -> str:
    import socket

    return os.environ.get("SLURMD_NODENAME") or socket.gethostname()


def health(
    snapshot: Snapshot | None = None,
    *,
    baseline: Snapshot | None = None,
    slurm_conf: str | None = None,
    node: str | None = None,
    lock_file: str | None = None,
    timeout: float = TIMEOUT,
    **filters: Unpack[FilterArguments],
) -> tuple[Finding, ...]:
    """Nothing when the node is well. An error is a definite fault, and a warning says that the state is unknown.

    The GPUs are held against `baseline` and `count`; without either, against the node's Gres in slurm.conf.
    """
    from gpucensus.slurm import health as rules

    wanted = _gpu_filters(filters)
    slurm = None if baseline or wanted.count else _site(snapshot, slurm_conf, None, node)
    before = chosen_units(baseline, _whole_inventory(baseline), wanted)[0] if baseline else []
    if baseline and not any(unit.files or unit.card.views for unit in before):
        raise InputError("the baseline has no working GPU to compare with")
    if snapshot is None:
        if sys.platform != "linux":
            raise InputError("a node's health can be checked on Linux only")
        from gpucensus.sources.slurm import watch

        try:
            snapshot = watch.look(lock_file or watch.default_lock_file(), timeout)
        except watch.Stuck as stuck:
            return (Finding(rules.no_answer.id, "warning", str(stuck)),)

    seen = replace(snapshot, slurm=slurm)
    return rules.check(seen, _whole_inventory(seen), wanted, before)


def drain(
    findings: Sequence[Finding], *, node: str | None = None, slurm_conf: str | None = None, dry_run: bool = False
) -> str:
    """Drains this node if `health` found a definite fault, and says what was done. It never resumes a node."""
    from gpucensus.slurm.health import reason
    from gpucensus.sources.slurm.installation import SlurmError, run

    faults = [finding for finding in findings if finding.severity == "error"]
    if not faults:
        return "not drained: no fault is definite"
    name = node_name(node or _drained_name(slurm_conf))
    update = ["update", f"NodeName={name}", "State=DRAIN"]
    why = "gpucensus: " + re.sub(r"[^\w .,:;/()-]", "", reason(faults), flags=re.ASCII)
    if dry_run:
        return f"would run, unless the node has a reason already: scontrol {shlex.join([*update, f'Reason={why}'])}"
    try:
        record = run("scontrol", ["show", "node", name], slurm_conf)
        state = re.search(r"\bState=(\S+)", record)
        if state is None:
            raise SlurmError(f"scontrol shows no state for {name}")
        if "DRAIN" in state[1]:
            return "the node is drained already"
        # A node that is down for another reason could come back by itself, so it is drained under that reason.
        existing = re.search(r"\bReason=(.+?)(?: \[[^][]*\])?$", record, re.MULTILINE)
        run("scontrol", [*update, f"Reason={existing[1] if existing else why}"], slurm_conf)
    except SlurmError as error:
        return f"not drained: {error}"
    return "drained"


def _drained_name(slurm_conf: str | None) -> str:
    try:
        slurm = None if "SLURMD_NODENAME" in os.environ else _site(None, slurm_conf, None, None)
    except InputError:  # a dynamic node is in no file
        slurm = None
    return (slurm and slurm.node) or os.environ.get("SLURMD_NODENAME") or _this_node().partition(".")[0]
