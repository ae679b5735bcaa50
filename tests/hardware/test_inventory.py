"""`list` on a machine with NVIDIA GPUs, against nvidia-smi."""

import subprocess

from tests.support import gpucensus_json


def gpus(*args, **options):
    return [device for device in gpucensus_json("list", *args, **options)["devices"] if device["vendor"] == "nvidia"]


def test_list_agrees_with_nvidia_smi():
    query = [
        "nvidia-smi",
        "--query-gpu=name,uuid,memory.total,compute_cap,driver_version,index",
        "--format=csv,noheader,nounits",
    ]
    wanted = [line.split(", ") for line in subprocess.check_output(query, text=True).splitlines()]
    assert wanted == [
        [
            gpu["name"],
            gpu["uuid"],
            str(gpu["memory"] >> 20),
            f"{gpu['arch'][3:-1]}.{gpu['arch'][-1]}",
            gpu["driver_version"],
            str(gpu["views"][0]["index"]),
        ]
        for gpu in gpus()
    ]


def test_one_record_joins_every_api(tmp_path):
    (tmp_path / "nvidia.icd").write_text("libnvidia-opencl.so.1\n")
    found = gpus(env={"OCL_ICD_VENDORS": f"{tmp_path}/"})
    assert found
    for gpu in found:
        assert [(view["api"], view["joined_by"]) for view in gpu["views"]] == [
            (api, "pci") for api in ("nvml", "cuda", "opencl", "vulkan")
        ]
        assert (gpu["sources"]["pci"], gpu["sources"]["driver_version"]) == ("sysfs", "procfs")


def test_kernel_files_alone_give_the_same_card():
    same = ("id", "name", "type", "arch", "uuid", "access", "nodes")
    assert [[gpu[key] for key in same] for gpu in gpus("--quick")] == [[gpu[key] for key in same] for gpu in gpus()]
