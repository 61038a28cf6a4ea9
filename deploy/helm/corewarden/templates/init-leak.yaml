{{- $action := (include "corewarden.admission" . | fromYaml).initLeak }}
{{- if ne $action "none" }}
{{- /* Under fix this sees the pod after every mutation, so it warns only of what the fix has missed. */}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "corewarden.policyMetadata" (list . "init-leak") }}
spec:
  {{- include "corewarden.newPods" . | nindent 2 }}
  validations:
    {{- include "corewarden.leakValidation" (eq $action "fix" | ternary "The fix did not reach this pod: " "") | nindent 4 }}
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
  variables:
    {{- include "corewarden.leakVariables" "dyn(object).spec.?jobTemplate.orValue(dyn(object)).spec.template" | nindent 4 }}
  validations:
    {{- include "corewarden.leakValidation" (eq $action "deny" | ternary "Its pods will be refused: " "") | nindent 4 }}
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
    - name: names
      expression: variables.inits.map(c, string(c.name))
    - name: lowered
      expression: variables.leaky.map(c, c.name)
    - name: mark
      expression: >-
        (variables.annotations[?'corewarden/unpinned-init'].orValue('').split(',')
          .filter(name, name in variables.names && !(name in variables.lowered)) + variables.lowered).join(',')
  mutations:
    # Not ApplyConfiguration, which fails on a pod that repeats a variable or a port.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          size(variables.leaky) == 0 ? [] :
          {{- range list "requests" "limits" }}
          variables.leaky.map(c, JSONPatch{op: 'add', value: c.cpu,
            path: '/spec/initContainers/' + string(variables.names.indexOf(c.name)) + '/resources/{{ . }}/cpu'}) +
          {{- end }}
          [has(object.metadata.annotations)
            ? JSONPatch{op: 'add', path: '/metadata/annotations/corewarden~1unpinned-init', value: variables.mark}
            : JSONPatch{op: 'add', path: '/metadata/annotations', value: {'corewarden/unpinned-init': variables.mark}}]
---
apiVersion: {{ include "corewarden.mutatingApi" . }}
kind: MutatingAdmissionPolicyBinding
{{ include "corewarden.policyMetadata" (list . "init-leak") }}
spec:
  policyName: {{ include "corewarden.name" . }}-init-leak
{{- end }}
