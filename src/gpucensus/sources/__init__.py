"""All reading: kernel files, API probes, saved input, GPU binaries and remote nodes."""
