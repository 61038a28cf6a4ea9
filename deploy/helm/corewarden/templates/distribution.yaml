{{- /* What a distribution wants before it admits the agent's pods. */}}
{{- if include "corewarden.daemonSet" . }}
{{- $metadata := dict "name" (include "corewarden.name" .) "namespace" .Release.Namespace "labels" (include "corewarden.labels" . | fromYaml) }}

{{- if eq .Values.distribution "openshift" }}
# No narrower built-in constraint allows host paths, the host's network and spc_t together.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [privileged]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $metadata.name }}
subjects:
  - kind: ServiceAccount
    name: {{ $metadata.name }}
    namespace: {{ quote $metadata.namespace }}
{{- end }}

{{- if and (eq .Values.distribution "gke") (hasPrefix "system-" (include "corewarden.givenPriorityClass" .)) (ne .Release.Namespace "kube-system") }}
# GKE admits pods of a system priority class only where a quota covers that class.
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  hard:
    pods: 1M
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ quote .Values.priorityClassName }}]}
{{- end }}
{{- end }}
