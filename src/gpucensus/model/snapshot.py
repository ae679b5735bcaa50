"""All evidence about one machine. Every answer is a pure function of this."""

from __future__ import annotations

from .base import Evidence
from .experiments import Experiment
from .kernel import Bus, Cpu, DeviceNode, DrmNode, KfdNode, Module, NvidiaDriver
from .messages import Message
from .probes import Api, Probe
from .slurm import Slurm
from .system import Program, System
from .version import SCHEMA


class Host(Evidence):
    name: str | None = None
    user: str | None = None
    system: str | None = None  # linux, windows, darwin
    kernel: str | None = None
    machine: str | None = None  # x86_64
    container: str | None = None  # docker, podman, kubernetes, apptainer, ...; "" when there is no sign of one


class Snapshot(Evidence):
    schema: int  # has no default, so that it is always written
    written_by: str | None = None  # the gpucensus version
    taken: str | None = None  # UTC, ISO 8601
    redacted: bool = False
    recognised: tuple[str, ...] = ()  # the tools whose saved output this was read from; for people, never for rules
    host: Host = Host()
    cpu: Cpu | None = None
    bus: Bus | None = None
    drm: tuple[DrmNode, ...] | None = None
    kfd: tuple[KfdNode, ...] | None = None
    nvidia: NvidiaDriver | None = None
    #: In these three, what is not listed was not looked at. A variable whose value is None was seen to be unset.
    modules: dict[str, Module] = {}
    nodes: tuple[DeviceNode, ...] = ()
    environment: dict[str, str | None] = {}
    kernel_parameters: tuple[str, ...] | None = None
    probes: tuple[Probe, ...] = ()
    slurm: Slurm | None = None
    system: System = System()
    messages: tuple[Message, ...] = ()  # in the log's order
    programs: tuple[Program, ...] = ()
    experiments: tuple[Experiment, ...] = ()

    def probe(self, api: Api) -> Probe | None:
        """The API's latest answer."""
        return next((probe for probe in reversed(self.probes) if probe.api == api), None)

    def node(self, path: str) -> DeviceNode | None:
        return next((node for node in self.nodes if node.path == path), None)


NOTHING_SEEN = Snapshot(SCHEMA)
