"""Causes, remedies, patches and wording, without I/O."""
