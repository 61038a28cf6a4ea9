"""The pod records and their sweep, without I/O."""
