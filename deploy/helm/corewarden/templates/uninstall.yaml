{{- /*
The hook that names the nodes which an uninstall has missed. It only looks on: the agents do the work.
Its pod runs after the deletion. Before it, a full cluster would have no slot for it, and could not be uninstalled.
*/}}
{{- if include "corewarden.changesNodes" . }}
{{- $name := include "corewarden.name" . }}
{{- $hook := printf "%s-uninstall" $name }}
{{- $openshift := eq .Values.distribution "openshift" }}
# It marks the moment from which the Job follows the agents' pods. The Job deletes it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $hook }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "corewarden.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation
---
# The chart's own class is gone by now, and the cluster's default class may preempt.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  {{- include "corewarden.uninstallHook" (list . 0) | nindent 2 }}
value: 1000000000
preemptionPolicy: Never
---
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "corewarden.uninstallHook" (list . 0) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "corewarden.uninstallHook" (list . 0) | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ $hook }}]
    verbs: [get, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [apps]
    resources: [daemonsets]
    resourceNames: [{{ quote $name }}]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "corewarden.uninstallHook" (list . 1) | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $hook }}
subjects:
  - kind: ServiceAccount
    name: {{ $hook }}
    namespace: {{ .Release.Namespace | quote }}
---
apiVersion: batch/v1
kind: Job
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "corewarden.uninstallHook" (list . 2) | replace $hook (printf "%s-uninstall" (trunc 53 $name | trimSuffix "-")) | nindent 2 }}
    helm.sh/hook-output-log-policy: hook-succeeded,hook-failed
spec:
  # Within Helm's own limit of 5 minutes, and above the command's of 2.
  activeDeadlineSeconds: 180
  backoffLimit: 2
  ttlSecondsAfterFinished: 600
  template:
    metadata:
      labels:
        app.kubernetes.io/name: corewarden-uninstall
        app.kubernetes.io/instance: {{ .Release.Name | quote }}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ $hook }}
      priorityClassName: {{ $hook }}
      enableServiceLinks: false
      hostNetwork: {{ and .Values.hostNetwork (not $openshift) }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      nodeSelector:
        kubernetes.io/os: linux
      # Not every taint, as for the agents: the scheduler would then choose a node that is down.
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        - {key: CriticalAddonsOnly, operator: Exists}
        - {key: node.kubernetes.io/memory-pressure, operator: Exists}
        - {key: node.kubernetes.io/unschedulable, operator: Exists}
        {{- range .Values.tolerations }}
        {{- if and .key (not (has .key (list "node.kubernetes.io/not-ready" "node.kubernetes.io/unreachable"))) }}
        - {{ toJson . }}
        {{- end }}
        {{- end }}
      securityContext:
        runAsNonRoot: true
        {{- if not $openshift }}
        runAsUser: 65534
        {{- end }}
        seccompProfile:
          type: RuntimeDefault
      containers:
        # It requests nothing, so that it fits a node whose CPUs and memory are all requested.
        - name: uninstall
          image: {{ include "corewarden.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - await-uninstall
            - --daemon-set={{ .Release.Namespace }}/{{ $name }}
            - --selector=app.kubernetes.io/instance={{ .Release.Name }},app.kubernetes.io/name in (corewarden,corewarden-departing)
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
{{- end }}
