import multiprocessing
import os
from pathlib import Path

import pytest

from gpucensus import InputError, select
from gpucensus.api.icd_folder import loader_variables
from gpucensus.api.runtime_dir import runtime_dir

LIBRARIES = [f"lib{name}.so" for name in "qwertyuiop"]


@pytest.fixture(autouse=True)
def base(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    monkeypatch.setenv("OCL_ICD_VENDORS", "libx.so")
    return tmp_path


def folder():
    return Path(loader_variables(LIBRARIES)["OCL_ICD_VENDORS"])


def listed(path):
    return [(path / name).read_text().strip() for name in os.listdir(path)]


def race(barrier):
    barrier.wait()
    assert listed(folder()) == LIBRARIES


def test_200_processes_at_once(base):
    forking = multiprocessing.get_context("fork")
    barrier = forking.Barrier(200)
    processes = [forking.Process(target=race, args=[barrier]) for _ in range(200)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert {process.exitcode for process in processes} == {0}
    assert len(os.listdir(base / "gpucensus")) == 1


def test_a_damaged_folder_is_not_used():
    first = folder()
    (first / "3.icd").unlink()
    assert folder() != first and listed(folder()) == LIBRARIES


def test_the_directory_is_private():
    assert os.stat(runtime_dir()).st_mode & 0o777 == 0o700


def test_a_link_and_an_open_directory_are_refused(base):
    (base / "gpucensus").symlink_to(base)
    with pytest.raises(InputError, match="is not a directory"):
        folder()
    (base / "gpucensus").unlink()
    os.chmod(runtime_dir(), 0o777)
    with pytest.raises(InputError, match="can be written by other users"):
        folder()


@pytest.mark.skipif(os.geteuid(), reason="needs root, to give a directory away")
def test_someone_elses_directory(base, monkeypatch, tmp_path_factory):
    os.chown(runtime_dir(), 12345, -1)
    with pytest.raises(InputError, match="belongs to another user"):
        select(kind="cpu")
    os.chown(base, 12345, -1)
    monkeypatch.setenv("TMPDIR", str(other := tmp_path_factory.mktemp("tmp")))
    assert runtime_dir() == f"{other}/gpucensus-0"


def test_a_job_whose_runtime_directory_is_on_the_login_node(base, monkeypatch):
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(base / "absent"))
    monkeypatch.setenv("TMPDIR", str(base))
    assert folder().parent == base / f"gpucensus-{os.geteuid()}"


def test_a_full_disk_costs_only_the_order(base, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "rename", full)
    selection = select(kind="cpu")
    assert selection and "OCL_ICD_VENDORS" not in selection.environment and "No space left" in selection.notes[0]
    with pytest.raises(InputError, match="platforms cannot be chosen"):
        select(kind="cpu", platform="pocl")
    assert os.listdir(base / "gpucensus") == []


def test_ctrl_c_leaves_no_draft(base, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        folder()
    assert os.listdir(base / "gpucensus") == []
