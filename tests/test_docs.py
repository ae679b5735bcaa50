"""Runs the commands and the Python that the manual shows, on a machine with a stand-in for an H100."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import gpucensus
from gpucensus.cli import COMMANDS, build_parser
from tests.gpu_code import cuda_library
from tests.machines import Machine
from tests.standins import H100, StandIns
from tests.support import PROJECT, need_program

PAGES = sorted([PROJECT / "README.md", *PROJECT.glob("docs/*.md")])

#: These need a cluster, a compiler or an installation. Their own tests run them; here our part is only parsed.
ELSEWHERE = r"\b(srun|salloc|clang|nvcc|cmake|pip|venv|ln|scripts/\w+)\b|fleet -w|--drain|--type t4|rusticl"
#: These are shown giving a no.
ANSWER_NO = ("gpucensus diff gpu001", "CUDA_VISIBLE_DEVICES=all", "gpucensus doctor --from ticket", "fleet --from")

TICKET = """$ lspci -nnk -s 17:00.0
17:00.0 3D controller [0302]: NVIDIA Corporation GH100 [H100 SXM5 80GB] [10de:2330] (rev a1)
$ nvidia-smi
Failed to initialize NVML: Driver/library version mismatch
"""
CLINFO = "Platform #0: NVIDIA CUDA\n `-- Device #0: NVIDIA H100 80GB HBM3\n"


def blocks(page, *languages):
    found = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    return [(language, text) for language, text in found if language in languages]


def commands(page):
    for language, text in blocks(page, "sh", "console"):
        for line in text.splitlines():
            if line.startswith("$ ") or (language == "sh" and line and line[0] != "#"):
                yield line.removeprefix("$ ")


@pytest.fixture
def shell(tmp_path):
    """Runs a program in a folder that holds every file that the manual names."""
    machine = Machine(tmp_path / "machine").cpu()
    machine.nvidia(H100["pci"])
    standins = StandIns(tmp_path).add("cuda", H100).add("nvml", H100 | {"minor": 0})
    work, library = tmp_path / "work", cuda_library(80, 90, 120)
    files = {
        **dict.fromkeys(["solver", "solver-gpu"], "#!/bin/sh\n"),
        **dict.fromkeys(["train.py", "site/torch/__init__.py"], ""),
        **dict.fromkeys(["ticket.txt", "lspci.txt"], TICKET),
        **dict.fromkeys(["node1-clinfo.txt", "node2-clinfo.txt"], CLINFO),
        **dict.fromkeys(["a.out", "libkernels.so", "site/torch/lib/libtorch_cuda.so"], library),
        "bin/xclip": "#!/bin/sh\ncat ticket.txt\n",
        "nvidia-smi.txt": "GPU 0: NVIDIA H100 80GB HBM3 (UUID: GPU-01c0ffee-1111-2222-3333-000000000001)\n",
        "site/slurm.conf": "GresTypes=gpu\nNodeName=node1,gpu017 CPUs=8 Gres=gpu:h100:1\n",
        "site/gres.conf": "Name=gpu Type=h100 File=/dev/nvidia0 Flags=nvidia_gpu_env\n",
    }
    for name, content in files.items():
        (path := work / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        path.chmod(0o755)
    for folder in ("dist", "nodes", "snapshots"):
        (work / folder).mkdir()
    subprocess.run([sys.executable, "-m", "zipfile", "-c", "dist/app-1-py3-none-any.whl", "a.out"], cwd=work)
    for name in ("gpu017.json", "nodes/gpu017.json", "snapshots/gpu017.json"):
        gpucensus.save(gpucensus.load(machine.root), work / name)
    larger = Machine(tmp_path / "larger").cpu()
    for minor, address in enumerate([H100["pci"], "0000:c1:00.0"]):
        larger.nvidia(address, minor=minor)
    for name in ("gpu001.json", "nodes/gpu001.json", "snapshots/gpu001.json"):
        gpucensus.save(gpucensus.load(larger.root), work / name)

    env = os.environ | standins.env
    env |= {"PYTHONPATH": str(work / "site"), "SLURM_CONF": str(work / "site/slurm.conf"), "SLURMD_NODENAME": "node1"}
    env |= {"XDG_RUNTIME_DIR": str(tmp_path)}
    env["PATH"] = os.pathsep.join([str(work / "bin"), str(Path(sys.executable).parent), env["PATH"]])
    return lambda *argv: subprocess.run([*machine.mounted(), *argv], cwd=work, env=env, capture_output=True, text=True)


@pytest.mark.parametrize("page", [page for page in PAGES if any(commands(page))], ids=lambda page: page.name)
def test_commands(page, shell):
    for command in commands(page):
        if re.search(ELSEWHERE, command):
            for ours in re.findall(r"(?<![\w'])gpucensus ([a-z][^)#|>]*)", command):
                assert not build_parser(COMMANDS).parse_known_args(shlex.split(ours))[1], command
            continue
        done = shell(need_program("fish" if "--shell fish" in command else "bash"), "-c", command)
        assert done.returncode == any(text in command for text in ANSWER_NO), (command, done.stdout, done.stderr)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python(page, shell):
    for _, program in blocks(page, "python"):
        done = shell(sys.executable, "-c", program)
        assert (done.returncode, done.stderr) == (0, ""), program


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
