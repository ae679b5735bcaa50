"""Chooses between a solver's GPU and CPU paths. A broken driver can neither crash this program nor print in it."""

import gpucensus

if gpu := gpucensus.check(api="cuda", min_arch="sm_80"):
    print(f"Solving on the GPU: {gpu.devices[0].name}")  # import the GPU libraries only here
else:
    print(f"Solving on the CPU ({gpu.status}: {gpu.reason})")
