"""Pasted text, read into the same evidence as live sources give. No reader here knows about causes."""
