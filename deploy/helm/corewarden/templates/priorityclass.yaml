{{- if and (include "corewarden.daemonSet" .) (not (include "corewarden.givenPriorityClass" .)) }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "corewarden.priorityClass" . }}
  labels:
    {{- include "corewarden.labels" . | nindent 4 }}
description: For corewarden's pods, which wait for room and never end another pod to get it.
# The highest value below the system classes, so that no workload preempts an agent.
value: 1000000000
preemptionPolicy: Never
{{- end }}
