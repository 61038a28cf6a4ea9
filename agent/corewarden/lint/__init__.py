"""Manifests to findings, before any pod exists."""
