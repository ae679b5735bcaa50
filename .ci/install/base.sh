apt-get install -y -qq --no-install-recommends gcc g++ libc6-dev pciutils hwloc-nox util-linux strace
