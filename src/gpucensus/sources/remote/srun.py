"""Reaching the nodes of a Slurm allocation, where ssh may be closed."""

from __future__ import annotations

import math
import os
import shlex
import shutil

from gpucensus.model.errors import InputError

#: srun takes these as options, and they describe the whole job or a task's share of a node.
_JOB_SHAPE = """SLURM_GPUS SLURM_GPUS_PER_TASK SLURM_TRES_PER_TASK SLURM_NTASKS_PER_NODE SLURM_NTASKS_PER_GPU
SLURM_GPU_BIND SLURM_TRES_BIND SLURM_DISTRIBUTION SLURM_HOSTFILE SLURM_LABELIO""".split()


def allocated_nodes() -> str:
    nodes = os.environ.get("SLURM_JOB_NODELIST")
    if not nodes or not os.environ.get("SLURM_JOB_ID"):
        raise InputError("--srun works inside an allocation: run it under salloc or sbatch")
    if not shutil.which("srun"):
        raise InputError("--srun needs srun, which is not on PATH")
    return nodes


def step_command(node: str, command: str, seconds: float) -> str:
    """A step for each node, because one step for all would not start, or not end, with one of them broken."""
    # srun passes our environment on, and GPUCENSUS_FROM would give every node the same answer.
    unset = [word for name in (*_JOB_SHAPE, "GPUCENSUS_FROM") for word in ("-u", name)]
    step = ["--nodes=1", "--ntasks=1", f"--nodelist={node}", "--overlap", "--job-name=gpucensus", "--input=none"]
    return "exec " + shlex.join(
        ["env", *unset, "srun", *step, f"--time={math.ceil(seconds / 60)}", "sh", "-c", command]
    )
