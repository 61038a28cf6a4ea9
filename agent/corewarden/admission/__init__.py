"""The one model of how kubelet admits a pod."""
