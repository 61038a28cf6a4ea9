{{- /* A departing agent takes its pod out of the DaemonSet by a label. This policy lets it do nothing else. */}}
{{- if include "corewarden.handsOver" . }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "corewarden.policyMetadata" (list . "hand-over") }}
spec:
  # It matches nobody but the agents, so failing shut can block no kubelet.
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/status], operations: [UPDATE]}
  matchConditions:
    - name: from-an-agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "corewarden.name" . }}'
  variables:
    - name: both
      expression: "[dyn(oldObject), dyn(object)]"
  validations:
    - expression: >-
        request.userInfo.?extra[?'authentication.kubernetes.io/pod-name'].orValue([]) == [object.metadata.name] &&
        has(oldObject.metadata.deletionTimestamp)
      message: an agent may patch only its own pod, and only once that is being deleted
      reason: Forbidden
    - expression: >-
        object.metadata.labels['app.kubernetes.io/name'] == 'corewarden-departing' &&
        variables.both[0].status == variables.both[1].status &&
        variables.both.all(pod,
          pod.metadata.labels.all(key, key == 'app.kubernetes.io/name' ||
            variables.both[0].metadata.labels[?key] == variables.both[1].metadata.labels[?key]) &&
          pod.metadata.all(key, key in ['labels', 'managedFields', 'resourceVersion'] ||
            variables.both[0].metadata[?key] == variables.both[1].metadata[?key]))
      message: an agent may change nothing of its pod but the label that marks it as departing
      reason: Forbidden
---
{{ include "corewarden.validatingBinding" (list . "hand-over" "Deny") }}
{{- end }}
