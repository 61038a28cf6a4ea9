"""NodeState to findings, without I/O."""
