{{- /* A departing agent puts back what its successor will not keep. These rights let it find out what that is. */}}
{{- if include "corewarden.changesNodes" . }}
{{- $name := include "corewarden.name" . }}
# The agents watch this Role: its deletion, with their DaemonSet's, tells them of an uninstall.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-leaving
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "corewarden.labels" . | nindent 4 }}
rules:
  - apiGroups: [apps]
    resources: [daemonsets]
    resourceNames: [{{ quote $name }}]
    verbs: [get]
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [list, watch]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles]
    resourceNames: [{{ $name }}-leaving]
    verbs: [list, watch]
  {{- if include "corewarden.handsOver" . }}
  # The policy {{ $name }}-hand-over confines this to one label of the agent's own pod.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-leaving
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "corewarden.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}-leaving
subjects:
  - kind: ServiceAccount
    name: {{ quote $name }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
