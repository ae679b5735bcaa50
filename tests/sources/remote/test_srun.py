"""A real Slurm cluster of three nodes, each with its own /sys."""

import json
import os
import shlex

import pytest

from tests.machines import Machine
from tests.sources.remote.network import private_network
from tests.support import COMMAND, gpucensus, need_program

SETTINGS = """ClusterName=lab SlurmctldHost=admin(127.0.0.1) SlurmUser=root AuthType=auth/none CredType=cred/none
StateSaveLocation={0}/state SlurmdSpoolDir={0}/spool-%n SlurmctldPidFile={0}/c.pid SlurmdPidFile={0}/%n.pid
ProctrackType=proctrack/pgid TaskPlugin=task/none MpiDefault=none SelectType=select/cons_tres ReturnToService=2
SlurmdParameters=config_overrides GresTypes=gpu"""


@pytest.fixture(scope="module")
def salloc(tmp_path_factory):
    """Runs `fleet --srun` in an allocation. n3 has lost a GPU."""
    home, slurmd = tmp_path_factory.mktemp("slurm"), need_program("slurmd")
    conf = home / "slurm.conf"
    lines, daemons = SETTINGS.format(home).split(), [[need_program("slurmctld"), "-D", "-f", conf]]
    for number in (1, 2, 3):
        machine = Machine(home / f"n{number}").cpu(cores=1)
        for minor, slot in enumerate(["0000:17:00.0", "0000:c1:00.0"][: 1 if number == 3 else 2]):
            machine.nvidia(slot, minor=minor)
        lines.append(f"NodeName=n{number} NodeHostname=admin NodeAddr=127.0.0.1 Port={7000 + number} CPUs=2 Gres=gpu:1")
        daemons.append([*machine.mounted(), slurmd, "-D", "-f", conf, "-N", f"n{number}"])
    conf.write_text("\n".join([*lines, "PartitionName=p Nodes=n[1-3] Default=YES State=UP\n"]))
    (home / "gres.conf").write_text("Name=gpu File=/dev/nvidia0\n")
    (home / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")

    with private_network(daemons, len(daemons), home / "log") as inside:

        def fleet(request, *args, **env):
            prefix = [*inside, need_program("salloc"), "--quiet", *request.split()]
            remote = ["--remote-command", shlex.join(["env", "SHARE=100%", *COMMAND])]
            done = gpucensus(
                "fleet", "--srun", "--quick", "--json", *remote, *args, prefix=prefix, env=env | {"SLURM_CONF": conf}
            )
            assert done.stdout, done.stderr + (home / "log").read_text()
            return json.loads(done.stdout)

        yield fleet


@pytest.mark.parametrize("request_", ["-N3 --exclusive", "-N3 --gpus=3", "-N3 --ntasks-per-node=2 --gres=gpu:1"])
def test_each_node_of_the_allocation_answers_for_itself(salloc, request_, tmp_path):
    result = salloc(request_, "-o", tmp_path, GPUCENSUS_FROM=Machine(tmp_path / ".other").root)
    assert result["reasons"] == {}
    assert [group["nodes"] for group in result["groups"]] == [["n1", "n2"], ["n3"]]
    assert result["groups"][1]["differences"][1]["summary"] == "0000:c1:00.0 is missing"
    assert sorted(os.listdir(tmp_path)) == [".other", "n1.json", "n2.json", "n3.json"]


def test_a_node_that_hangs_fails_or_is_not_ours_costs_the_others_nothing(salloc):
    remote = f"case $SLURMD_NODENAME in n2) sleep 600;; n3) echo no module >&2; exit 1;; esac; {shlex.join(COMMAND)}"
    result = salloc("-N3", "-w", "n[1-4]", "--node-timeout", 10, "--remote-command", remote)
    assert [group["nodes"] for group in result["groups"]] == [["n1"]]
    assert result["reasons"].pop("n4").startswith("srun: error")
    assert result["reasons"] == {"n2": "no answer within 10 s", "n3": "no module"}


def test_outside_an_allocation_it_is_refused():
    done = gpucensus("fleet", "--srun", env={"SLURM_JOB_ID": None, "SLURM_JOB_NODELIST": None})
    assert (done.returncode, done.stderr) == (
        2,
        "gpucensus: --srun works inside an allocation: run it under salloc or sbatch\n",
    )
