"""Frozen values: CPU sets, topology, pods, state, snapshots."""
