# Real loaders, drivers and runtimes to break. NVIDIA's stub and the stand-ins' headers come from probes.sh.
apt-get install -y -qq --no-install-recommends \
    gcc util-linux ocl-icd-libopencl1 pocl-opencl-icd mesa-opencl-icd opencl-c-headers \
    libhsa-runtime-dev librocm-smi-dev clang-15
