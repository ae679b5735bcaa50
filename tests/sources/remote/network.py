"""Daemons in namespaces of their own, where nothing but loopback exists and all end together."""

import contextlib
import os
import shlex
import subprocess
import time

from tests.support import need_namespaces, need_program


@contextlib.contextmanager
def private_network(commands, ports, log):
    """Starts each command, waits for so many listening ports, and gives the prefix that joins the network."""
    need_namespaces()
    ip = need_program("ip")
    script = [
        f"{ip} link set lo up",
        f"{ip} addr add 127.0.0.2/8 dev lo",  # without a second address, Slurm resolves nothing
        "hostname admin",
        "mount -t tmpfs -o mode=755 none /run && mkdir /run/sshd",
        *(f"{shlex.join(map(str, command))} &" for command in commands),
        "cat",
    ]
    namespaces = ["unshare", "--mount", "--net", "--uts", "--pid", "--kill-child", "--mount-proc"]
    with open(log, "wb") as output:
        streams = {"stdin": subprocess.PIPE, "stdout": output, "stderr": output}
        holder = subprocess.Popen([*namespaces, "sh", "-ec", "\n".join(script)], **streams)
    try:
        deadline = time.monotonic() + 60
        while not _ready(holder.pid, ports):
            assert holder.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        yield ["nsenter", f"--net=/proc/{holder.pid}/ns/net", f"--uts=/proc/{holder.pid}/ns/uts"]
    finally:
        holder.stdin.close()
        holder.wait(30)


def _ready(pid, ports):
    with open(f"/proc/{pid}/ns/net") as theirs, open("/proc/self/ns/net") as ours:
        if os.path.sameopenfile(theirs.fileno(), ours.fileno()):
            return False
    with open(f"/proc/{pid}/net/tcp") as table:
        return sum(line.split()[3] == "0A" for line in table) >= ports
