"""Frozen values: CPU sets, topology, pods, books, snapshots."""
