{{- $action := (include "corewarden.admission" . | fromYaml).initLeak }}
{{- if ne $action "none" }}
{{- /* Under fix this sees the pod after every mutation, so it warns only of what the fix has missed. */}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "corewarden.policyMetadata" (list . "init-leak") }}
spec:
  {{- include "corewarden.newPods" . | nindent 2 }}
  {{- $lead := eq $action "fix" | ternary "The fix did not reach this pod: " "" }}
  {{- include "corewarden.leakValidation" (list "dyn(object)" $lead) | nindent 2 }}
---
{{ include "corewarden.validatingBinding" (list . "init-leak" (eq $action "deny" | ternary "Deny" "Warn")) }}
{{- end }}

{{- if has $action (list "warn" "deny") }}
---
{{- /* What is said of a pod reaches only its controller. */}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "corewarden.policyMetadata" (list . "init-leak-templates") }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    namespaceSelector:
      {{- include "corewarden.namespaceSelector" . | nindent 6 }}
    resourceRules:
      - apiGroups: [apps]
        apiVersions: [v1]
        resources: [deployments, statefulsets, daemonsets, replicasets]
        operations: [CREATE, UPDATE]
      - apiGroups: [batch]
        apiVersions: [v1]
        resources: [jobs, cronjobs]
        operations: [CREATE, UPDATE]
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [replicationcontrollers]
        operations: [CREATE, UPDATE]
  matchConditions:
    - name: not-a-controllers-copy
      expression: "!object.metadata.?ownerReferences.orValue([]).exists(o, o.kind in ['Deployment', 'CronJob'])"
  {{- $template := "dyn(object).spec.?jobTemplate.orValue(dyn(object)).spec.template" }}
  {{- $lead := eq $action "deny" | ternary "Its pods will be refused: " "" }}
  {{- include "corewarden.leakValidation" (list $template $lead) | nindent 2 }}
---
{{ include "corewarden.validatingBinding" (list . "init-leak-templates" "Warn") }}
{{- end }}

{{- if eq $action "fix" }}
---
apiVersion: {{ include "corewarden.mutatingApi" . }}
kind: MutatingAdmissionPolicy
{{ include "corewarden.policyMetadata" (list . "init-leak") }}
spec:
  # A webhook may add an init container, or give one its resources, after the first call.
  reinvocationPolicy: IfNeeded
  {{- include "corewarden.newPods" . | nindent 2 }}
  {{- /* No variables: a 1.33 apiserver now and then fails to compile a mutation that uses them, and then ignores it. */}}
  {{- $leaky := printf "object.spec.initContainers.filter(c, %s)" (include "corewarden.cel.leaks" .) }}
  matchConditions:
    - name: can-leak
      expression: >-
        {{- include "corewarden.cel.judged" "object" | nindent 8 }} &&
        size({{ $leaky }}) > 0
  # Not ApplyConfiguration, which fails on a pod that repeats a variable or a port.
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        # The mark keeps the names that an earlier call put there.
        expression: >-
          (has(object.metadata.annotations) ? [] : [JSONPatch{op: 'add', path: '/metadata/annotations', value: {}}]) +
          [JSONPatch{op: 'add', path: '/metadata/annotations/corewarden~1unpinned-init', value: object.spec.initContainers
             .filter(c, {{ include "corewarden.cel.leaks" . }} ||
               c.name in object.metadata.?annotations[?'corewarden/unpinned-init'].orValue('').split(','))
             .map(c, string(c.name)).join(',')}]
          {{- range list "requests" "limits" }} +
          {{ $leaky }}.map(c, JSONPatch{
            op: 'replace',
            path: '/spec/initContainers/' + string(object.spec.initContainers.map(i, string(i.name)).indexOf(c.name)) + '/resources/{{ . }}/cpu',
            value: {{ include "corewarden.cel.lowered" $ }}})
          {{- end }}
---
apiVersion: {{ include "corewarden.mutatingApi" . }}
kind: MutatingAdmissionPolicyBinding
{{ include "corewarden.policyMetadata" (list . "init-leak") }}
spec:
  policyName: {{ include "corewarden.name" . }}-init-leak
{{- end }}
