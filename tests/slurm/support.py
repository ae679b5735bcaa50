"""Machines with a site's files, and real Slurm in namespaces of its own."""

import contextlib
import os
import re
import subprocess
import time

from tests.machines import Machine
from tests.support import gpucensus, need_program

BASE = """\
ClusterName=lab
SlurmctldHost=n1(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/pgid
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
GresTypes=gpu
"""


def machine_with_cpus(root, sockets=2, cores=4, threads=2):
    """With the masks that hwloc, and so slurmd, reads."""
    machine = Machine(root).cpu(sockets, cores, threads)
    total = sockets * cores
    for cpu in range(total * threads):
        core = [cpu % total + total * thread for thread in range(threads)]
        package = [other for other in range(total * threads) if other % total // cores == cpu % total // cores]
        masks = {"thread_siblings": _mask(core), "core_siblings": _mask(package)}
        machine.write(f"sys/devices/system/cpu/cpu{cpu}/topology", masks)
    return machine


def _mask(cpus):
    return f"{sum(1 << cpu for cpu in cpus):08x}"


def nvidia_pair(root):
    """Two H100s, one a socket, whose minors run against the bus."""
    machine = machine_with_cpus(root)
    machine.nvidia("0000:17:00.0", minor=1, local_cpulist="0-1,8-9")
    machine.nvidia("0000:b1:00.0", minor=0, local_cpulist="6-7,14-15")
    return machine


def amd_pair(root):
    """An RX 5700 XT with an empty product_name, which KFD lists before an MI210 at a lower address."""
    machine = machine_with_cpus(root)
    machine.amd("0000:c1:00.0", 0x731F, gfx=100100, revision=0xC1, product_name="", local_cpulist="4-7,12-15")
    machine.amd("0000:0c:00.0", product_name="AMD Instinct MI210", local_cpulist="0-3,8-11")
    return machine


def mixed(root):
    machine = machine_with_cpus(root)
    machine.intel("0000:03:00.0", local_cpulist="0-3,8-11")
    machine.amd("0000:0c:00.0", local_cpulist="0-3,8-11")
    machine.nvidia("0000:b1:00.0", local_cpulist="4-7,12-15")
    return machine


def partitioned(root):
    machine = machine_with_cpus(root)
    machine.amd("0000:05:00.0", 0x74A1, gfx=90402, partitions=4, local_cpulist="0-3,8-11")
    machine.amd("0000:85:00.0", 0x74A1, gfx=90402, partitions=4, local_cpulist="4-7,12-15")
    machine.xgmi(*range(1, 9))
    return machine


def with_mig(root):
    machine = machine_with_cpus(root)
    machine.nvidia("0000:17:00.0", minor=0, mig=[(1, 0), (2, 0)], local_cpulist="0-3,8-11")
    machine.nvidia("0000:b1:00.0", minor=1, local_cpulist="4-7,12-15")
    return machine


def written(action, source, *more):
    done = gpucensus("slurm", action, "--from", source, *more)
    assert done.returncode == 0, done.stderr
    return done.stdout


class Site:
    """A one-node cluster's files. Its programs see `machine`, the host name n1, and no network but loopback."""

    def __init__(self, folder, machine, node_line, gres_conf):
        self.folder, self.machine = folder, machine
        folder.mkdir(exist_ok=True)
        node_line = node_line.replace("NodeName=n1 ", "NodeName=n1 NodeAddr=127.0.0.1 ")
        partition = "PartitionName=all Nodes=ALL Default=YES State=UP"
        (folder / "slurm.conf").write_text(f"{BASE.format(folder=folder)}{node_line}\n{partition}\n")
        (folder / "gres.conf").write_text(gres_conf)
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        self.env = {"SLURM_CONF": str(folder / "slurm.conf"), "HWLOC_COMPONENTS": "-x86"}

    def _isolated(self):
        # Slurm resolves no address at all unless one besides 127.0.0.1 is up.
        ip = need_program("ip")
        setup = f"{ip} link set lo up && {ip} addr add 127.0.0.2/8 dev lo && echo n1 >/proc/sys/kernel/hostname"
        return [*self.machine.mounted("-n", "-u"), "sh", "-c", f'{setup} && exec "$@"', "sh"]

    def slurmd_g(self, node="n1"):
        """All that `slurmd -G` prints."""
        command = [*self._isolated(), need_program("slurmd"), "-G", "-N", node]
        done = subprocess.run(command, env=os.environ | self.env, capture_output=True, text=True, timeout=60)
        return done.stdout + done.stderr

    @contextlib.contextmanager
    def running(self):
        """Starts the daemons; `run` and `prefix` then reach them."""
        daemons = []
        log = self.folder / "daemons.log"
        options = {"env": os.environ | self.env, "stderr": subprocess.STDOUT}
        with open(log, "w") as output:
            try:
                first = [*self._isolated(), need_program("slurmctld"), "-D", "-c"]
                daemons.append(subprocess.Popen(first, stdout=output, **options))
                self._until(lambda: "Running as primary" in log.read_text())
                self.prefix = [need_program("nsenter"), "-t", str(daemons[0].pid), "-m", "-n", "-u"]
                second = [*self.prefix, need_program("slurmd"), "-D", "-N", "n1"]
                daemons.append(subprocess.Popen(second, stdout=output, **options))
                self._until(lambda: re.search(r"State=(IDLE\b(?!\*)|\S*INVAL)", self.run("scontrol", "show", "node")))
                yield self
            finally:
                for daemon in daemons:
                    daemon.kill()
                    daemon.wait()

    def _until(self, condition):
        deadline = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < deadline and "fatal:" not in self.log(), self.log()
            time.sleep(0.1)

    def log(self):
        return (self.folder / "daemons.log").read_text()

    def run(self, program, *arguments):
        command = [*self.prefix, need_program(program), *arguments]
        done = subprocess.run(command, env=os.environ | self.env, capture_output=True, text=True, timeout=60)
        assert done.returncode == 0, done.stderr + self.log()
        return done.stdout
