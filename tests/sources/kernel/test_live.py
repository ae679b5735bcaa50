"""The live readers, on a machine that is mounted over /sys and /dev."""

import json
import os
import re
import subprocess
import sys

import pytest

from tests.machines import Machine
from tests.support import gpucensus, gpucensus_json, need_program

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's files")


def gpus(*args, **options):
    return [device for device in gpucensus_json("list", *args, **options)["devices"] if device["kind"] == "gpu"]


@pytest.fixture
def machine(tmp_path):
    machine = Machine(tmp_path).cpu()
    machine.nvidia("0000:17:00.0")
    machine.amd("0000:65:00.0")
    machine.intel("0000:98:00.0")
    return machine


def test_the_cards_are_those_that_lspci_shows(machine):
    shown = subprocess.check_output([*machine.mounted(), need_program("lspci"), "-Dn"], text=True)
    wanted = re.findall(r"^(\S+) 03..: (\S+)", shown, re.MULTILINE)
    found = gpus("--quick", prefix=machine.mounted())
    assert [(gpu["pci"], gpu["pci_id"]) for gpu in found] == wanted
    assert [gpu["access"] for gpu in found] == ["granted"] * 3


def test_sockets_and_cores_are_those_that_hwloc_counts():
    def count(what):
        return int(subprocess.check_output([need_program("hwloc-calc"), "--disallowed", "-N", what, "all"]))

    cpu = gpucensus_json("list", "--quick")["devices"][-1]
    assert (cpu["sockets"], cpu["cores"], cpu["threads"]) == (count("package"), count("core"), count("pu"))


def test_a_node_that_is_missing_or_forbidden_denies_its_card(machine):
    powerless = [*machine.mounted(), need_program("setpriv"), "--bounding-set=-all", "--inh-caps=-all"]
    os.chown(machine.node("kfd", 0o660), 4242, 4242)
    (machine.root / "dev/dri/renderD129").unlink()
    assert [(gpu["access"], gpu["sources"]["access"]) for gpu in gpus("--quick", prefix=powerless)] == [
        ("granted", "device nodes"),
        ("denied", "/dev/kfd: EACCES"),
        ("denied", "/dev/dri/renderD129: ENOENT"),
    ]


def test_quick_opens_no_device_and_nothing_that_wakes_a_sleeping_card(machine, tmp_path):
    machine.write("sys/bus/pci/devices/0000:17:00.0", {"power/runtime_status": "suspended"})
    trace = [*machine.mounted(), need_program("strace"), "-f", "-e", "trace=openat,execve", "-o", tmp_path / "trace"]
    assert len(gpus("--quick", prefix=trace)) == 3
    calls = (tmp_path / "trace").read_text()
    assert calls.count("execve(") == 1
    assert not re.findall(r'"/dev/\S+|17:00.0/(?:information|config|\w+_link_)|lib(?:cuda|nvidia|OpenCL|vulkan)', calls)


def test_a_snapshot_holds_only_listed_variables():
    done = gpucensus(
        "snapshot", "--quick", env={"API_TOKEN": "s3cret", "HSA_OVERRIDE_GFX_VERSION_1": "10.3.0", "HSA_XNACK": None}
    )
    environment = json.loads(done.stdout)["environment"]
    assert (environment["HSA_OVERRIDE_GFX_VERSION_1"], environment["HSA_XNACK"]) == ("10.3.0", None)
    assert "s3cret" not in done.stdout


def test_with_no_sys_at_all(tmp_path):
    hidden = [*Machine(tmp_path).mounted()[:2], "sh", "-c", 'mount -t tmpfs none /sys && exec "$@"', "sh"]
    done = gpucensus("list", "--quick", prefix=hidden)
    assert (done.returncode, done.stdout.splitlines()[0]) == (0, "No GPU found in what could be seen.")
