apt-get install -y -qq --no-install-recommends pciutils pci.ids hwloc-nox clinfo ocl-icd-libopencl1 pocl-opencl-icd \
    mesa-opencl-icd oclgrind rocm-smi vulkan-tools mesa-vulkan-drivers util-linux
