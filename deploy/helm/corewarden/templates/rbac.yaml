{{- if include "corewarden.daemonSet" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "corewarden.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "corewarden.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "corewarden.name" . }}
  labels:
    {{- include "corewarden.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  {{- if .Values.events }}
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- end }}
  {{- if .Values.nodeCondition }}
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "corewarden.name" . }}
  labels:
    {{- include "corewarden.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "corewarden.name" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "corewarden.name" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
