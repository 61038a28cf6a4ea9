# For a Prometheus without the operator. It labels series as the chart's PodMonitor does.
scrape_configs:
  - job_name: corewarden
    scrape_interval: 30s
    kubernetes_sd_configs:
      - role: pod
        selectors:
          - role: pod
            label: app.kubernetes.io/name=corewarden
    relabel_configs:
      # In manage mode the port is not declared, but given in an annotation.
      - source_labels: [__meta_kubernetes_pod_container_port_name, __meta_kubernetes_pod_annotation_corewarden_port]
        regex: metrics;.*|;\d+
        action: keep
      - source_labels: [__meta_kubernetes_pod_ip, __meta_kubernetes_pod_annotation_corewarden_port]
        regex: ([^:]+);(\d+)
        replacement: $1:$2
        target_label: __address__
      - source_labels: [__meta_kubernetes_pod_ip, __meta_kubernetes_pod_annotation_corewarden_port]
        regex: (.*:.*);(\d+)
        replacement: "[$1]:$2"
        target_label: __address__
      - source_labels: [__meta_kubernetes_pod_node_name]
        target_label: node
      - source_labels: [__meta_kubernetes_pod_node_name]
        target_label: instance
