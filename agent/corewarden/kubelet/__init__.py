"""kubelet's checkpoints, configuration and PodResources socket."""
