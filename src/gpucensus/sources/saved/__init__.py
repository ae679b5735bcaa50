"""Saved machines: snapshots, folders, archives and text."""
