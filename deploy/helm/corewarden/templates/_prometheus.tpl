{{/* "true" if a label selector matches these labels. Takes (list SELECTOR LABELS). */}}
{{- define "corewarden.selects" -}}
{{- $selector := index . 0 }}{{ $labels := index . 1 }}
{{- $matches := true }}
{{- range $key, $value := $selector.matchLabels }}
{{- if not (and (hasKey $labels $key) (eq (get $labels $key) $value)) }}{{ $matches = false }}{{ end }}
{{- end }}
{{- range $selector.matchExpressions }}
{{- $present := hasKey $labels .key }}
{{- $listed := and $present (has (get $labels .key) (.values | default list)) }}
{{- $results := dict "In" $listed "NotIn" (not $listed) "Exists" $present "DoesNotExist" (not $present) }}
{{- if not (get $results .operator) }}{{ $matches = false }}{{ end }}
{{- end }}
{{- if $matches }}true{{ end }}
{{- end }}

{{/*
The cluster's servers that could take a PodMonitor or a PrometheusRule, by name. Each has its selector, or null
if it takes none from our namespace. Takes (list ROOT KIND), where KIND is podMonitor or rule.
*/}}
{{- define "corewarden.monitoringServers" -}}
{{- $ := index . 0 }}{{ $kind := index . 1 }}
{{- $servers := dict }}
{{- range $type := list "Prometheus" (eq $kind "rule" | ternary "ThanosRuler" "PrometheusAgent") }}
{{- $api := eq $type "PrometheusAgent" | ternary "monitoring.coreos.com/v1alpha1" "monitoring.coreos.com/v1" }}
{{- if $.Capabilities.APIVersions.Has (printf "%s/%s" $api $type) }}
{{- range (lookup $api $type "" "").items }}
{{- $namespaces := get .spec (printf "%sNamespaceSelector" $kind) }}
{{- $watched := eq .metadata.namespace $.Release.Namespace }}
{{- if kindIs "map" $namespaces }}
{{- $ours := lookup "v1" "Namespace" "" $.Release.Namespace | dig "metadata" "labels" (dict "kubernetes.io/metadata.name" $.Release.Namespace) }}
{{- $watched = include "corewarden.selects" (list $namespaces $ours) }}
{{- end }}
{{- $name := printf "%s %s/%s" $type .metadata.namespace .metadata.name }}
{{- $_ := set $servers $name nil }}
{{- if $watched }}{{ $_ := set $servers $name (get .spec (printf "%sSelector" $kind)) }}{{ end }}
{{- end }}
{{- end }}
{{- end }}
{{- toJson $servers }}
{{- end }}

{{/*
The labels of the PodMonitor or the PrometheusRule. Takes (list ROOT KIND).
An object that no Prometheus selects is ignored in silence, and no alert ever fires. So without
prometheus.labels they get what the cluster's Prometheus asks for, or the install fails.
*/}}
{{- define "corewarden.monitoringLabels" -}}
{{- $ := index . 0 }}{{ $kind := index . 1 }}
{{- $own := include "corewarden.labels" $ | fromYaml }}
{{- $added := $.Values.prometheus.labels }}
{{- if not $added }}
{{- $servers := include "corewarden.monitoringServers" . | fromJson }}
{{- $selected := false }}{{ $choices := list }}
{{- range $selector := values $servers }}
{{- if kindIs "map" $selector }}
{{- $wanted := $selector.matchLabels | default dict }}
{{- if include "corewarden.selects" (list $selector $own) }}{{ $selected = true }}
{{- else if include "corewarden.selects" (list $selector (merge (deepCopy $own) $wanted)) }}{{ $choices = append $choices $wanted | uniq }}
{{- end }}
{{- end }}
{{- end }}
{{- if not $servers }}
{{- /* None is installed yet, or helm template cannot see it. This is kube-prometheus-stack's usual name. */}}
{{- $added = dict "release" "kube-prometheus-stack" }}
{{- else if $selected }}
{{- else if eq (len $choices) 1 }}
{{- $added = first $choices }}
{{- else if $choices }}
{{- fail (printf "several servers could monitor corewarden, and each selects other labels: set prometheus.labels to one of %s" (toJson $choices)) }}
{{- else }}
{{- $switch := eq $kind "rule" | ternary "prometheus.rules" "prometheus.podMonitor" }}
{{- fail (printf "no alert would fire: the %sSelector or %sNamespaceSelector of %s leaves out corewarden in namespace %s. Install in a namespace that is selected, set prometheus.labels to match, or set %s to false" $kind $kind (keys $servers | sortAlpha | join " and ") $.Release.Namespace $switch) }}
{{- end }}
{{- end }}
{{- merge $own ($added | default dict) | toYaml }}
{{- end }}
