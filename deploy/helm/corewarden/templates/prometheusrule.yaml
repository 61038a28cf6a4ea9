{{- if and (include "corewarden.daemonSet" .) .Values.prometheus.rules (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1/PrometheusRule") }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "corewarden.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "corewarden.monitoringLabels" (list . "rule") | nindent 4 }}
spec:
  {{- .Files.Get "files/rules.yaml" | nindent 2 }}
{{- end }}
