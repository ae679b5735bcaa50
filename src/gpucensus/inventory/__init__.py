"""Pure: one record a physical device, joined from a snapshot."""
