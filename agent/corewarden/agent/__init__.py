"""Wiring, the pass, and when to wake."""
