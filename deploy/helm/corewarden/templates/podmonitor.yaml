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
    - interval: 30s
      {{- if not (include "corewarden.omitsPort" .) }}
      port: metrics
      {{- end }}
      # In the agent's series, namespace and pod name the pod that leaks.
      honorLabels: true
      relabelings:
        {{- if include "corewarden.omitsPort" . }}
        # These pods declare no port, so the address is put together here, for IPv4 and then for IPv6.
        - action: keep
          sourceLabels: [__meta_kubernetes_pod_container_name]
          regex: agent
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_ip]
          regex: ([^:]+)
          targetLabel: __address__
          replacement: $1:{{ .Values.port }}
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_ip]
          regex: (.*:.*)
          targetLabel: __address__
          replacement: "[$1]:{{ .Values.port }}"
        {{- end }}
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
