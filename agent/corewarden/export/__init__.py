"""Metrics, HTTP, Events, the Node condition, logs, the terminal and JSON."""
