"""The short things around the outputs. Their verdicts are tested with tests/tickets."""

import pytest

from gpucensus.model.system import Account, ModprobeRule, Program

CARD = "GPU 0: Tesla T4 (UUID: GPU-1)\n"
UNKNOWN = "not looked at"


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("CUDA_VISIBLE_DEVICES=0, 1", "0, 1"),
        ("CUDA_VISIBLE_DEVICES=", ""),
        ('"CUDA_VISIBLE_DEVICES=2",', "2"),
        ("/home/ann/.bashrc:export CUDA_VISIBLE_DEVICES='2'", "2"),
        ("CUDA_VISIBLE_DEVICES=$RANK", UNKNOWN),
        ("$ export CUDA_VISIBLE_DEVICES=3", "3"),
        ("$ export CUDA_VISIBLE_DEVICES=3\n$ unset CUDA_VISIBLE_DEVICES", None),
        ("$ docker run -e CUDA_VISIBLE_DEVICES=3 image", "3"),
        ("$ echo $CUDA_VISIBLE_DEVICES\n1,2", "1,2"),
        ('$ echo "mask: [$CUDA_VISIBLE_DEVICES]"\nmask: [1]', "1"),
        ("$ echo ${CUDA_VISIBLE_DEVICES-unset}\nunset", None),
        ("$ echo $CUDA_VISIBLE_DEVICES\n\n$", UNKNOWN),
        ("$ echo $CUDA_VISIBLE_DEVICES\nIt prints nothing at all.", UNKNOWN),
        ("$ env | grep CUDA\n$", None),
        ("$ env | grep CUDA", UNKNOWN),
        ("$ env | grep HIP\n$", UNKNOWN),
        ("$ env\nHOME=/root\n$", UNKNOWN),
    ],
)
def test_variables(paste, text, value):
    assert paste(CARD + text).environment.get("CUDA_VISIBLE_DEVICES", UNKNOWN) == value


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("$ ls /dev/nvidia*\n/dev/nvidia0 /dev/nvidiactl", "ENOENT"),
        ("$ ls /dev | grep nvidia\nnvidia0\nnvidiactl", "ENOENT"),
        ("$ ls /dev/nvidia* | head -2\n/dev/nvidia0\n/dev/nvidiactl", UNKNOWN),
        ("$ ls /dev/nvidia0\n/dev/nvidia0", UNKNOWN),
        ("$ ls -l /dev/nvidia*\ncrw-rw-rw-. 1 root root 510, 0 2025-03-03 08:14 /dev/nvidia-uvm", None),
    ],
)
def test_a_node_is_missing_only_if_it_would_show(paste, text, error):
    node = paste(text).node("/dev/nvidia-uvm")
    assert (node.error if node else UNKNOWN) == error


def test_a_nodes_permissions(paste):
    node = paste("crw-rw---- 1 0 993 226, 129 Nov  2 10:11 renderD129").node("/dev/dri/renderD129")
    assert (node.mode, node.gid, node.major, node.minor, node.usable) == (0o660, 993, 226, 129, None)


def test_a_process_and_the_database_differ_in_groups(paste):
    seen = paste("""
        $ id
        uid=1000(ann) gid=100(users) groups=100(users),993
        $ groups ann
        ann : users render
        """)
    assert seen.system.account == Account(1000, ("users",), (100, 993), ("users", "render"))


def test_prose_is_no_modprobe_rule(paste):
    seen = paste("install nvidia drivers again\ninstall nvidia-drm /bin/false\n")
    assert seen.system.modprobe_rules == (ModprobeRule("install", "nvidia_drm", "/bin/false"),)


def test_modules(paste):
    seen = paste("""
        $ lsmod | grep nvidia
        nvidia              56717312  12 nvidia_modeset
        $ modinfo nvidia-current | grep -E '^(filename|version)'
        filename:       /lib/modules/6.1.0-31-amd64/updates/dkms/nvidia-current.ko
        version:        535.216.01
        """)
    assert {name: module.loaded for name, module in seen.modules.items()} == {
        "nvidia": True,
        "nvidia_uvm": False,
        "nvidia_drm": False,
    }
    assert [(f.name, f.kernel, f.version) for f in seen.system.module_files] == [
        ("nvidia", "6.1.0-31-amd64", "535.216.01")
    ]


def test_nvidias_procfs(gpus):
    text = "Model: \t\t Tesla T4\nGPU UUID: \t GPU-????\nBus Location: \t 0000:3b:00.0\nDevice Minor: \t 2\n"
    assert gpus(text, "pci", "name", "uuid", "nodes") == [("0000:3b:00.0", "Tesla T4", None, ("/dev/nvidia2",))]


def test_manifests_meet_their_names_and_libraries(paste):
    seen = paste("""
        $ ls /etc/OpenCL/vendors
        a.icd  b.icd
        $ cat /etc/OpenCL/vendors/*
        /opt/a/libamdocl64.so
        libnvidia-opencl.so.1
        $ ls /opt/a/libamdocl64.so
        ls: cannot access '/opt/a/libamdocl64.so': No such file or directory
        $ ldconfig -p | grep opencl
        libnvidia-opencl.so.1 (libc6,x86-64) => /lib/libnvidia-opencl.so.1
        """)
    assert [(each.path[-5:], each.found) for each in seen.system.manifests] == [("a.icd", False), ("b.icd", True)]


@pytest.mark.parametrize(
    ("text", "program"),
    [
        ("torch==2.4.0+rocm6.1", Program("torch", "2.4.0+rocm6.1", "rocm", "6.1")),
        ("pytorch  2.3.1  py3.11_cuda12.1_cudnn8.9.2_0  pytorch", Program("torch", "2.3.1", "cuda", "12.1")),
        ("torch  2.3.1", Program("torch", "2.3.1")),
        ("$ nvcc -gencode arch=compute_80,code=sm_86 a.cu", Program(backend="cuda", targets=("sm_86",))),
        ("PTX file    1: a.1.sm_52.ptx", Program(backend="cuda", targets=("compute_52",))),
    ],
)
def test_programs(paste, text, program):
    assert paste(text).programs == (program,)


@pytest.mark.parametrize(
    ("text", "api", "code"),
    [("hipGetDeviceCount returned 100", "hip", 100), ("nvmlInit_v2 failed: 18", "nvml", 18)],
)
def test_errors_by_number(paste, text, api, code):
    assert paste(text).probe(api).error.code == code


def test_roots_answer_is_not_the_users(paste):
    seen = paste("$ clinfo -l\n$ sudo clinfo -l\nPlatform #0: rusticl\n")
    assert [probe.status for probe in seen.probes] == ["ok", "failed"]


def test_a_changed_variable_beside_a_plain_run_is_a_trial(paste):
    seen = paste(
        "$ clinfo -l\nPlatform #0: rusticl\n$ RUSTICL_ENABLE=iris clinfo -l\nPlatform #0: rusticl\nDevice #0: A"
    )
    assert not seen.environment
    assert [(each.change, each.subject, len(each.outcome.devices)) for each in seen.experiments] == [
        ("set", "RUSTICL_ENABLE", 1)
    ]


def test_lshw_with_numbers_and_no_driver(paste):
    text = "*-display UNCLAIMED\nproduct: GF108M [10DE:DF5]\nvendor: NVIDIA Corporation [10DE]\n"
    [function] = paste(text + "bus info: pci@0000:01:00.0").bus.functions
    assert (function.vendor_id, function.device_id, function.bound) == (0x10DE, 0x0DF5, False)


def test_a_loop_over_icds_keeps_each_outputs_last_line(paste):
    listed = "Platform #0: NVIDIA CUDA\n`-- Device #0: Tesla T4\n"
    loop = f"$ for f in *.icd; do echo $f; OCL_ICD_VENDORS=$f clinfo -l; done\na.icd\n{listed}b.icd\n{listed}"
    trials = paste(f"$ clinfo -l\n{listed}{loop}").experiments
    assert [len(trial.outcome.devices) for trial in trials] == [1, 1]


def test_a_grepped_device_query_lists_its_devices(paste):
    probe = paste('$ ./deviceQuery | grep ^Device\nDevice 0: "Tesla T4"\nDevice 1: "Quadro P620"').probe("cuda")
    assert [(device.index, device.name) for device in probe.devices] == [(0, "Tesla T4"), (1, "Quadro P620")]
