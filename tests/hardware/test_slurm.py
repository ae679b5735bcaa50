"""`slurm` on a machine with NVIDIA GPUs that are not in MIG mode, against nvidia-smi."""

import re
import subprocess

from tests.support import gpucensus, gpucensus_json


def smi(*arguments):
    return subprocess.check_output(["nvidia-smi", *arguments], text=True)


def succeeds(*arguments):
    done = gpucensus("slurm", *arguments)
    assert done.returncode == 0, (done.stdout, done.stderr, gpucensus("snapshot").stdout)
    return done.stdout


def test_gres_names_nvidia_smis_minors_and_verify_accepts_it(tmp_path):
    gres_conf, node_line = succeeds("gres"), succeeds("node", "--node", "n1")
    assert re.findall(r"File=/dev/nvidia(\d+)", gres_conf) == re.findall(r"<minor_number>(\d+)", smi("-q", "-x"))
    (tmp_path / "gres.conf").write_text(gres_conf)
    (tmp_path / "slurm.conf").write_text(f"GresTypes=gpu\n{node_line}")
    options = ("--slurm-conf", tmp_path / "slurm.conf", "--node", "n1")
    assert gpucensus_json("slurm", "verify", *options)["findings"] == [], (gres_conf, node_line)
    assert succeeds("health", *options) == ""

    detected = smi("--query-gpu=name", "--format=csv,noheader").splitlines()[0].lower().replace(" ", "_")
    (tmp_path / "gres.conf").write_text("AutoDetect=nvml\n")
    for type, mismatch in ((detected, False), (f"{detected}x", True)):
        (tmp_path / "slurm.conf").write_text(f"GresTypes=gpu\nNodeName=n1 Gres=gpu:{type}:1\n")
        found = gpucensus_json("slurm", "verify", *options)["findings"]
        assert any(finding["id"] == "slurm-gres-type-mismatch" for finding in found) == mismatch, found


def test_health_counts_as_nvidia_smi_does():
    count = len(smi("-L").splitlines())
    assert succeeds("health", "--count", count) == "", smi("-q", "-d", "ECC,ROW_REMAPPER")
    done = gpucensus("slurm", "health", "--count", count + 1)
    assert (done.returncode, done.stdout) == (1, f"{count} of {count + 1} GPUs\n"), done.stderr
