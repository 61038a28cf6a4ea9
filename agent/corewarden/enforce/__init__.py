"""Every write to the node: cpusets, repairs and the shield."""
