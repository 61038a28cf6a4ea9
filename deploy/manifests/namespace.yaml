apiVersion: v1
kind: Namespace
metadata:
  name: corewarden
  labels:
    # The other Pod Security levels forbid hostPath volumes and the node's network.
    pod-security.kubernetes.io/enforce: privileged
