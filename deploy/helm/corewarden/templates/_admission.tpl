{{/* The admission values with their defaults, which `helm upgrade --reuse-values` does not bring. */}}
{{- define "corewarden.admission" -}}
{{- $given := .Values.admission | default dict }}
initLeak: {{ $given.initLeak | default "none" }}
excludeNamespaces: {{ dig "excludeNamespaces" (list "kube-system") $given | toJson }}
namespaceSelector: {{ $given.namespaceSelector | default dict | toJson }}
{{- end }}

{{/* The namespaces in which the policies against the init leak apply. */}}
{{- define "corewarden.namespaceSelector" -}}
{{- $admission := include "corewarden.admission" . | fromYaml }}
{{- $selector := $admission.namespaceSelector }}
{{- with $admission.excludeNamespaces }}
{{- $excluded := dict "key" "kubernetes.io/metadata.name" "operator" "NotIn" "values" . }}
{{- $_ := set $selector "matchExpressions" (append ($selector.matchExpressions | default list) $excluded) }}
{{- end }}
{{- toYaml $selector }}
{{- end }}

{{/* The newest version in which the cluster serves mutating policies. */}}
{{- define "corewarden.mutatingApi" -}}
{{- $served := list }}
{{- range list "v1" "v1beta1" "v1alpha1" }}
{{- $api := printf "admissionregistration.k8s.io/%s" . }}
{{- if $.Capabilities.APIVersions.Has (printf "%s/MutatingAdmissionPolicy" $api) }}
{{- $served = append $served $api }}
{{- end }}
{{- end }}
{{- if not $served }}
{{- fail "admission.initLeak=fix needs the MutatingAdmissionPolicy API, which this cluster does not serve. It is on by default from Kubernetes 1.36. On 1.34 and 1.35, enable it by starting kube-apiserver with --feature-gates=MutatingAdmissionPolicy=true and --runtime-config=admissionregistration.k8s.io/v1beta1=true. Or use admission.initLeak=warn. (helm template cannot see the cluster: give it --api-versions admissionregistration.k8s.io/v1/MutatingAdmissionPolicy, or v1beta1.)" }}
{{- end }}
{{- first $served }}
{{- end }}

{{/*
CEL: whether kubelet's static policy pins a pod's containers, and the pod is ours to judge. Takes a pod or a template.
kubelet makes mirror pods from its own files, and pins no container of a pod with pod-level resources.
A template's requests are not yet filled in from its limits.
*/}}
{{- define "corewarden.cel.judged" -}}
has({{ . }}.spec.initContainers) &&
{{ . }}.?metadata.?annotations[?'corewarden/pin-init'].orValue('') != 'true' &&
!{{ . }}.?metadata.?annotations[?'kubernetes.io/config.mirror'].hasValue() &&
['cpu', 'memory'].all(r,
  !{{ . }}.spec.?resources.?requests[?r].hasValue() &&
  !{{ . }}.spec.?resources.?limits[?r].hasValue() &&
  [{{ . }}.spec.initContainers, {{ . }}.spec.containers].all(group, group.all(c,
    quantity(c.?resources.?limits[?r].orValue('0')).isGreaterThan(quantity('0')) &&
    quantity(c.resources.?requests[?r].orValue(c.resources.limits[r])) == quantity(c.resources.limits[r]))))
{{- end }}

{{/* CEL: the millicores of the container `c`. isInteger() would go by how the quantity is written. */}}
{{- define "corewarden.cel.millis" -}}
int(quantity(c.resources.limits.cpu).asApproximateFloat() * 1000.0 + 0.5)
{{- end }}

{{/* CEL: whether the init container `c` of such a pod can leak. */}}
{{- define "corewarden.cel.leaks" -}}
c.?restartPolicy.orValue('') != 'Always' && {{ include "corewarden.cel.millis" . }} % 1000 == 0
{{- end }}

{{/* CEL: the CPU value with which it cannot. */}}
{{- define "corewarden.cel.lowered" -}}
string({{ include "corewarden.cel.millis" . }} - 1) + 'm'
{{- end }}

{{/* The validation that names each container and its value. Takes (list POD FIRST_WORDS). */}}
{{- define "corewarden.leakValidation" -}}
variables:
  - name: pod
    expression: {{ index . 0 }}
  - name: judged
    expression: >-
      {{- include "corewarden.cel.judged" "variables.pod" | nindent 6 }}
  - name: advice
    expression: >-
      variables.pod.spec.initContainers
        .filter(c, {{ include "corewarden.cel.leaks" . }})
        .map(c, 'init container "' + c.name + '" to ' + {{ include "corewarden.cel.lowered" . }})
validations:
  - expression: "!variables.judged || size(variables.advice) == 0"
    messageExpression: >-
      '{{ index . 1 }}kubelet can keep the exclusive CPUs of a finished init container. Set the CPU request and limit of ' +
      variables.advice.join(', and of ') + ', or annotate the pod corewarden/pin-init: "true"'
    reason: Forbidden
{{- end }}

{{/* What the pods' policies match. Nothing but creation: a pod that exists must stay free to change and to go. */}}
{{- define "corewarden.newPods" -}}
failurePolicy: Ignore
matchConstraints:
  namespaceSelector:
    {{- include "corewarden.namespaceSelector" . | nindent 4 }}
  resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
{{- end }}

{{/* A policy's or a binding's metadata. Takes (list ROOT SUFFIX). */}}
{{- define "corewarden.policyMetadata" -}}
{{- $ := index . 0 -}}
metadata:
  name: {{ include "corewarden.name" $ }}-{{ index . 1 }}
  labels:
    {{- include "corewarden.labels" $ | nindent 4 }}
{{- end }}

{{/* Takes (list ROOT SUFFIX ACTION). */}}
{{- define "corewarden.validatingBinding" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "corewarden.policyMetadata" . }}
spec:
  policyName: {{ include "corewarden.name" (index . 0) }}-{{ index . 1 }}
  validationActions: [{{ index . 2 }}]
{{- end }}
