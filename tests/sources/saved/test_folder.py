import gzip
import os

import pytest

from gpucensus.api.saving import encode
from gpucensus.model.errors import InputError
from gpucensus.model.snapshot import Host, Snapshot
from gpucensus.sources.saved.folder import read_snapshots

SAVED = encode(Snapshot(1, host=Host(name="its-own-name")))


def read(folder, files):
    for name, data in files.items():
        (folder / name).write_bytes(data)
    return dict(read_snapshots(str(folder)))


def test_nodes_are_named_after_their_files_in_natural_order(tmp_path):
    files = {"n10.json": SAVED, "n9.JSON": SAVED, "n2.hpc.example": SAVED, "n11.json.gz": gzip.compress(SAVED)}
    nodes = read(tmp_path, files)
    assert list(nodes) == ["n2.hpc.example", "n9", "n10", "n11"]
    assert {seen.host.name for seen in nodes.values()} == {"its-own-name"}


def test_a_snapshot_is_read_however_it_was_saved(tmp_path):
    text = "Welcome!\n" + SAVED.decode()
    nodes = read(tmp_path, {"a.json": SAVED, "b.json": text.replace("\n", "\r\n").encode("utf-16")})
    assert nodes["a"] == nodes["b"]


def test_one_bad_file_costs_the_others_nothing(tmp_path):
    os.mkfifo(tmp_path / "pipe.json")
    (tmp_path / "link.json").symlink_to("nowhere")
    files = {"cut.json": SAVED[:-20], "empty.json": b"", "good.json": SAVED, "two.json": SAVED, "two.txt": SAVED}
    nodes = read(tmp_path, files)
    assert isinstance(nodes.pop("good"), Snapshot)
    causes = {"cut": "cut short", "empty": "is empty", "link": "No such", "pipe": "regular", "two": "one node"}
    assert {node: causes[node] in str(error) for node, error in nodes.items()} == dict.fromkeys(causes, True)


def test_what_people_keep_beside_snapshots_is_no_node(tmp_path):
    others = dict.fromkeys([".gpucensus-draft", "README", "report.html", "gres.conf", "n1.json~"], b"x")
    assert list(read(tmp_path, {"n1.json": SAVED, **others})) == ["n1"]


def test_a_failure_outranks_the_snapshot_from_before(tmp_path):
    nodes = read(tmp_path, {"n1.json": SAVED, "n1.failed": b"Connection refused\n"})
    assert str(nodes["n1"]) == "Connection refused"


def test_a_folder_that_is_no_cluster_is_refused_at_once(tmp_path):
    with pytest.raises(InputError, match="holds no snapshots"):
        read_snapshots(str(tmp_path))
    with pytest.raises(InputError, match="No such file"):
        read_snapshots(str(tmp_path / "absent"))
    (tmp_path / "sys").mkdir()
    with pytest.raises(InputError, match="one machine"):
        read_snapshots(str(tmp_path))
