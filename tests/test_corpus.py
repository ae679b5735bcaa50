"""Captures of real machines, against what their index expects."""

import json

import gpucensus


def test_machines(corpus):
    for case in json.loads((corpus / "machines/expected.json").read_text()):
        gpus = gpucensus.devices(gpucensus.load(corpus / "machines" / case["file"]), kind="gpu")
        wanted = sorted(case["gpus"], key=lambda gpu: gpu["pci"])
        assert [gpu.pci for gpu in gpus] == [gpu["pci"] for gpu in wanted], case["file"]
        for gpu, expected in zip(gpus, wanted, strict=True):
            found = {"vendor": gpu.vendor, "pci_id": gpu.pci_id, "arch": gpu.arch, "partitions": len(gpu.partitions)}
            assert found == {key: expected.get(key, value) for key, value in found.items()}, case["file"]
