apt-get install -y -qq --no-install-recommends pci.ids libdrm-common
