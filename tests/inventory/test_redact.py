import pytest
from msgspec.structs import replace

import gpucensus
from gpucensus.api.saving import encode
from gpucensus.model.probes import ApiDevice, Failure, Probe
from gpucensus.model.snapshot import Host
from tests.machines import Machine

UUID = "GPU-5ca1ab1e-7e57-4bad-9ace-0ddba11c0de5"
UNIQUE_ID = "fee1600dfee1bad1"


@pytest.fixture
def planted(tmp_path):
    machine = Machine(tmp_path)
    machine.nvidia("0000:17:00.0", minor=0)
    machine.nvidia("0000:31:00.0", minor=1, uuid=UUID)
    machine.amd("0000:65:00.0", unique_id=int(UNIQUE_ID, 16), serial_number="PCB052-0077")
    noise = f"zorblat7: ALICEW lost {UUID.upper()} (0x{UNIQUE_ID}), serial 1654922007; mail alicew@lab.wombat.test"
    return replace(
        gpucensus.load(machine.root),
        host=Host("zorblat7.lab.wombat.test", "alicew"),
        environment={
            "CUDA_VISIBLE_DEVICES": UUID[:12],
            "ROCR_VISIBLE_DEVICES": f"GPU-{UNIQUE_ID.upper()}",
            "HIP_VISIBLE_DEVICES": "0",
            "LD_LIBRARY_PATH": "/scratch/alicew/lib:/home/bobbyt/cuda_alicew/lib",
        },
        probes=(
            Probe(
                "nvml", "ok", "/home/alicew/libnvidia-ml.so", devices=(ApiDevice(0, uuid=UUID, serial="1654922007"),)
            ),
            Probe("vulkan", "ok", devices=(ApiDevice(0, uuid=UUID[4:], vendor_id=0x10DE, luid="a1b2c3d4e5f60718"),)),
            Probe("opencl", "failed", error=Failure(message="C:\\Users\\carolx\\a.dll"), noise=noise),
        ),
    )


def test_no_planted_value_is_left(planted):
    secrets = [
        "zorblat",
        "wombat",
        "alicew",
        "bobbyt",
        "carolx",
        "5ca1ab1e",
        "0ddba11c",
        UNIQUE_ID,
        "PCB052",
        "1654922007",
        "a1b2c3d4",
    ]
    before, after = (encode(snapshot).decode().lower() for snapshot in (planted, gpucensus.redact(planted)))
    assert [secret for secret in secrets if secret.lower() not in before] == []
    assert [secret for secret in secrets if secret.lower() in after] == []


def test_the_answers_stay_the_same(planted):
    def answers(snapshot):
        return [
            (d.id, d.name, d.type, d.access, [(v.api, v.joined_by) for v in d.views])
            for d in gpucensus.devices(snapshot)
        ]

    redacted = gpucensus.redact(planted)
    assert answers(redacted) == answers(planted)
    assert redacted.nvidia.gpus[1].uuid.startswith(redacted.environment["CUDA_VISIBLE_DEVICES"])
    assert redacted.environment["ROCR_VISIBLE_DEVICES"].lower() == gpucensus.devices(redacted)[2].uuid.lower()
    assert redacted.redacted


@pytest.mark.parametrize("name", ["nvidia", "h100", "ok", "amdgpu", "dri", "00"])
def test_a_name_that_is_also_a_technical_word_damages_nothing(planted, tmp_path, name):
    planted = replace(planted, host=Host(name, name))
    gpucensus.save(gpucensus.redact(planted), tmp_path / "redacted.json")
    redacted = gpucensus.load(tmp_path / "redacted.json")
    assert (redacted.host.name, redacted.host.user) == ("host", "user")
    assert [(d.name, d.driver, d.nodes) for d in gpucensus.devices(redacted)] == [
        (d.name, d.driver, d.nodes) for d in gpucensus.devices(planted)
    ]
