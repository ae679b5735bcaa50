"""Snapshots from other machines, through ClusterShell."""
