{{- if and .Values.nodeCondition (include "corewarden.daemonSet" .) }}
{{- if semverCompare "<1.30.0-0" .Capabilities.KubeVersion.Version }}
{{- fail "nodeCondition needs Kubernetes 1.30, for the policy that keeps an agent to its own Node: set nodeCondition to false" }}
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "corewarden.policyMetadata" (list . "node-patch") }}
spec:
  # It matches nobody but the agents, so failing shut can block no kubelet.
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes/status], operations: [UPDATE]}
  matchConditions:
    - name: from-an-agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "corewarden.name" . }}'
  variables:
    - name: both
      expression: "[dyn(oldObject), dyn(object)]"
    - name: others
      expression: variables.both.map(node, node.status.?conditions.orValue([]).filter(c, c.type != 'ExclusiveCPUsLeaked'))
  validations:
    - expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [object.metadata.name]
      message: an agent may patch only the Node to which its pod's token is bound
      reason: Forbidden
    # A patch of the status can change labels and annotations too.
    - expression: >-
        variables.others[0] == variables.others[1] &&
        variables.both.all(node,
          node.status.all(key, key == 'conditions' ||
            variables.both[0].status[?key] == variables.both[1].status[?key]) &&
          node.metadata.all(key, key in ['managedFields', 'resourceVersion'] ||
            variables.both[0].metadata[?key] == variables.both[1].metadata[?key]))
      message: an agent may change nothing of a Node but the condition ExclusiveCPUsLeaked
      reason: Forbidden
---
{{ include "corewarden.validatingBinding" (list . "node-patch" "Deny") }}
{{- end }}
