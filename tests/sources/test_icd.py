import os

import pytest

from gpucensus.sources.icd import configured, read_folder, read_manifest


@pytest.mark.parametrize(
    ("content", "library"),
    [
        (b"libx.so", "libx.so"),
        (b"libx.so\n", "libx.so"),
        (b"libx.so\r\n", "libx.so\r"),
        (b"\xef\xbb\xbflibx.so \n", "\ufefflibx.so "),
        (b"\nlibx.so\n\n", None),
    ],
)
def test_what_a_loader_reads_and_what_was_meant(tmp_path, content, library):
    (tmp_path / "x.icd").write_bytes(content)
    manifest = read_manifest(str(tmp_path / "x.icd"))
    assert (manifest.library, manifest.meant) == (library, "libx.so")


def test_a_folder(tmp_path):
    os.mkfifo(tmp_path / "pipe.icd")
    (tmp_path / "dangling.icd").symlink_to("nowhere")
    (tmp_path / "x.icd.disabled").write_text("libx.so")
    assert [manifest.library for manifest in read_folder(str(tmp_path))] == [None, None]
    assert read_folder(str(tmp_path / "absent")) == ()


def test_the_loaders_variables(tmp_path):
    (tmp_path / "x.icd").write_text("libx.so")
    for environment, libraries in [
        ({"OCL_ICD_VENDORS": str(tmp_path)}, ["libx.so"]),
        ({"OCL_ICD_VENDORS": str(tmp_path / "x.icd")}, ["libx.so"]),
        ({"OCL_ICD_VENDORS": "x.icd", "OPENCL_VENDOR_PATH": str(tmp_path)}, ["libx.so"]),
        ({"OCL_ICD_VENDORS": "liby.so"}, ["liby.so"]),
        ({"OPENCL_VENDOR_PATH": str(tmp_path), "OCL_ICD_FILENAMES": "a.so:b.so"}, ["a.so", "b.so", "libx.so"]),
    ]:
        assert [manifest.library for manifest in configured(environment)] == libraries
