{{- define "corewarden.name" -}}
{{- if contains "corewarden" .Release.Name }}{{ .Release.Name }}{{ else }}{{ printf "%s-corewarden" .Release.Name | trunc 63 | trimSuffix "-" }}{{ end }}
{{- end }}

{{- define "corewarden.selector" -}}
app.kubernetes.io/name: corewarden
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "corewarden.labels" -}}
{{ include "corewarden.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* "true" unless only the admission policies are installed. */}}
{{- define "corewarden.daemonSet" -}}
{{- if ne (toString .Values.daemonSet) "false" }}true{{ end }}
{{- end }}

{{/* "true" where the Prometheus Operator is to scrape the pods. */}}
{{- define "corewarden.podMonitor" -}}
{{- if and (include "corewarden.daemonSet" .) .Values.prometheus.podMonitor (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1/PodMonitor") }}true{{ end }}
{{- end }}

{{/* The host values, with the distribution's where they are empty. */}}
{{- define "corewarden.host" -}}
{{- $preset := get (.Files.Get "files/distributions.yaml" | fromYaml) .Values.distribution }}
{{- $host := merge (deepCopy .Values.host) $preset }}
{{- range $socket := list $host.criSocket $host.nriSocket }}
{{- if has (dir $socket) (list "/" "/run" "/var" "/var/run") }}
{{- fail (printf "the folder of %s would have to be mounted, and that hides the pod's own token: use a socket in a folder of its own" $socket) }}
{{- end }}
{{- end }}
{{- $config := $host.kubeletConfig | default "" }}
{{- $credential := regexMatch `kubeconfig|admin\.conf|bootstrap|\.(key|pem)$` (base $config) }}
{{- if or $credential (and (hasSuffix "/kubernetes/kubelet.conf" $config) (ne .Values.distribution "openshift")) }}
{{- fail (printf "host.kubeletConfig: %s is where a credential is kept, so it is not mounted. Give the file of kubelet's --config, not that of its --kubeconfig (for OpenShift, set distribution to openshift)" $config) }}
{{- end }}
{{- if eq $config "none" }}{{ $_ := unset $host "kubeletConfig" }}{{ end }}
{{- if .Values.host.kubeletConfig }}{{ $_ := unset $host "configMayLack" }}{{ end }}
{{- if and $host.kubeletDropIns (or (not $host.kubeletConfig) (hasSuffix ".d" $config)) }}
{{- fail "host.kubeletDropIns needs a file in host.kubeletConfig. Give a drop-in folder without one as host.kubeletConfig" }}
{{- end }}
{{- toYaml $host }}
{{- end }}

{{/* The shield's parts that are on, manage mode's own included, with commas. The value is a list, or a string as for the flag. */}}
{{- define "corewarden.shield" -}}
{{- $parts := join "," (.Values.shield | default list) | splitList "," }}
{{- if eq .Values.mode "manage" }}{{ $parts = concat $parts (list "pause" "quota") }}{{ end }}
{{- if ne .Values.mode "release" }}{{ $parts | compact | uniq | join "," }}{{ end }}
{{- end }}

{{/*
The node's folders that a container sees, by volume name. Takes (list ROOT MODE).
Folders, not files: a restarted runtime makes a new socket, and kubelet replaces its checkpoints.
*/}}
{{- define "corewarden.folders" -}}
{{- $ := index . 0 }}{{ $mode := index . 1 }}
{{- $host := include "corewarden.host" $ | fromYaml }}
{{- $parts := eq $mode "release" | ternary "host,pause,irq,quota" (include "corewarden.shield" $) | splitList "," }}
{{- $live := not $.Values.dryRun }}
{{- $writes := and (or (ne $mode "audit") (without $.Values.repair "rejections") (has "pause" $parts) (has "quota" $parts)) $live }}
runtime: {path: {{ dir $host.criSocket | quote }}}
kubelet: {path: {{ quote $host.kubeletDir }}}
{{- with $host.kubeletConfig }}
{{- /* The exception: a configuration's folder usually holds credentials too. */}}
{{- if eq (dir .) ($host.configFolder | default "") }}
config: {path: {{ dir . | quote }}}
{{- else if not (hasPrefix (printf "%s/" $host.kubeletDir) .) }}
config: {path: {{ quote . }}, file: {{ not (hasSuffix ".d" .) }}, create: {{ not (empty $host.configMayLack) }}}
{{- end }}
{{- end }}
{{- with $host.kubeletDropIns }}
drop-ins: {path: {{ quote . }}, at: {{ printf "%s.d" $host.kubeletConfig | quote }}}
{{- end }}
sys: {path: /sys, at: /host/sys}
cgroups: {path: /sys/fs/cgroup, at: /host/sys/fs/cgroup, writable: {{ not (empty $writes) }}}
{{- if $.Values.hostNetwork }}
cni: {path: /var/lib/cni, create: true}
{{- end }}
{{- if has "host" $parts }}
workqueue: {path: /sys/devices/virtual/workqueue, at: /host/sys/devices/virtual/workqueue, writable: {{ $live }}}
{{- end }}
{{- if has "irq" $parts }}
irq: {path: /proc/irq, at: /host/proc/irq, writable: {{ $live }}}
{{- /* irqbalance's own folder is removed and made anew whenever it restarts. */}}
run: {path: /run, at: /host/run}
{{- else if or (has "host" $parts) (has "quota" $parts) }}
systemd: {path: /run/systemd, at: /host/run/systemd, create: true}
{{- end }}
{{- /* A plain audit reads it for what an earlier agent has left. */}}
{{- $saves := or (ne $mode "audit") (include "corewarden.shield" $) }}
state: {path: {{ quote $host.stateDir }}, at: /var/lib/corewarden, writable: {{ not (empty $saves) }}, create: true}
{{- if and (eq $mode "manage") $host.nriSocket }}
nri: {path: {{ dir $host.nriSocket | quote }}, at: /host/nri, create: true}
{{- end }}
{{- end }}

{{/* The agent's settings, by variable. Takes (list ROOT MODE). */}}
{{- define "corewarden.settings" -}}
{{- $ := index . 0 }}{{ $mode := index . 1 }}
{{- $host := include "corewarden.host" $ | fromYaml }}
COREWARDEN_MODE: {{ eq $mode "audit" | ternary "audit" "manage" }}
COREWARDEN_CRI_SOCKET: {{ quote $host.criSocket }}
COREWARDEN_KUBELET_DIR: {{ quote $host.kubeletDir }}
COREWARDEN_KUBELET_CONFIG: {{ $host.kubeletConfig | default "" | quote }}
COREWARDEN_SYSFS_ROOT: /host/sys
COREWARDEN_CGROUP_ROOT: /host/sys/fs/cgroup
# Port-forward arrives on loopback. Prometheus and kubelet's probes use the pod's address.
COREWARDEN_LISTEN: "127.0.0.1:{{ $.Values.port }},[$(POD_IP)]:{{ $.Values.port }}"
COREWARDEN_LOG_LEVEL: {{ quote $.Values.logLevel }}
COREWARDEN_EVENTS: {{ quote $.Values.events }}
COREWARDEN_NODE_CONDITION: {{ quote $.Values.nodeCondition }}
COREWARDEN_DRY_RUN: {{ quote $.Values.dryRun }}
COREWARDEN_REPAIR: {{ join "," $.Values.repair | quote }}
COREWARDEN_SHIELD: {{ include "corewarden.shield" $ | quote }}
COREWARDEN_RELEASE_COMMAND: {{ include "corewarden.releaseCommand" $ | quote }}
{{- if include "corewarden.changesNodes" $ }}
COREWARDEN_DAEMON_SET: {{ printf "%s/%s" $.Release.Namespace (include "corewarden.name" $) | quote }}
{{- end }}
{{- $folders := include "corewarden.folders" . | fromYaml }}
{{- if $folders.irq }}
COREWARDEN_IRQ_ROOT: /host/proc/irq
{{- end }}
{{- if or $folders.run $folders.systemd }}
COREWARDEN_RUN_ROOT: /host/run
{{- end }}
{{- if eq $mode "release" }}
# A refusal would be retried for ever, and hold up the rollout behind it.
COREWARDEN_SKIP_IF_STATIC: "true"
{{- end }}
{{- if eq $mode "manage" }}
COREWARDEN_NRI_SOCKET: {{ empty $host.nriSocket | ternary "off" (printf "/host/nri/%s" (base $host.nriSocket)) | quote }}
COREWARDEN_RESERVED_CPUS: {{ quote $.Values.manage.reservedCPUs }}
COREWARDEN_CPU_POLICY_OPTIONS: {{ join "," $.Values.manage.cpuPolicyOptions | quote }}
COREWARDEN_TOPOLOGY_POLICY: {{ $.Values.manage.topologyPolicy }}
COREWARDEN_TOPOLOGY_SCOPE: {{ $.Values.manage.topologyScope }}
COREWARDEN_MEMORY_POLICY: {{ $.Values.manage.memoryPolicy }}
{{- end }}
{{- end }}

{{/*
A container's arguments. Takes (list ROOT COMMAND).
Mounts, rights and probes follow the values below, so their flags alone would leave the pod without them.
*/}}
{{- define "corewarden.args" -}}
{{- $ := index . 0 }}{{ $extra := $.Values.extraArgs | default list | toStrings }}
{{- $owned := dict "--mode" "mode" "--repair" "repair" "--shield" "shield" "--dry-run" "dryRun" "--listen" "port" "--events" "events" "--node-condition" "nodeCondition" "--state-dir" "host.stateDir" "--cri-socket" "host.criSocket" "--kubelet-dir" "host.kubeletDir" "--kubelet-config" "host.kubeletConfig" }}
{{- range $argument := $extra }}
{{- with get $owned (splitList "=" $argument | first) }}
{{- fail (printf "extraArgs has %q: set the value %s instead" $argument .) }}
{{- end }}
{{- if regexMatch `^--[a-z-]+\s` $argument }}
{{- fail (printf "extraArgs has %q, which would be one argument: write --flag=value" $argument) }}
{{- end }}
{{- end }}
{{- prepend $extra (index . 1) | toJson }}
{{- end }}

{{/* What the agent's container and the release container have in common. Takes (list ROOT MODE). */}}
{{- define "corewarden.container" -}}
{{- $ := index . 0 -}}
image: {{ include "corewarden.image" $ | quote }}
imagePullPolicy: {{ $.Values.image.pullPolicy }}
env:
  - name: COREWARDEN_NODE_NAME
    valueFrom:
      fieldRef:
        fieldPath: spec.nodeName
  - name: POD_IP
    valueFrom:
      fieldRef:
        fieldPath: status.podIP
  {{- if include "corewarden.handsOver" $ }}
  - name: COREWARDEN_HAND_OVER_POD
    valueFrom:
      fieldRef:
        fieldPath: metadata.name
  {{- end }}
  {{- if include "corewarden.fences" $ }}
  {{- include "corewarden.fenceEnv" $ | nindent 2 }}
  {{- end }}
  {{- range $name, $value := include "corewarden.settings" . | fromYaml }}
  {{- if $value }}
  - name: {{ $name }}
    value: {{ quote $value }}
  {{- end }}
  {{- end }}
resources:
  {{- include "corewarden.resources" $ | nindent 2 }}
securityContext:
  privileged: false
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
terminationMessagePolicy: FallbackToLogsOnError
volumeMounts:
  {{- range $name, $folder := include "corewarden.folders" . | fromYaml }}
  - name: {{ $name }}
    mountPath: {{ $folder.at | default $folder.path | quote }}
    readOnly: {{ not $folder.writable }}
    mountPropagation: HostToContainer
  {{- end }}
{{- end }}
