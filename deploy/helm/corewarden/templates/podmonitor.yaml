{{- if include "corewarden.podMonitor" . }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "corewarden.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "corewarden.monitoringLabels" (list . "podMonitor") | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "corewarden.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: 30s
      # In the agent's series, namespace and pod name the pod that leaks.
      honorLabels: true
      relabelings:
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: node
        # With the node as instance and no pod label, a rolling update makes no new series.
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: instance
        - action: replace
          targetLabel: job
          replacement: corewarden
        - action: labeldrop
          regex: namespace|pod|container
{{- end }}
