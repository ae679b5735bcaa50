"""How much input is accepted, and how long anything is waited for."""

MIB = 1 << 20

TEXT_BYTES = 64 * MIB
SNAPSHOT_BYTES = 16 * MIB
ARCHIVE_BYTES = 32 << 30  # unpacked; of these, at most TEXT_BYTES are kernel files that we keep
ARCHIVE_ENTRIES = 1_000_000
DEVICES = 4096  # partitions count too
TIMEOUT = 15.0  # seconds, for each probe
