{{/* The admission values with their defaults, which `helm upgrade --reuse-values` does not bring. */}}
{{- define "corewarden.admission" -}}
{{- $given := .Values.admission | default dict }}
initLeak: {{ $given.initLeak | default "none" }}
excludeNamespaces: {{ dig "excludeNamespaces" (list "kube-system") $given | toJson }}
namespaceSelector: {{ $given.namespaceSelector | default dict | toJson }}
confineNodePatch: {{ $given.confineNodePatch | default false }}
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
CEL variables that end in `leaky`: the init containers to which kubelet's static policy would give CPUs,
each with its name and the CPU value that prevents it. Takes the expression for a pod or a pod template.
*/}}
{{- define "corewarden.leakVariables" -}}
- name: pod
  expression: {{ quote . }}
- name: annotations
  expression: variables.pod.?metadata.?annotations.orValue({})
- name: exempt
  # kubelet makes mirror pods from its own files, and pins no container of a pod with pod-level resources.
  expression: >-
    variables.annotations[?'corewarden/pin-init'].orValue('') == 'true' ||
    'kubernetes.io/config.mirror' in variables.annotations ||
    ['cpu', 'memory'].exists(r,
      r in variables.pod.spec.?resources.?requests.orValue({}) ||
      r in variables.pod.spec.?resources.?limits.orValue({}))
- name: inits
  expression: variables.pod.spec.?initContainers.orValue([])
- name: guaranteed
  # A template's requests are not yet filled in from its limits.
  expression: >-
    [variables.inits, variables.pod.spec.containers].all(group, group.all(c, ['cpu', 'memory'].all(r,
      r in c.?resources.?limits.orValue({}) &&
      quantity(c.resources.limits[r]).isGreaterThan(quantity('0')) &&
      quantity(c.resources.?requests[?r].orValue(c.resources.limits[r])) == quantity(c.resources.limits[r]))))
- name: leaky
  # Not isInteger(), which goes by how a quantity is written.
  expression: >-
    size(variables.inits) == 0 || variables.exempt || !variables.guaranteed ? [] : variables.inits
      .filter(c, c.?restartPolicy.orValue('') != 'Always')
      .filter(c, int(quantity(c.resources.limits.cpu).asApproximateFloat() * 1000.0 + 0.5) % 1000 == 0)
      .map(c, {
        'name': string(c.name),
        'cpu': string(int(quantity(c.resources.limits.cpu).asApproximateFloat() * 1000.0 + 0.5) - 1) + 'm'})
{{- end }}

{{/* The validation that names each container and its value. Takes the message's first words. */}}
{{- define "corewarden.leakValidation" -}}
- expression: size(variables.leaky) == 0
  messageExpression: >-
    '{{ . }}kubelet can keep the exclusive CPUs of a finished init container. Set the CPU request and limit of ' +
    variables.leaky.map(c, 'init container "' + c.name + '" to ' + c.cpu).join(', and of ') +
    ', or annotate the pod corewarden/pin-init: "true"'
  reason: Forbidden
{{- end }}

{{/*
What the pods' policies match. Nothing but creation: a pod that exists must stay free to change and to go.
No matchConditions: beside variables, they make a 1.33 apiserver refuse the first mutating policy that it sees.
*/}}
{{- define "corewarden.newPods" -}}
failurePolicy: Ignore
matchConstraints:
  namespaceSelector:
    {{- include "corewarden.namespaceSelector" . | nindent 4 }}
  resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
variables:
  {{- include "corewarden.leakVariables" "dyn(object)" | nindent 2 }}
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
