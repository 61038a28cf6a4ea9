"""Snapshot to findings, without I/O."""
