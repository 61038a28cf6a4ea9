{{/* "true" where the agents change their nodes, and so have something to put back. */}}
{{- define "corewarden.changesNodes" -}}
{{- if and (include "corewarden.daemonSet" .) (include "corewarden.shield" .) (not .Values.dryRun) }}true{{ end }}
{{- end }}

{{/*
"true" where an agent goes on pinning until its successor is ready. The two must fit side by side without
preempting anything, which only the chart's own priority class makes sure of. Its policy needs Kubernetes 1.30.
*/}}
{{- define "corewarden.handsOver" -}}
{{- $pins := and (eq .Values.mode "manage") (include "corewarden.changesNodes" .) }}
{{- $confined := semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}
{{- if and $pins $confined (not (include "corewarden.givenPriorityClass" .)) }}true{{ end }}
{{- end }}

{{/* "true" where the pod declares no port. On the host's network, one would keep a successor off the node. */}}
{{- define "corewarden.omitsPort" -}}
{{- if and (include "corewarden.handsOver" .) .Values.hostNetwork }}true{{ end }}
{{- end }}

{{/*
The command that stranded_cpuset offers. It releases one node from a pod of its own, however corewarden was installed.
kubelet fills in the node's name. The shell fills in the image, which kustomize may have replaced.
*/}}
{{- define "corewarden.releaseCommand" -}}
{{- $host := include "corewarden.host" . | fromYaml }}
{{- $image := printf "$(kubectl -n %s get daemonset %s -o 'jsonpath={.spec.template.spec.containers[0].image}')" .Release.Namespace (include "corewarden.name" .) }}
{{- $flags := list "--proc-root=/host/proc" "--sysfs-root=/host/sys" "--cgroup-root=/host/sys/fs/cgroup"
  (printf "--state-dir=/host%s" $host.stateDir) (printf "--kubelet-dir=/host%s" $host.kubeletDir)
  (printf "--cri-socket=/host%s" (regexReplaceAll "^/var/run/" $host.criSocket "/run/")) -}}
kubectl -n {{ .Release.Namespace }} debug node/$(COREWARDEN_NODE_NAME) --profile=sysadmin --attach --image="{{ $image }}" -- corewarden release
{{- range $flags }} {{ regexMatch `^[\w=./-]+$` . | ternary . (replace "'" `'\''` . | squote) }}{{ end }}
{{- end }}

{{- define "corewarden.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* The metadata of one object of the uninstall's hook. Takes (list ROOT WEIGHT). */}}
{{- define "corewarden.uninstallHook" -}}
{{- $ := index . 0 -}}
name: {{ include "corewarden.name" $ }}-uninstall
labels:
  {{- include "corewarden.labels" $ | nindent 2 }}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-weight: {{ index . 1 | quote }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
{{- end }}
