"""Decides who gets which CPUs and memory, without I/O."""
