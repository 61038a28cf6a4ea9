# Made by deploy/render from the chart. Do not edit.
---
# Source: corewarden/templates/priorityclass.yaml
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: corewarden
  labels:
    app.kubernetes.io/name: corewarden
    app.kubernetes.io/instance: "corewarden"
    app.kubernetes.io/version: "0.1.0"
description: For corewarden's pods, which wait for room and never end another pod to get it.
# The highest value below the system classes, so that no workload preempts an agent.
value: 1000000000
preemptionPolicy: Never

---
# Source: corewarden/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: corewarden
  namespace: "corewarden"
  labels:
    app.kubernetes.io/name: corewarden
    app.kubernetes.io/instance: "corewarden"
    app.kubernetes.io/version: "0.1.0"
---
# Source: corewarden/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: corewarden
  labels:
    app.kubernetes.io/name: corewarden
    app.kubernetes.io/instance: "corewarden"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
# Source: corewarden/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: corewarden
  labels:
    app.kubernetes.io/name: corewarden
    app.kubernetes.io/instance: "corewarden"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: corewarden
subjects:
  - kind: ServiceAccount
    name: corewarden
    namespace: "corewarden"

---
# Source: corewarden/templates/daemonset.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: corewarden
  namespace: "corewarden"
  labels:
    app.kubernetes.io/name: corewarden
    app.kubernetes.io/instance: "corewarden"
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: corewarden
      app.kubernetes.io/instance: "corewarden"
  minReadySeconds: 10
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # A surge would wait for ever on a full node. A managing agent hands over within its grace period instead.
      maxSurge: 0
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: corewarden
        app.kubernetes.io/instance: "corewarden"
        app.kubernetes.io/version: "0.1.0"
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9770"
    spec:
      serviceAccountName: corewarden
      # A Service named corewarden would inject COREWARDEN_* variables.
      enableServiceLinks: false
      hostNetwork: true
      priorityClassName: "corewarden"
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      securityContext:
        # Only root may open the runtime's socket and kubelet's checkpoints.
        runAsUser: 0
        runAsGroup: 0
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: agent
          args: ["run"]
          image: "localhost/corewarden:0.1.0"
          imagePullPolicy: IfNotPresent
          env:
            - name: COREWARDEN_NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            - name: COREWARDEN_CGROUP_ROOT
              value: "/host/sys/fs/cgroup"
            - name: COREWARDEN_CRI_SOCKET
              value: "/run/containerd/containerd.sock"
            - name: COREWARDEN_DRY_RUN
              value: "false"
            - name: COREWARDEN_EVENTS
              value: "true"
            - name: COREWARDEN_KUBELET_DIR
              value: "/var/lib/kubelet"
            - name: COREWARDEN_LISTEN
              value: "127.0.0.1:9770,[$(POD_IP)]:9770"
            - name: COREWARDEN_LOG_LEVEL
              value: "info"
            - name: COREWARDEN_MODE
              value: "audit"
            - name: COREWARDEN_NODE_CONDITION
              value: "false"
            - name: COREWARDEN_RELEASE_COMMAND
              value: "kubectl -n corewarden debug node/$(COREWARDEN_NODE_NAME) --profile=sysadmin --attach --image=\"$(kubectl -n corewarden get daemonset corewarden -o 'jsonpath={.spec.template.spec.containers[0].image}')\" -- corewarden release --proc-root=/host/proc --sysfs-root=/host/sys --cgroup-root=/host/sys/fs/cgroup --state-dir=/host/var/lib/corewarden --kubelet-dir=/host/var/lib/kubelet --cri-socket=/host/run/containerd/containerd.sock"
            - name: COREWARDEN_SYSFS_ROOT
              value: "/host/sys"
          resources:
            limits:
              memory: 256Mi
            requests:
              memory: 96Mi
          securityContext:
            privileged: false
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: cgroups
              mountPath: "/host/sys/fs/cgroup"
              readOnly: true
              mountPropagation: HostToContainer
            - name: cni
              mountPath: "/var/lib/cni"
              readOnly: true
              mountPropagation: HostToContainer
            - name: kubelet
              mountPath: "/var/lib/kubelet"
              readOnly: true
              mountPropagation: HostToContainer
            - name: runtime
              mountPath: "/run/containerd"
              readOnly: true
              mountPropagation: HostToContainer
            - name: state
              mountPath: "/var/lib/corewarden"
              readOnly: true
              mountPropagation: HostToContainer
            - name: sys
              mountPath: "/host/sys"
              readOnly: true
              mountPropagation: HostToContainer
          ports:
            - name: metrics
              containerPort: 9770
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 30
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 15
            timeoutSeconds: 10
      volumes:
        - name: cgroups
          hostPath:
            path: "/sys/fs/cgroup"
            type: Directory
        - name: cni
          hostPath:
            path: "/var/lib/cni"
            type: DirectoryOrCreate
        - name: kubelet
          hostPath:
            path: "/var/lib/kubelet"
            type: Directory
        - name: runtime
          hostPath:
            path: "/run/containerd"
            type: Directory
        - name: state
          hostPath:
            path: "/var/lib/corewarden"
            type: DirectoryOrCreate
        - name: sys
          hostPath:
            path: "/sys"
            type: Directory
