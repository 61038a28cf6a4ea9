apiVersion: v2
name: corewarden
description: A node agent that keeps Kubernetes' exclusive CPUs accounted for
type: application
version: 0.1.0
appVersion: 0.1.0
