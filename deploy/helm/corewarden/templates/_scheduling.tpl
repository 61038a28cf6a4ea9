{{/*
"true" if `helm upgrade --reuse-values` has carried over the defaults of 0.1.0, which had no manage.cpuRequest.
Its priority class and CPU request are then not taken for the operator's choice. With them, a Pending pod
can take the old agent's place during an upgrade, and the new agent then preempts a running pod.
*/}}
{{- define "corewarden.reusesFirstDefaults" -}}
{{- if not (hasKey .Values.manage "cpuRequest") }}true{{ end }}
{{- end }}

{{/* The class that the operator has asked for. Empty means the chart's own. */}}
{{- define "corewarden.givenPriorityClass" -}}
{{- $given := .Values.priorityClassName | default "" }}
{{- if not (and (include "corewarden.reusesFirstDefaults" .) (eq $given "system-node-critical")) }}{{ $given }}{{ end }}
{{- end }}

{{/* The class of every pod that the chart or an agent makes. */}}
{{- define "corewarden.priorityClass" -}}
{{- include "corewarden.givenPriorityClass" . | default (include "corewarden.name" .) }}
{{- end }}

{{/* The agent's resources. Only manage mode requests CPU by default. */}}
{{- define "corewarden.resources" -}}
{{- $resources := deepCopy (.Values.resources | default dict) }}
{{- $requests := $resources.requests | default dict }}
{{- if ne .Values.mode "manage" }}
{{- if and (include "corewarden.reusesFirstDefaults" .) (eq (toString $requests.cpu) "20m") }}
{{- $_ := unset $requests "cpu" }}
{{- end }}
{{- else if and .Values.manage.cpuRequest (not (hasKey $requests "cpu")) }}
{{- $_ := set $requests "cpu" .Values.manage.cpuRequest }}
{{- end }}
{{- toYaml (set $resources "requests" $requests) }}
{{- end }}
