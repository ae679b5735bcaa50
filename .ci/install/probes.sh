apt-get install -y -qq --no-install-recommends \
    clinfo ocl-icd-libopencl1 pocl-opencl-icd mesa-opencl-icd oclgrind opencl-c-headers \
    libvulkan-dev mesa-vulkan-drivers vulkan-tools vulkan-validationlayers spirv-tools \
    libamdhip64-dev libhsa-runtime-dev librocm-smi-dev rocm-smi libze1 clang-15

# Debian's own mirror, with a suite or a component that the system does not have enabled.
unpack() {
    local folder=$GPUCENSUS_LAB/$1 suite=$2 work
    shift 2
    [ -d "$folder" ] && return
    work=$(mktemp -d)
    mkdir -p "$work/lists/partial"
    # shellcheck disable=SC2016
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Codename: bookworm' | sed -n 1p)
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite" > "$work/sources.list"
    local private=(-qq -oDir::Etc::SourceList="$work/sources.list" -oDir::Etc::SourceParts=/dev/null
        -oDir::State::Lists="$work/lists" -oDir::State::status=/dev/null -oDir::Cache="$work" -oAPT::Sandbox::User=root)
    apt-get "${private[@]}" update
    (cd "$work" && apt-get "${private[@]}" download "$@")
    for package in "$work"/*.deb; do dpkg -x "$package" "$work/unpacked"; done
    mv "$work/unpacked" "$folder"
    rm -r "$work"
}

unpack probes-nvidia-driver 'bookworm non-free' libcuda1 libnvidia-ml1
# Debian 12's Level Zero lacks the IP version, and its HIP the device properties of HIP 6.
unpack probes-new-headers 'sid main' libze-dev libamdhip64-dev

# NVIDIA's headers and stub libraries, from conda-forge, and its PTX assembler.
if [ ! -d "$GPUCENSUS_LAB/probes-cuda" ]; then
    work=$(mktemp -d)
    python3 -m venv "$work"
    "$work/bin/pip" install --quiet py-rattler==0.28.0
    "$work/bin/python" - "$work/prefix" <<'PYTHON'
import asyncio, sys, rattler

async def install():
    wanted = ["cuda-cudart-dev_linux-64==13.2.75", "cuda-driver-dev_linux-64==13.2.75", "cuda-nvml-dev==13.2.51"]
    found = await rattler.Gateway().query(["conda-forge"], ["linux-64", "noarch"], wanted, recursive=False)
    await rattler.install([record for records in found for record in records], sys.argv[1], show_progress=False)

asyncio.run(install())
PYTHON
    for stub in "$work"/prefix/targets/x86_64-linux/lib/stubs/*.so; do ln -s "${stub##*/}" "$stub.1"; done
    "$work/bin/pip" install --quiet --no-deps --upgrade --target "$GPUCENSUS_LAB/probes-ptxas" nvidia-cuda-nvcc-cu12==12.9.86
    cp -a "$work/prefix/targets/x86_64-linux" "$GPUCENSUS_LAB/probes-cuda"
    rm -r "$work"
fi
