{{- if and (without .Values.repair "rejections") (ne .Values.mode "audit") }}
{{- fail "the repairs drift and pod-cgroups are for mode audit: take them out of repair (manage mode undoes drift by itself)" }}
{{- end }}
{{- if and .Values.dryRun (eq .Values.mode "release") }}
{{- fail "with dryRun, mode release would finish and leave every pin in place: set dryRun to false" }}
{{- end }}
{{- if not (or (include "corewarden.daemonSet" .) (eq .Values.mode "audit")) }}
{{- fail (printf "mode %s needs the DaemonSet: set mode to audit with daemonSet false" .Values.mode) }}
{{- end }}
{{- if and (include "corewarden.shield" .) (not (include "corewarden.daemonSet" .)) }}
{{- fail "the shield needs the DaemonSet: set shield to [] with daemonSet false" }}
{{- end }}
{{- if include "corewarden.daemonSet" . }}
{{- $host := include "corewarden.host" . | fromYaml }}
{{- $omitsPort := include "corewarden.omitsPort" . }}
{{- $port := empty $omitsPort | ternary "metrics" .Values.port }}
{{- $agentMode := eq .Values.mode "manage" | ternary "manage" "audit" -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "corewarden.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "corewarden.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "corewarden.selector" . | nindent 6 }}
  minReadySeconds: 10
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # A surge would wait for ever on a full node. A managing agent hands over within its grace period instead.
      maxSurge: 0
      maxUnavailable: {{ .Values.maxUnavailable }}
  template:
    metadata:
      labels:
        {{- include "corewarden.labels" . | nindent 8 }}
      {{- if or $omitsPort (not (include "corewarden.podMonitor" .)) }}
      annotations:
        {{- if $omitsPort }}
        corewarden/port: {{ quote .Values.port }}
        {{- end }}
        {{- if not (include "corewarden.podMonitor" .) }}
        prometheus.io/scrape: "true"
        prometheus.io/port: {{ quote .Values.port }}
        {{- end }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "corewarden.name" . }}
      # A Service named corewarden would inject COREWARDEN_* variables.
      enableServiceLinks: false
      {{- if include "corewarden.handsOver" . }}
      # Two minutes for the successor to be pulled and to start, and one to put the node back if it never does.
      terminationGracePeriodSeconds: 180
      {{- else if include "corewarden.changesNodes" . }}
      # Time to put the node back. irqbalance alone can take 30 s to show a change.
      terminationGracePeriodSeconds: 60
      {{- end }}
      hostNetwork: {{ .Values.hostNetwork }}
      priorityClassName: {{ include "corewarden.priorityClass" . | quote }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      nodeSelector:
        {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations:
        {{- toYaml .Values.tolerations | nindent 8 }}
      securityContext:
        # Only root may open the runtime's socket and kubelet's checkpoints.
        runAsUser: 0
        runAsGroup: 0
        seccompProfile:
          type: RuntimeDefault
        {{- with $host.seLinuxType }}
        seLinuxOptions:
          type: {{ quote . }}
        {{- end }}
      {{- if eq .Values.mode "release" }}
      initContainers:
        - name: release
          args: {{ include "corewarden.args" (list . "release") }}
          {{- include "corewarden.container" (list . "release") | nindent 10 }}
      {{- end }}
      containers:
        - name: agent
          args: {{ include "corewarden.args" (list . "run") }}
          {{- include "corewarden.container" (list . $agentMode) | nindent 10 }}
          {{- if not $omitsPort }}
          ports:
            - name: metrics
              containerPort: {{ .Values.port }}
          {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: {{ $port -}} }
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: {{ $port -}} }
            periodSeconds: 30
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: {{ $port -}} }
            periodSeconds: 15
            timeoutSeconds: 10
      volumes:
        {{- range $name, $folder := include "corewarden.folders" (list . .Values.mode) | fromYaml }}
        - name: {{ $name }}
          hostPath:
            path: {{ quote $folder.path }}
            type: {{ empty $folder.file | ternary "Directory" "File" }}{{ if $folder.create }}OrCreate{{ end }}
        {{- end }}
{{- end }}
