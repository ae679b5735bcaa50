"""scripts/regenerate_catalog.py, run on a copy of the shipped table."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gpucensus.inventory import catalog
from tests.support import PROJECT, need_file

SHIPPED = Path(catalog.__file__).with_name("products.tsv")

PCI_IDS = """\
#\tVersion: 2030.01.01
1002  Advanced Micro Devices, Inc. [AMD/ATI]
\t731f  Navi 10 [Radeon RX 5700 Ultimate]
\t740f  Aldebaran [Instinct MI210 PCIe]
\t7ff0  Navi 99 [Radeon RX 9990/9990 XT]
\t7ff1  Navi 99 HDMI Audio
10de  NVIDIA Corporation
\t2330  GH100 [H100 80GB HBM3]
\t\t10de 16c1  A subsystem
\t25b6  GA107GL [A16]
\t2bfd  GB202 [GeForce RTX 5095 48GB Ti]
"""
AMDGPU_IDS = """\
1.0.0
731F,\tC1,\tAMD Radeon RX 5700 XT Renamed
731F,\t99,\tAMD Radeon RX 5750
740F,\t07,\tAMD Instinct MI215
7FF0,\tC0,\tAMD Radeon RX 9990 XT
7FF0,\tC1,\tAMD Radeon Graphics
"""


def read(table):
    lines = (line.split("\t") for line in table.read_text("utf-8").splitlines() if not line.startswith("#"))
    return {key: (type_, name) for key, type_, _, name, *_ in lines}


@pytest.fixture
def table(tmp_path):
    return Path(shutil.copy(SHIPPED, tmp_path))


@pytest.fixture
def lists(tmp_path):
    (tmp_path / "pci.ids").write_text(PCI_IDS)
    (tmp_path / "amdgpu.ids").write_text(AMDGPU_IDS)
    return tmp_path / "pci.ids", tmp_path / "amdgpu.ids"


def regenerate(table, *lists):
    command = [sys.executable, PROJECT / "scripts" / "regenerate_catalog.py", *lists, "--table", table]
    return subprocess.run(command, capture_output=True, text=True)


def assert_types_kept(table):
    before, after = read(SHIPPED), read(table)
    assert before.keys() <= after.keys()
    for key, (type_, _) in after.items():
        if promised := before.get(key) or before.get(key[:9]):
            assert type_ == promised[0], key


def test_renamed_products_keep_their_types(table, lists):
    assert regenerate(table, *lists).returncode == 0
    rows = read(table)
    assert rows["10de:2330"] == ("h100_sxm5_80gb", "NVIDIA H100 80GB HBM3")
    assert rows["10de:25b6"] == ("ga107", "NVIDIA A16")
    assert rows["1002:731f:c1"] == ("rx_5700_xt", "AMD Radeon RX 5700 XT Renamed")
    assert_types_kept(table)


def test_a_new_revision_keeps_the_type_that_it_had_as_an_unknown_one(table, lists):
    regenerate(table, *lists)
    rows = read(table)
    assert rows["1002:731f:99"] == ("navi10", "AMD Radeon RX 5750")
    assert rows["1002:740f:07"] == ("mi210", "AMD Instinct MI215")


def test_new_devices_are_added_and_reported_once(table, lists):
    report = regenerate(table, *lists).stdout
    rows = read(table)
    assert rows["10de:2bfd"] == ("rtx_5095_ti_48gb", "NVIDIA GeForce RTX 5095 48GB Ti")
    assert rows["1002:7ff0"][0] == "navi99"
    assert rows["1002:7ff0:c0"][0] == "rx_9990_xt"
    assert not {"1002:7ff0:c1", "1002:7ff1"} & rows.keys()
    assert "10de:2bfd rtx_5095_ti_48gb" in report

    first = table.read_bytes()
    assert regenerate(table, *lists).stdout == ""
    assert table.read_bytes() == first


def test_the_systems_lists_change_no_type(table):
    lists = need_file("/usr/share/misc/pci.ids"), need_file("/usr/share/libdrm/amdgpu.ids")
    assert regenerate(table, *lists).returncode == 0
    assert_types_kept(table)


def test_wrong_files_are_refused_and_lose_nothing(table, lists):
    for wrong in (lists[::-1], (lists[0], table.with_name("missing"))):
        done = regenerate(table, *wrong)
        assert (done.returncode, done.stderr.count("\n")) == (2, 1)
        assert table.read_bytes() == SHIPPED.read_bytes()
