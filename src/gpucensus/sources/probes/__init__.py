"""Asking the compute APIs, each in a freshly executed child process.

`child/` is what runs there. `process` starts and ends a child, `session` talks to it, and `transcript` turns what it
said into evidence. Nothing here imports msgspec before the children are running.
"""

from __future__ import annotations

from .session import Sessions

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence

    from gpucensus.model.probes import Probe, ProbeRequest

    Chooser = Callable[[tuple[Probe, ...]], Iterable[tuple[int, int]]]

__all__ = ["Sessions", "run_probes"]


def run_probes(requests: Sequence[ProbeRequest], timeout: float, choose: Chooser | None = None) -> tuple[Probe, ...]:
    """Each request's answer, in request order. They run at once, and none is waited for past `timeout` seconds.

    Without `choose`, devices are only listed, and no GPU context is made. With it, the children that listed the
    devices go on to compute on some, under their request's environment. `choose` is given the answers so far, and
    returns pairs of a position in `requests` and a position in that answer's `devices`. The outcomes go into
    `Probe.proofs`, and `choose` is asked again until it names nothing new. A device stays without a proof if its API
    cannot compute (NVML, HSA, ROCm SMI), if the listing did not end well, or if an earlier proof there timed out.
    """
    with Sessions(timeout) as group:
        sessions = [group.start(request.api, request.changes, proving=choose is not None) for request in requests]
        group.wait()
        asked: set[tuple[int, int]] = set()
        while True:
            probes = tuple(session.evidence() for session in sessions)
            wanted = [pair for pair in dict.fromkeys(choose(probes) if choose else ()) if pair not in asked]
            if not wanted:
                return probes
            asked.update(wanted)
            for request, device in wanted:  # one at a time: a GPU in exclusive mode takes one context
                group.prove(sessions[request], device)
