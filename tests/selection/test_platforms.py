from hypothesis import given
from hypothesis import strategies as st

from gpucensus.model.devices import Device, Inventory
from gpucensus.selection.platforms import canonical, of_use

ORDER = [
    "libnvidia-opencl.so.1",
    "/opt/rocm/lib/libamdocl64.so",
    "/usr/lib/intel-opencl/libigdrcl.so",
    "libRusticlOpenCL.so.1",
    "libMesaOpenCL.so.1",
    "libmali.so",
    "/opt/intel/libintelocl.so",
    "libpocl.so.2",
    "liboclgrind-rt-icd.so",
]
NVIDIA, AMD = (Device(vendor, "gpu", vendor, vendor=vendor) for vendor in ("nvidia", "amd"))
CPU = Device("cpu", "cpu", "CPU", vendor="amd")


@given(st.permutations(ORDER + ORDER[:2]))
def test_the_order_does_not_depend_on_the_directory(libraries):
    assert canonical(libraries, [AMD]) == ORDER
    assert canonical(libraries, [CPU]) == ORDER[6:8] + ORDER[:6] + ORDER[8:]


def test_a_vendor_that_was_passed_over_has_no_platform():
    inventory = Inventory((NVIDIA, AMD, CPU))
    assert of_use(ORDER, inventory, [AMD]) == ORDER[1:]
    assert of_use(ORDER, inventory, [CPU]) == ORDER[2:]
