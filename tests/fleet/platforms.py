import os

from tests.support import need_file


def two_platforms(folder, swapped):
    """Variables under which OpenCL has rusticl and then Oclgrind, or the reverse, and Vulkan has no driver."""
    libraries = [need_file("/etc/OpenCL/vendors/rusticl.icd").read_text().strip()]
    libraries.append(need_file("/usr/lib/oclgrind/liboclgrind-rt-icd.so"))
    folder.mkdir()
    for name in ("a.icd", "b.icd"):
        (folder / name).touch()
    # The loader takes the files in the order that the folder lists them.
    for name, library in zip(os.listdir(folder), libraries[::-1] if swapped else libraries, strict=True):
        (folder / name).write_text(f"{library}\n")
    return [f"OCL_ICD_VENDORS={folder}/", "OCL_ICD_PLATFORM_SORT=none", "VK_ICD_FILENAMES=/none"]
