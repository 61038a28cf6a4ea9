"""Metrics, HTTP, Events and the terminal."""
