# audit: report on kubelet's CPU manager. manage: pin CPUs in its place,
# which turns off KubeVirt's dedicated CPUs: they need kubelet's static policy.
# release: undo what an agent that could not do so itself has left on each node, then audit.
mode: audit

image:
  repository: localhost/corewarden
  tag: ""  # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []  # names

# Sets the paths below: standard, cri-o, k3s, rke2, k0s, microk8s, talos, bottlerocket,
# openshift, eks, gke or aks.
distribution: standard
host:
  criSocket: ""  # overrides the distribution's
  kubeletDir: ""  # overrides the distribution's
  kubeletConfig: ""  # overrides the distribution's: kubelet's --config, or none
  kubeletDropIns: ""  # kubelet's --config-dir, a folder whose name ends in .d
  seLinuxType: ""  # overrides the distribution's
  nriSocket: /var/run/nri/nri.sock  # manage mode; "" pins through CRI alone
  stateDir: /var/lib/corewarden  # manage mode's ledger and the shield's record

# rejections ends rejection loops: see docs/fence.md.
# drift and pod-cgroups are for audit mode, and mount the node's cgroups writable.
repair: []
fence:
  image: ""  # any image with sleep; by default the agent's
  tooLarge: false  # also fence a pod that an empty node refuses, for which an autoscaler adds nodes in vain
# Keeps others off exclusive CPUs: any of host, pause, irq, quota. See docs/shield.md.
# Manage mode always has pause and quota. A part that is taken out is put back.
shield: []
# Log and count writes to the node, but make none.
dryRun: false

manage:
  reservedCPUs: ""  # a CPU list; by default enough to cover capacity less allocatable
  cpuPolicyOptions: []  # kubelet's, by their own names
  topologyPolicy: none  # none, best-effort, restricted or single-numa-node
  topologyScope: container  # container or pod
  memoryPolicy: none  # none or static
  cpuRequest: 500m  # so that the agent answers NRI in time while the shared pool is busy

# CEL policies in the apiserver: see docs/admission.md.
admission:
  initLeak: none  # none, warn, deny or fix: for init containers whose exclusive CPUs kubelet could keep
  excludeNamespaces: [kube-system]
  namespaceSelector: {}  # a label selector that narrows it further
# false installs the policies alone.
daemonSet: true

# An Event on the pod when a finding opens. Allows creating Events.
events: true
# A Node condition for leaked CPUs. It brings a policy that confines each agent to that, on its own Node.
nodeCondition: false

# Needed to find orphaned veths. It also mounts /var/lib/cni, and takes the port on the node.
hostNetwork: true
port: 9770

prometheus:
  # Each is created only where its CRD exists. Without a PodMonitor the pods get prometheus.io annotations.
  podMonitor: true
  rules: true
  labels: {}  # for both; by default, those that your Prometheus' selectors ask for

# An auditing agent requests no CPU, which would cost its node a whole exclusive one. There is no CPU limit.
resources:
  requests:
    memory: 96Mi
  limits:
    memory: 256Mi

nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
priorityClassName: ""  # the chart's own, which never preempts
maxUnavailable: 10%
logLevel: info
# Flags that have no value of their own, such as [--grace=45s, --interval=5s].
extraArgs: []
