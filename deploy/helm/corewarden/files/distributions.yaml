standard: {criSocket: /run/containerd/containerd.sock, kubeletDir: /var/lib/kubelet}
cri-o: {criSocket: /run/crio/crio.sock, kubeletDir: /var/lib/kubelet, seLinuxType: spc_t}
k3s:
  criSocket: /run/k3s/containerd/containerd.sock
  kubeletDir: /var/lib/kubelet
  kubeletConfig: /var/lib/rancher/k3s/agent/etc/kubelet.conf.d
  configMayLack: true  # before 1.32
rke2:
  criSocket: /run/k3s/containerd/containerd.sock
  kubeletDir: /var/lib/kubelet
  kubeletConfig: /var/lib/rancher/rke2/agent/etc/kubelet.conf.d
  configMayLack: true  # before 1.32
k0s: {criSocket: /run/k0s/containerd.sock, kubeletDir: /var/lib/k0s/kubelet}
microk8s:
  criSocket: /var/snap/microk8s/common/run/containerd.sock
  kubeletDir: /var/snap/microk8s/common/var/lib/kubelet
talos: {criSocket: /run/containerd/containerd.sock, kubeletDir: /var/lib/kubelet}
bottlerocket: {criSocket: /run/containerd/containerd.sock, kubeletDir: /var/lib/kubelet, seLinuxType: super_t}
openshift:
  criSocket: /run/crio/crio.sock
  kubeletDir: /var/lib/kubelet
  kubeletConfig: /etc/kubernetes/kubelet.conf
  seLinuxType: spc_t
eks:
  criSocket: /run/containerd/containerd.sock
  kubeletDir: /var/lib/kubelet
  kubeletConfig: /etc/kubernetes/kubelet/config.json
  # It holds only that file and its drop-in folder, which not every node has.
  configFolder: /etc/kubernetes/kubelet
gke:
  criSocket: /run/containerd/containerd.sock
  kubeletDir: /var/lib/kubelet
  kubeletConfig: /home/kubernetes/kubelet-config.yaml
# Only pools with a custom kubelet configuration have a file. On the others, its mount would keep the pod from starting.
aks: {criSocket: /run/containerd/containerd.sock, kubeletDir: /var/lib/kubelet}
