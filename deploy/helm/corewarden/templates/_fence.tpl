{{/* "true" if the agents fence rejected workloads. */}}
{{- define "corewarden.fences" -}}
{{- if and (has "rejections" (.Values.repair | default list)) (include "corewarden.daemonSet" .) }}true{{ end }}
{{- end }}

{{/* The agent's image has `sleep`, and is on the node already. */}}
{{- define "corewarden.fenceImage" -}}
{{- (.Values.fence | default dict).image | default (include "corewarden.image" .) }}
{{- end }}

{{/* kubelet would end running pods to admit a pod of a system class, so a fence never has one. */}}
{{- define "corewarden.fencePriorityClass" -}}
{{- $class := include "corewarden.priorityClass" . }}
{{- hasPrefix "system-" $class | ternary (include "corewarden.name" .) $class }}
{{- end }}

{{/* The agent's variables for its fences. */}}
{{- define "corewarden.fenceEnv" -}}
- name: FENCE_OWNER_NAME
  valueFrom: {fieldRef: {fieldPath: metadata.name}}
- name: FENCE_OWNER_UID
  valueFrom: {fieldRef: {fieldPath: metadata.uid}}
- name: COREWARDEN_FENCE_OWNER
  value: $(FENCE_OWNER_NAME)/$(FENCE_OWNER_UID)
- name: COREWARDEN_FENCE_IMAGE
  value: {{ include "corewarden.fenceImage" . | quote }}
- name: COREWARDEN_FENCE_NAMESPACE
  value: {{ .Release.Namespace | quote }}
- name: COREWARDEN_FENCE_PRIORITY_CLASS
  value: {{ include "corewarden.fencePriorityClass" . | quote }}
- name: COREWARDEN_FENCE_TOO_LARGE
  value: {{ (.Values.fence | default dict).tooLarge | default false | quote }}
{{- end }}
