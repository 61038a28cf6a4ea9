"""Every write to the node: cpusets and repairs."""
