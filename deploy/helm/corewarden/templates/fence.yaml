{{- /* The rights that `repair: [rejections]` needs, and the policy that confines them. See docs/fence.md. */}}
{{- if include "corewarden.fences" . }}
{{- if semverCompare "<1.30.0-0" .Capabilities.KubeVersion.Version }}
{{- fail "the repair rejections needs Kubernetes 1.30, for the policy that lets an agent create only fences" }}
{{- end }}
{{- $name := printf "%s-fence" (include "corewarden.name" .) }}
{{- $labels := include "corewarden.labels" . | fromYaml }}
{{- $agents := dict "kind" "ServiceAccount" "name" (include "corewarden.name" .) "namespace" .Release.Namespace }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{ dict "name" $name "labels" $labels | toJson }}
rules:
  - {apiGroups: [apps], resources: [replicasets, statefulsets], verbs: [get]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{ dict "name" $name "labels" $labels | toJson }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects: [{{ toJson $agents }}]
{{- if not .Values.dryRun }}
{{- $metadata := dict "name" $name "namespace" .Release.Namespace "labels" $labels }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ toJson $metadata }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{ toJson $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: [{{ toJson $agents }}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "corewarden.policyMetadata" (list . "fence") }}
spec:
  # It matches nobody but the agents, so failing shut can block no one else.
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, DELETE]}
  matchConditions:
    - name: from-an-agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "corewarden.name" . }}'
  variables:
    - name: deleting
      expression: request.operation == 'DELETE'
    - name: pod
      expression: "dyn(variables.deleting ? oldObject : object)"
    - name: spec
      expression: variables.pod.spec
    - name: claims
      expression: request.userInfo.?extra.orValue({})
  # Each lists the fields that may be set, so that a field which Kubernetes adds later is refused.
  validations:
    - expression: >-
        variables.claims[?'authentication.kubernetes.io/node-name'].orValue([]) == [variables.spec.?nodeName.orValue('')]
      message: an agent may create and delete pods only on the node to which its token is bound
      reason: Forbidden
    - expression: >-
        variables.pod.metadata.?labels[?'app.kubernetes.io/name'].orValue('') == 'corewarden-fence' &&
        variables.pod.metadata.name.startsWith('corewarden-fence-')
      message: an agent may create and delete only fences
      reason: Forbidden
    - expression: >-
        variables.deleting ||
        variables.pod.metadata.labels.all(key, key == 'app.kubernetes.io/name' || key.startsWith('topology.kubernetes.io/')) &&
        variables.pod.metadata.?annotations.orValue({}).all(key,
          {{- if eq .Values.distribution "openshift" }}
          key.contains('openshift.io/') || key == 'seccomp.security.alpha.kubernetes.io/pod' ||
          {{- end }}
          key == 'corewarden/fence-of' || key.startsWith('cluster-autoscaler.kubernetes.io/')) &&
        !has(variables.pod.metadata.finalizers) &&
        variables.pod.metadata.?ownerReferences.orValue([]).map(owner, owner.uid) ==
          variables.claims[?'authentication.kubernetes.io/pod-uid'].orValue(['none'])
      message: a fence has its own label and annotations, no finalizer, and its agent's pod as its one owner
      reason: Forbidden
    - expression: >-
        variables.deleting ||
        variables.spec.all(key, key in [
          'activeDeadlineSeconds', 'affinity', 'automountServiceAccountToken', 'containers', 'dnsPolicy',
          'enableServiceLinks', 'imagePullSecrets', 'nodeName', 'preemptionPolicy', 'priority', 'priorityClassName',
          'restartPolicy', 'schedulerName', 'securityContext', 'serviceAccount', 'serviceAccountName',
          'terminationGracePeriodSeconds', 'tolerations']) &&
        variables.spec.?activeDeadlineSeconds.orValue(901) <= 900 &&
        variables.spec.terminationGracePeriodSeconds == 0 &&
        variables.spec.restartPolicy == 'Never' &&
        variables.spec.?automountServiceAccountToken.orValue(true) == false &&
        variables.spec.serviceAccountName == 'default' &&
        variables.spec.?priorityClassName.orValue('') == {{ include "corewarden.fencePriorityClass" . | toJson }} &&
        variables.spec.securityContext.all(key, key in ['runAsGroup', 'runAsNonRoot', 'runAsUser', 'seccompProfile']) &&
        variables.spec.securityContext.?runAsNonRoot.orValue(false) &&
        variables.spec.securityContext.?runAsUser.orValue(0) == 65534 &&
        variables.spec.securityContext.?runAsGroup.orValue(0) == 65534 &&
        variables.spec.securityContext.?seccompProfile.type.orValue('') == 'RuntimeDefault'
      message: a fence ends within 15 minutes, and has the chart's priority class and no token, mount or privilege
      reason: Forbidden
    - expression: >-
        variables.deleting ||
        size(variables.spec.containers) == 1 && variables.spec.containers.all(c,
          c.all(key, key in [
            'command', 'image', 'imagePullPolicy', 'name', 'resources', 'securityContext',
            'terminationMessagePath', 'terminationMessagePolicy']) &&
          c.image == {{ include "corewarden.fenceImage" . | toJson }} &&
          c.?command.orValue([]) == ['sleep', '840'] &&
          c.terminationMessagePath == '/dev/termination-log' &&
          size(c.?resources.orValue({})) == 0 &&
          c.?securityContext.orValue({}).all(key, key in ['allowPrivilegeEscalation', 'capabilities', 'readOnlyRootFilesystem']) &&
          c.?securityContext.allowPrivilegeEscalation.orValue(true) == false &&
          c.?securityContext.readOnlyRootFilesystem.orValue(false) &&
          c.?securityContext.capabilities.drop.orValue([]) == ['ALL'] &&
          !has(c.securityContext.capabilities.add))
      message: a fence has one container, which sleeps in the chart's image without resources or privileges
      reason: Forbidden
    - expression: >-
        variables.deleting ||
        has(variables.spec.affinity) && has(variables.spec.affinity.podAntiAffinity) &&
        size(variables.spec.affinity) == 1 && size(variables.spec.affinity.podAntiAffinity) == 1 &&
        variables.spec.affinity.podAntiAffinity.?requiredDuringSchedulingIgnoredDuringExecution.orValue([]).map(term,
          term.all(key, key in ['labelSelector', 'namespaces', 'topologyKey']) &&
          term.topologyKey == 'kubernetes.io/hostname' &&
          size(term.?namespaces.orValue([])) == 1 &&
          size(term.?labelSelector.matchLabels.orValue({})) > 0) == [true]
      message: a fence keeps pods with certain labels, of one namespace, off its own node
      reason: Forbidden
---
{{ include "corewarden.validatingBinding" (list . "fence" "Deny") }}
{{- end }}
{{- end }}
