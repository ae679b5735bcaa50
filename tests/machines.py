"""Writes the /sys and /proc of an imagined machine, laid out as the kernel lays them out.

machine = Machine(tmp_path).cpu(sockets=2)
machine.nvidia("0000:17:00.0", minor=1)
machine.amd("0000:c1:00.0", 0x74A1, gfx=90402, partitions=8)
gpucensus.load(machine.root)                  # as a saved machine
gpucensus("list", prefix=machine.mounted())   # as this machine, in a mount namespace; needs root
"""

import os
import shlex
import stat
from pathlib import Path

from tests.support import need_namespaces

GIB = 1 << 30
KFD = "sys/devices/virtual/kfd/kfd/topology/nodes"


class Machine:
    def __init__(self, root):
        self.root = Path(root)
        self._cards = self._renders = self._kfd_nodes = 0
        self.write("proc/sys/kernel", hostname="node1", osrelease="6.8.0", arch="x86_64")
        for folder in ("dev/shm", "proc/driver", "sys/class", "sys/module/kernel"):
            (self.root / folder).mkdir(parents=True, exist_ok=True)
        self.pci("0000:00:00.0", 0x8086, 0x09A2, pci_class=0x060000)

    def write(self, folder, files=None, **more):
        """A value of None leaves that file out."""
        folder = self.root / folder
        folder.mkdir(parents=True, exist_ok=True)
        for name, value in {**(files or {}), **more}.items():
            if value is not None:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_text(f"{value}\n")
        return folder

    def link(self, path, target):
        path, target = self.root / path, self.write(target)
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.is_symlink():
            path.symlink_to(os.path.relpath(target, path.parent))

    def node(self, name, mode=0o666):
        """A file under /dev. As root it is a real character device: another /dev/null."""
        path = self.root / "dev" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            try:
                os.mknod(path, stat.S_IFCHR, os.makedev(1, 3))
            except PermissionError:
                path.touch()
        path.chmod(mode)
        return path

    def cpu(self, sockets=1, cores=4, threads=2, name="Intel(R) Xeon(R) Gold 6338 CPU @ 2.00GHz"):
        """Numbered as on x86: every core's first thread, socket by socket, then every second thread."""
        total = sockets * cores
        self.write("sys/devices/system/cpu", online=f"0-{total * threads - 1}")
        records = []
        for cpu in range(total * threads):
            socket, core = divmod(cpu % total, cores)
            siblings = ",".join(str(cpu % total + total * thread) for thread in range(threads))
            folder = f"sys/devices/system/cpu/cpu{cpu}/topology"
            self.write(folder, physical_package_id=socket, core_id=core, thread_siblings_list=siblings)
            records.append(
                f"processor\t: {cpu}\nvendor_id\t: GenuineIntel\nmodel name\t: {name}\n"
                f"physical id\t: {socket}\ncore id\t\t: {core}\n"
            )
        self.write("proc", cpuinfo="\n".join(records), meminfo=f"MemTotal:       {64 << 20} kB")
        return self

    def pci(self, address, vendor, device, pci_class=0x030000, driver=None, revision=0, **files):
        """Returns the function's folder. Further keywords are files in it."""
        folder = f"sys/devices/pci{address[:-5]}/{address}"
        uevent = [f"PCI_CLASS={pci_class:X}", f"PCI_ID={vendor:04X}:{device:04X}", f"PCI_SLOT_NAME={address}"]
        standard = {
            "class": f"{pci_class:#08x}",
            "vendor": f"{vendor:#06x}",
            "device": f"{device:#06x}",
            "subsystem_vendor": f"{vendor:#06x}",
            "subsystem_device": "0x0001",
            "revision": f"{revision:#04x}",
            "numa_node": -1,
            "uevent": "\n".join([f"DRIVER={driver}", *uevent] if driver else uevent),
        }
        self.link(f"sys/bus/pci/devices/{address}", folder)
        self.link(f"{folder}/subsystem", "sys/bus/pci")
        if driver:
            self.link(f"{folder}/driver", f"sys/bus/pci/drivers/{driver}")
            self.write(f"sys/module/{driver.replace('-', '_')}", initstate="live")
        return self.write(folder, standard | files)

    def drm(self, owner, render=True):
        """Gives the device in the folder `owner` its DRM nodes, and returns the render minor."""
        names = [f"card{self._cards}"] + [f"renderD{128 + self._renders}"] * render
        self._cards, self._renders = self._cards + 1, self._renders + render
        for name in names:
            self.link(f"sys/class/drm/{name}", owner / "drm" / name)
            self.link(owner / "drm" / name / "device", owner)
            self.node(f"dri/{name}")
        return 127 + self._renders

    def nvidia(self, address, device=0x2330, minor=0, name="NVIDIA H100 80GB HBM3", uuid=None, mig=(), **files):
        """`mig` lists (GPU instance, compute instance) pairs."""
        uuid = uuid or f"GPU-{minor + 1:02x}c0ffee-1111-2222-3333-{minor + 1:012x}"
        folder = self.pci(address, 0x10DE, device, 0x030200, "nvidia", 0xA1, **files)
        self.write("sys/module/nvidia", version="580.65.06")
        self.write(
            "proc/driver/nvidia", version="NVRM version: NVIDIA UNIX x86_64 Kernel Module  580.65.06  Sun Jul 27"
        )
        information = (
            f"Model: \t\t {name}\nGPU UUID: \t {uuid}\nVideo BIOS: \t 96.00.74.00.01\nDevice Minor: \t {minor}"
        )
        self.write(f"proc/driver/nvidia/gpus/{address}", information=f"{information}\nGPU Excluded:\t No")
        for gi, ci in mig:
            first = 3 + minor * 135 + gi * 9
            for path, capability in ((f"gi{gi}", first), (f"gi{gi}/ci{ci}", first + 1 + ci)):
                access = f"DeviceFileMinor: {capability}\nDeviceFileMode: 292\nDeviceFileModify: 1"
                self.write(f"proc/driver/nvidia/capabilities/gpu{minor}/mig/{path}", access=access)
                self.node(f"nvidia-caps/nvidia-cap{capability}", 0o444)
        for node in (f"nvidia{minor}", "nvidiactl", "nvidia-uvm"):
            self.node(node)
        return folder

    def amd(self, address, device=0x740F, gfx=90010, memory=64 * GIB, unique_id=0, partitions=1, **files):
        """With enough in it for the real ROCm SMI library. `gfx=None` leaves the card out of KFD."""
        standard = {
            "mem_info_vram_total": memory,
            "unique_id": f"{unique_id:016x}" if unique_id else None,
            "vbios_version": "113-D67301-063",
            "current_compute_partition": {2: "DPX", 4: "QPX", 8: "CPX"}.get(partitions),
            "config": "",
            "local_cpus": "ff",
        }
        folder = self.pci(address, 0x1002, device, **{"driver": "amdgpu", **standard, **files})
        hwmon = folder / "hwmon" / f"hwmon{self._cards}"
        self.write(hwmon, name="amdgpu", temp1_label="edge", in0_label="vddgfx")
        self.link(f"sys/class/hwmon/{hwmon.name}", hwmon)
        self.link(hwmon / "device", folder)
        minors = [self.drm(folder)]
        minors += [self.drm(self.write(f"sys/devices/platform/amdgpu_xcp_{self._cards}")) for _ in range(1, partitions)]
        domain, bus, slot, function = (int(part, 16) for part in address.replace(".", ":").split(":"))
        for number, minor in enumerate(minors if gfx else ()):
            self._kfd_gpu(
                memory // partitions,
                gfx_target_version=gfx,
                device_id=device,
                domain=domain,
                location_id=bus << 8 | slot << 3 | function | number,
                drm_render_minor=minor,
                unique_id=unique_id,
            )
        return folder

    def intel(self, address, device=0x56A0, driver="i915", **files):
        folder = self.pci(address, 0x8086, device, driver=driver, **files)
        self.drm(folder)
        return folder

    def xgmi(self, *nodes, weight=15):
        """Links these KFD nodes to each other. The first GPU is node 1."""
        for node in nodes:
            for other in set(nodes) - {node}:
                links = self.root / KFD / str(node) / "io_links"
                link = _properties(type=11, node_from=node, node_to=other, weight=weight)
                self.write(links / str(len(os.listdir(links))), properties=link)

    def _kfd_gpu(self, memory, **properties):
        if not self._kfd_nodes:
            self.link("sys/class/kfd/kfd", "sys/devices/virtual/kfd/kfd")
            self.node("kfd")
            self._kfd_node(0, 1, cpu_cores_count=8, simd_count=0, location_id=0, domain=0, hive_id=0)
        shape = {"array_count": 8, "simd_arrays_per_engine": 1, "cu_per_simd_array": 14, "hive_id": 0}
        folder = self._kfd_node(
            1000 + self._kfd_nodes, 0, cpu_cores_count=0, simd_count=416, vendor_id=0x1002, **shape, **properties
        )
        self.write(folder / "mem_banks/0", properties=_properties(heap_type=1, size_in_bytes=memory))

    def _kfd_node(self, gpu_id, neighbour, **properties):
        number, self._kfd_nodes = self._kfd_nodes, self._kfd_nodes + 1
        folder = self.write(f"{KFD}/{number}", gpu_id=gpu_id, name="ip discovery", properties=_properties(**properties))
        link = _properties(type=2, node_from=number, node_to=neighbour, weight=20, min_bandwidth=0, max_bandwidth=0)
        self.write(folder / "io_links/0", properties=link)
        return folder

    def mounted(self, *more_namespaces):
        """A command prefix under which this is the machine: its /sys, /proc/driver and /dev replace the real ones."""
        need_namespaces()
        for name, minor in (("null", 3), ("zero", 5), ("random", 8), ("urandom", 9)):
            if not (path := self.root / "dev" / name).exists():
                os.mknod(path, stat.S_IFCHR, os.makedev(1, minor))
                path.chmod(0o666)
        mounts = [
            f"mount --bind {shlex.quote(str(self.root / path))} /{path}" for path in ("sys", "proc/driver", "dev")
        ]
        return ["unshare", "-m", *more_namespaces, "sh", "-c", " && ".join([*mounts, 'exec "$@"']), "sh"]


def _properties(**properties):
    return "\n".join(f"{key} {value}" for key, value in properties.items())
