standard: {criSocket: /run/containerd/containerd.sock, kubeletDir: /var/lib/kubelet}
cri-o: {criSocket: /run/crio/crio.sock, kubeletDir: /var/lib/kubelet, seLinuxType: spc_t}
k3s: {criSocket: /run/k3s/containerd/containerd.sock, kubeletDir: /var/lib/kubelet}
rke2: {criSocket: /run/k3s/containerd/containerd.sock, kubeletDir: /var/lib/kubelet}
k0s: {criSocket: /run/k0s/containerd.sock, kubeletDir: /var/lib/k0s/kubelet}
microk8s:
  criSocket: /var/snap/microk8s/common/run/containerd.sock
  kubeletDir: /var/snap/microk8s/common/var/lib/kubelet
talos: {criSocket: /run/containerd/containerd.sock, kubeletDir: /var/lib/kubelet}
bottlerocket: {criSocket: /run/containerd/containerd.sock, kubeletDir: /var/lib/kubelet, seLinuxType: super_t}
