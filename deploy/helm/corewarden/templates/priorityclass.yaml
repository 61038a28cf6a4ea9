{{- $given := include "corewarden.givenPriorityClass" . }}
{{- $forFences := and (include "corewarden.fences" .) (hasPrefix "system-" $given) }}
{{- if and (include "corewarden.daemonSet" .) (or (not $given) $forFences) }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "corewarden.name" . }}
  labels:
    {{- include "corewarden.labels" . | nindent 4 }}
description: For corewarden's pods, which wait for room and never end another pod to get it.
# The highest value below the system classes, so that no workload preempts an agent.
value: 1000000000
preemptionPolicy: Never
{{- end }}
