"""Our files and verdicts, against Slurm and hwloc themselves."""

import os
import re
import subprocess

import pytest

import gpucensus as census
from gpucensus.model.snapshot import Snapshot
from gpucensus.selection.masks import inventory_of
from gpucensus.slurm import hostlist
from gpucensus.slurm.rules import findings
from gpucensus.sources.slurm.log import read_log, read_rsmi
from tests.machines import Machine
from tests.slurm.support import Site, amd_pair, machine_with_cpus, mixed, nvidia_pair, partitioned, with_mig, written
from tests.support import gpucensus, gpucensus_json, need_program


def our_site(tmp_path, machine, source=None):
    source = source or machine.root
    return Site(tmp_path / "etc", machine, written("node", source, "--node", "n1"), written("gres", source))


def assert_slurmd_takes(site, count):
    output = site.slurmd_g()
    assert not re.search(r"error|fatal|warning|ignor", output, re.IGNORECASE), output
    ours = re.findall(r"Type=(\S+) (?:File|MultipleFiles)=(\S+)", (site.folder / "gres.conf").read_text())
    assert re.findall(r"Gres Name=gpu Type=(\S+) .* File=(\S+)", output) == ours, output
    assert len(ours) == count


@pytest.mark.parametrize(
    ("build", "count"), [(nvidia_pair, 2), (amd_pair, 2), (mixed, 3), (partitioned, 8), (with_mig, 3)]
)
def test_slurmd_takes_our_files(tmp_path, build, count):
    site = our_site(tmp_path, build(tmp_path / "machine"))
    assert_slurmd_takes(site, count)
    done = gpucensus("slurm", "verify", "--from", site.machine.root, env=site.env)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(("name", "count"), [("mi210-x8", 8), ("mi300x-cpx", 63), ("h100-vm", 1)])
def test_slurmd_takes_our_files_for_real_machines(tmp_path, corpus, name, count):
    capture = corpus / "machines" / f"{name}.tar.gz"
    machine = machine_with_cpus(tmp_path / "machine")
    for card in census.devices(census.load(capture), kind="gpu"):
        for unit in card.units:
            machine.node(unit.nodes[0].removeprefix("/dev/"))
    site = our_site(tmp_path, machine, capture)
    assert_slurmd_takes(site, count)
    assert gpucensus_json("slurm", "verify", "--from", capture, env=site.env)["findings"] == []


def test_slurmd_finds_its_own_lines_in_a_clusters_file(tmp_path):
    folder = tmp_path / "nodes"
    folder.mkdir()
    machines = {"amd": amd_pair(tmp_path / "amd"), "nvidia": nvidia_pair(tmp_path / "nvidia")}
    for node, kind in {"n1": "amd", "n2": "nvidia", "n3": "amd", "n4": "amd"}.items():
        census.save(census.load(machines[kind].root), folder / f"{node}.json")
    site = Site(tmp_path / "etc", machines["amd"], written("node", folder), written("gres", folder))
    output = site.slurmd_g("n4")
    assert re.findall(r"Gres Name=gpu Type=(\S+)", output) == ["rx_5700_xt", "mi210"], output


def job_variables(site, type):
    output = site.run("srun", f"--gres=gpu:{type}:1", "env")
    return dict(re.findall(r"^(\w+_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK)=(.*)", output, re.MULTILINE))


def card_under(machine, variables):
    """The one GPU that a runtime would see under these masks."""
    cards = gpucensus_json("list", "--quick", prefix=machine.mounted(), env=variables)["devices"]
    (card,) = (card for card in cards if card["kind"] == "gpu" and card["access"] != "masked")
    return card


def test_srun_hands_out_the_card_of_the_type_even_with_an_empty_product_name(tmp_path):
    machine = amd_pair(tmp_path / "machine")
    with our_site(tmp_path, machine).running() as site:
        assert "(S:1),gpu:mi210:1(S:0)" in site.run("scontrol", "show", "node")
        for type, index, address in (("rx_5700_xt", "0", "0000:c1:00.0"), ("mi210", "1", "0000:0c:00.0")):
            variables = job_variables(site, type)
            assert variables == {"ROCR_VISIBLE_DEVICES": index}
            card = card_under(machine, variables)
            assert (card["type"], card["pci"]) == (type, address)


def test_types_out_of_order_hand_out_the_wrong_card_as_verify_says(tmp_path):
    machine = amd_pair(tmp_path / "machine")
    line = written("node", machine.root, "--node", "n1").partition("Gres=")[0] + "Gres=gpu:mi210:1,gpu:rx_5700_xt:1"
    with Site(tmp_path / "etc", machine, line, written("gres", machine.root)).running() as site:
        assert card_under(machine, job_variables(site, "mi210"))["type"] == "rx_5700_xt"
        found = gpucensus_json("slurm", "verify", prefix=site.prefix, env=site.env)["findings"]
    assert (found[0]["id"], found[0]["severity"]) == ("slurm-gres-order-wrong", "error")


def test_health_drains_once_keeps_a_reason_and_never_resumes(tmp_path):
    with our_site(tmp_path, amd_pair(tmp_path / "machine")).running() as site:

        def health(*more):
            options = ["--drain", "--lock-file", tmp_path / "lock", *more]
            done = gpucensus("slurm", "health", *options, prefix=site.prefix, env=site.env)
            record = site.run("scontrol", "show", "node")
            reason = re.search(r"Reason=(.*) \[", record)
            return done.returncode, "DRAIN" in record, reason and reason[1]

        assert health() == (0, False, None)
        assert health("--count", "3", "--dry-run") == (1, False, None)
        assert health("--count", "3") == (1, True, "gpucensus: 2 of 3 GPUs")
        assert health("--count", "4") == (1, True, "gpucensus: 2 of 3 GPUs")
        assert health() == (0, True, "gpucensus: 2 of 3 GPUs")
        site.run("scontrol", "update", "NodeName=n1", "State=RESUME")
        site.run("scontrol", "update", "NodeName=n1", "State=DOWN", "Reason=fan [rear] is loose")
        assert health("--count", "3") == (1, True, "fan [rear] is loose")


def causes_in(text):
    snapshot = Snapshot(1, slurm=read_log(text.splitlines()))
    return [finding.id for finding in findings(snapshot, inventory_of(snapshot)) if finding.severity != "note"]


SHAPE = "NodeName=n1 CPUs=16 Sockets=2 CoresPerSocket=4 ThreadsPerCore=2"
FIRST, SECOND = "Name=gpu Type=a File=/dev/dri/renderD128", "Name=gpu Type=a File=/dev/dri/renderD129"


@pytest.mark.parametrize(
    ("gres", "gres_conf", "slurm_says", "cause", "in_log"),
    [
        ("a:2", f"{FIRST}\n{FIRST}", "duplicate device file", "slurm-conf-invalid", True),
        ("a:1", f"{FIRST} Count=2", "count does not match", "slurm-conf-invalid", True),
        ("a:1", f"My GPUs\n{FIRST}", "error", "slurm-conf-invalid", True),
        ("a:2", f"{FIRST}\nName=gpu File=/dev/dri/renderD129", "some records have", "slurm-conf-invalid", True),
        ("a:1", "Name=gpu Type=a File=/etc/passwd", "not a valid character", "slurm-gres-file-wrong", False),
        ("a:1", f"{FIRST} Cores=8-11", "Invalid GRES data", "slurm-cores-not-socket-aligned", True),
        ("b:1", FIRST, "more configured than expected", "slurm-gres-type-mismatch", False),
        ("a:1", "AutoDetect=nvml", "able to find that lib|wasn't found", "slurm-autodetect-", True),
        ("a100:1", "AutoDetect=rsmi", "being ignored", "slurm-gres-type-mismatch", True),
        (
            "a:2",
            f"{FIRST} Flags=amd_gpu_env\n{SECOND} Flags=opencl_env",
            "does not match env flags",
            "slurm-gres-flags-wrong",
            False,
        ),
    ],
)
def test_verify_foresees_what_slurmd_says(tmp_path, gres, gres_conf, slurm_says, cause, in_log):
    site = Site(tmp_path / "etc", amd_pair(tmp_path / "machine"), f"{SHAPE} Gres=gpu:{gres}", gres_conf + "\n")
    output = site.slurmd_g()
    assert re.search(slurm_says, output), output
    found = gpucensus_json("slurm", "verify", "--node", "n1", prefix=site.machine.mounted(), env=site.env)["findings"]
    assert found[0]["id"].startswith(cause) and found[0]["severity"] == "error", found
    if in_log:
        assert causes_in(output)[0].startswith(cause), output


def test_autodetect_takes_a_substring_as_verify_says(tmp_path):
    line = f"{SHAPE} Gres=gpu:navi:1,gpu:mi210:1"
    site = Site(tmp_path / "etc", amd_pair(tmp_path / "machine"), line, "AutoDetect=rsmi\n")
    need_program("lspci")  # its pci.ids names the card whose product_name is empty
    output = site.slurmd_g()
    assert sorted(re.findall(r"Gres Name=gpu Type=(\S+)", output)) == ["mi210", "navi"], output
    assert causes_in(output) == []
    found = gpucensus_json("slurm", "verify", "--node", "n1", prefix=site.machine.mounted(), env=site.env)["findings"]
    assert found == []


def test_a_drained_nodes_own_messages_are_understood(tmp_path):
    gres_conf = f"{FIRST} Flags=amd_gpu_env\n"
    with Site(tmp_path / "etc", amd_pair(tmp_path / "machine"), f"{SHAPE} Gres=gpu:a:2", gres_conf).running() as site:
        assert causes_in(site.run("scontrol", "show", "node")) == ["slurm-gres-count-lower"]
        assert causes_in(site.run("scontrol", "-o", "show", "node")) == ["slurm-gres-count-lower"]
        assert causes_in(site.log()) == ["slurm-gres-count-lower"]


def test_rocm_smis_answer_is_read_from_slurmds_log(tmp_path):
    line = f"{SHAPE} Gres=gpu:2\nSlurmdDebug=debug2"
    site = Site(tmp_path / "etc", amd_pair(tmp_path / "machine"), line, "AutoDetect=rsmi\n")
    with site.running():
        output = site.log()
    probe = read_rsmi(output.splitlines())
    assert probe.complete
    assert {(d.pci, d.render_minor) for d in probe.devices} == {("0000:c1:00.0", 128), ("0000:0c:00.0", 129)}
    assert causes_in(output) == []


@pytest.mark.parametrize("numbering", ["by socket", "alternating", "second package first"])
def test_cores_are_hwlocs(tmp_path, numbering):
    machine = Machine(tmp_path).cpu(sockets=2, cores=4, threads=2)
    socket_of = {
        "by socket": lambda cpu: cpu % 8 // 4,
        "alternating": lambda cpu: cpu % 2,
        "second package first": lambda cpu: 1 - cpu % 8 // 4,
    }[numbering]
    for cpu in range(16):
        package = sum(1 << other for other in range(16) if socket_of(other) == socket_of(cpu))
        masks = {"core_siblings": f"{package:08x}", "thread_siblings": f"{0x101 << cpu % 8:08x}"}
        machine.write(f"sys/devices/system/cpu/cpu{cpu}/topology", masks, physical_package_id=socket_of(cpu))
    near = [2, 7]
    for minor, cpu in enumerate(near):
        machine.nvidia(f"0000:1{minor}:00.0", minor=minor, local_cpulist=f"{cpu},{cpu + 8}")

    def calc(*arguments):
        env = os.environ | {"HWLOC_FSROOT": str(machine.root), "HWLOC_COMPONENTS": "-x86"}
        return subprocess.check_output([need_program("hwloc-calc"), *arguments], env=env, text=True).strip()

    for cpu, cores in zip(near, re.findall(r"Cores=(\S+)", written("gres", machine.root)), strict=True):
        package = calc("--physical-input", "--intersect", "package", f"pu:{cpu}")
        assert ",".join(hostlist.expand(f"[{cores}]")) == calc("--intersect", "core", f"package:{package}")


@pytest.mark.parametrize("text", ["gpu[001-003,007],login", "r[1-2]n[08-11]", "n[8-11]", "n[098-101],n7", "a1 b[2,4]"])
def test_host_ranges_are_scontrols(tmp_path, text):
    (tmp_path / "slurm.conf").write_text("ClusterName=lab\nSlurmctldHost=localhost\n")

    def hostnames(text):
        env = os.environ | {"SLURM_CONF": str(tmp_path / "slurm.conf")}
        return subprocess.check_output(
            [need_program("scontrol"), "show", "hostnames", text], env=env, text=True
        ).split()

    names = hostnames(text)
    assert list(hostlist.expand(text)) == names
    assert sorted(hostnames(hostlist.fold(names))) == sorted(names)
