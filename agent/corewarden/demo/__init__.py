"""The simulated node and the demo's story."""
