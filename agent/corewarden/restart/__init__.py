"""What kubelet's next start will do: whether it gets past its configuration, and which pods it ends."""
