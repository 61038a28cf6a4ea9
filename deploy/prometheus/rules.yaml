# Edit deploy/prometheus/rules.yaml, then run deploy/render to copy it into the chart.
groups:
  # One group, because each rule reads what those above it have just recorded.
  - name: corewarden
    interval: 30s
    rules:
      # The second selector is for a Prometheus that finds the pods by their annotations.
      - record: node:corewarden_agent:up
        expr: max by (node) (up{job="corewarden"} or up{app_kubernetes_io_name="corewarden"})

      # What the agents report now, with a kind label on every series.
      - record: corewarden:problem:seen
        labels: {kind: leaked_cpus}
        expr: |
          max by (node, namespace, pod, reason) (corewarden_pod_leaked_exclusive_cpus{reason!="unowned"})
          or max by (node, reason) (corewarden_leaked_exclusive_cpus{reason="unowned"} > 0)
      - record: corewarden:problem:seen
        labels: {kind: unaccounted_cpus}
        expr: max by (node, namespace, pod) (corewarden_pod_unaccounted_exclusive_cpus)
      - record: corewarden:problem:seen
        expr: |
          max by (node, kind, namespace, pod) (corewarden_pod_findings{severity!="info"})
          or on (node, kind) max by (node, kind) (corewarden_findings{severity!="info", kind!="pod_rejected"} > 0)

      # Rejected pods stay listed for days, and the agent says only for the whole node whether any are recent.
      # So blame the workloads whose count is new or has moved in the last hour, or failing that, all of them.
      - record: corewarden:rejected_pods:moving
        expr: |
          max by (node, namespace, workload, reason) (
            corewarden_rejected_pods
            unless (changes(corewarden_rejected_pods[1h]) == 0 and corewarden_rejected_pods offset 1h)
          )
      - record: corewarden:problem:seen
        labels: {kind: pod_rejected}
        expr: |
          (corewarden:rejected_pods:moving or on (node) max by (node, namespace, workload, reason) (corewarden_rejected_pods))
          and on (node) corewarden_findings{kind="pod_rejected", severity="warning"} > 0

      # Alerts that fire for a kind which the node's agent cannot judge now.
      # A node whose agent has not been a scrape target for 15 minutes has left the cluster.
      # An agent without a netlink source is off the node's network, and will never judge veths again.
      - record: corewarden:problem:unjudged
        expr: |
          group by (node, kind) (ALERTS{alertname=~"Corewarden.+", alertstate="firing", kind!=""})
          and on (node) present_over_time(node:corewarden_agent:up[15m])
          unless on (node, kind) (
            corewarden_findings
            or label_replace(corewarden_leaked_exclusive_cpus, "kind", "leaked_cpus", "", "")
            or label_replace(corewarden_unaccounted_exclusive_cpus, "kind", "unaccounted_cpus", "", "")
            or label_replace(
              corewarden_source_up{source="cri"} unless on (node) corewarden_source_up{source="netlink"},
              "kind", "orphaned_veth", "", ""
            )
          )

      # A problem whose alert fires keeps its last value until the agent has been able to see for
      # 2 minutes and has not seen it. That outlasts the grace period, in which a fresh agent shows 0.
      - record: corewarden:problem:held
        expr: |
          corewarden:problem:seen
          or (
            corewarden:problem:held
            and ignoring (alertname, alertstate, severity) ALERTS{alertname=~"Corewarden.+", alertstate="firing"}
            and (
              present_over_time(corewarden:problem:seen[2m])
              or corewarden:problem:held and on (node, kind) present_over_time(corewarden:problem:unjudged[2m])
            )
          )

      # Workloads that have had no pod rejected for 5 minutes. The answer stands while the agent is away.
      # This counts changes, because a timestamp's age would depend on the clocks.
      - record: corewarden:rejected_pods:ceased
        expr: |
          max by (node, namespace, workload, reason) (changes(corewarden_last_rejection_timestamp_seconds[5m])) == 0
            and on (node, namespace, workload, reason) corewarden_last_rejection_timestamp_seconds
          or corewarden:rejected_pods:ceased
            and on (node, namespace, workload, reason) corewarden:problem:held{kind="pod_rejected"}
            unless on (node, namespace, workload, reason) corewarden_last_rejection_timestamp_seconds

      # A critical alert means harm that is going on. A risk, or harm that has ended, is a warning.
      - alert: CorewardenAdmissionAtRisk
        expr: corewarden:problem:held{kind="unaccounted_cpus"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            Pod {{ with $labels.namespace }}{{ . }}/{{ end }}{{ $labels.pod }} holds {{ $value }} CPU(s) on
            node {{ $labels.node }} that the scheduler thinks are free, so pods sent there may be rejected.
          runbook: docs/alerts.md#corewardenadmissionatrisk

      - alert: CorewardenPodsRejected
        expr: corewarden:problem:held{kind="pod_rejected"} unless ignoring (kind) corewarden:rejected_pods:ceased
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: &rejected >-
            kubelet on node {{ $labels.node }} has rejected {{ $value }} pod(s) of {{ or $labels.workload "further workloads" }}
            {{- with $labels.namespace }} in namespace {{ . }}{{ end }}{{ with $labels.reason }} with {{ . }}{{ end }}.
          runbook: docs/alerts.md#corewardenpodsrejected
          finding: docs/findings.md#{{ $labels.kind }}

      - alert: CorewardenPodsWereRejected
        expr: corewarden:problem:held{kind="pod_rejected"} and ignoring (kind) corewarden:rejected_pods:ceased
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: *rejected
          runbook: docs/alerts.md#corewardenpodswererejected
          finding: docs/findings.md#{{ $labels.kind }}

      # A fence stays for some minutes after its workload's last pod has found a node, and is idle then.
      - alert: CorewardenWorkloadFenced
        expr: |
          group by (node, namespace, workload) (max_over_time(corewarden_fenced_workloads[1m]))
          unless on (node, namespace, workload) min_over_time(corewarden_fenced_workloads_idle[1m]) == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.workload }} in namespace {{ $labels.namespace }} is fenced off node {{ $labels.node }},
            which rejects it, and still has a pod that is not running.
          runbook: docs/alerts.md#corewardenworkloadfenced
          finding: docs/findings.md#pod_rejected

      - alert: CorewardenCPUsLeaked
        expr: |
          corewarden:problem:held{kind="leaked_cpus", reason!="init_container"}
          or corewarden:problem:held{kind="leaked_cpus"}
            and on (node, namespace, pod) corewarden:problem:held{kind="unaccounted_cpus"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            Node {{ $labels.node }} has {{ $value }} leaked CPU(s) ({{ $labels.reason }}){{ if $labels.pod }},
            held by pod {{ with $labels.namespace }}{{ . }}/{{ end }}{{ $labels.pod }}{{ end }}.
          runbook: docs/alerts.md#corewardencpusleaked

      - alert: CorewardenInitCPUsIdle
        expr: |
          corewarden:problem:held{kind="leaked_cpus", reason="init_container"}
          unless on (node, namespace, pod) corewarden:problem:held{kind="unaccounted_cpus"}
        for: 1h
        labels: {severity: info}
        annotations:
          summary: >-
            Pod {{ $labels.namespace }}/{{ $labels.pod }} keeps {{ $value }} CPU(s) idle on node
            {{ $labels.node }} for an init container that has finished.
          runbook: docs/alerts.md#corewardeninitcpusidle

      - alert: CorewardenCpusetDrift
        expr: corewarden:problem:held{kind="cpuset_drift"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: &finding >-
            Node {{ $labels.node }} has {{ $labels.kind }}{{ if $labels.pod }} in pod
            {{ with $labels.namespace }}{{ . }}/{{ end }}{{ $labels.pod }}{{ end }}.
          runbook: docs/alerts.md#corewardencpusetdrift
          finding: docs/findings.md#{{ $labels.kind }}

      - alert: CorewardenIsolationBroken
        expr: corewarden:problem:held{kind=~"cpu_overlap|unpinned_container|shared_pool_empty|competing_writer"}
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: *finding
          runbook: docs/alerts.md#corewardenisolationbroken
          finding: docs/findings.md#{{ $labels.kind }}

      - alert: CorewardenCheckpointInvalid
        expr: corewarden:problem:held{kind="checkpoint_invalid"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: kubelet on node {{ $labels.node }} will refuse its own checkpoint at its next start.
          runbook: docs/alerts.md#corewardencheckpointinvalid
          finding: docs/findings.md#{{ $labels.kind }}

      - alert: CorewardenKubeletConfigInvalid
        expr: corewarden:problem:held{kind="kubelet_config_invalid"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: kubelet on node {{ $labels.node }} will refuse its configuration at its next start.
          runbook: docs/alerts.md#corewardenkubeletconfiginvalid
          finding: docs/findings.md#{{ $labels.kind }}

      - alert: CorewardenRestartUnsafe
        expr: corewarden:problem:held{kind="restart_unsafe"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            The next start of kubelet on node {{ $labels.node }} will end
            {{ if $labels.pod }}pod {{ $labels.namespace }}/{{ $labels.pod }}{{ else }}running pods{{ end }}.
          runbook: docs/alerts.md#corewardenrestartunsafe
          finding: docs/findings.md#{{ $labels.kind }}

      - alert: CorewardenKubeletDown
        expr: corewarden:problem:held{kind="kubelet_down"}
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: kubelet on node {{ $labels.node }} has stopped answering, so no container there starts or stops.
          runbook: docs/alerts.md#corewardenkubeletdown
          finding: docs/findings.md#{{ $labels.kind }}

      - alert: CorewardenCPUContended
        expr: corewarden:problem:held{kind="cpu_contended"}
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: *finding
          runbook: docs/alerts.md#corewardencpucontended
          finding: docs/findings.md#{{ $labels.kind }}

      - alert: CorewardenPodMisplaced
        expr: corewarden:problem:held{kind=~"numa_misaligned|wrong_cpu_count|fixed_cpu_list"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: *finding
          runbook: docs/alerts.md#corewardenpodmisplaced
          finding: docs/findings.md#{{ $labels.kind }}

      - alert: CorewardenPodLeftovers
        expr: corewarden:problem:held{kind=~"stuck_teardown|orphaned_pod_cgroup|orphaned_pod_folder|orphaned_veth|stale_memory_assignment"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: *finding
          runbook: docs/alerts.md#corewardenpodleftovers
          finding: docs/findings.md#{{ $labels.kind }}

      - alert: CorewardenCpusetStranded
        expr: corewarden:problem:held{kind="stranded_cpuset"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: *finding
          runbook: docs/alerts.md#corewardencpusetstranded
          finding: docs/findings.md#{{ $labels.kind }}

      # A pod that waits for a volume or for its network has no sandbox, and 110 is kubelet's default limit.
      # In audit mode the memory books are kubelet's, which keeps deleted pods until its next admission.
      - alert: CorewardenMapsGrowing
        expr: |
          max by (node, map) (
            corewarden_map_entries{map!~"pods|memory_assignments"}
            or corewarden_map_entries{map="memory_assignments"} and on (node) corewarden_build_info{mode="manage"}
          )
            > on (node) group_left () max by (node) (max_over_time(corewarden_runtime_objects{kind="containers"}[15m])) + 20
          or max by (node, map) (corewarden_map_entries{map="pods"})
            > on (node) group_left () max by (node) (max_over_time(corewarden_runtime_objects{kind="sandboxes"}[15m])) + 110
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: >-
            The agent on node {{ $labels.node }} has {{ $value }} entries in its {{ $labels.map }} map,
            far more than the runtime has.
          runbook: docs/alerts.md#corewardenmapsgrowing

      # The cgroup write is the last resort, so only its failure leaves a container where it should not be.
      - alert: CorewardenWritesFailing
        expr: |
          group by (node) (increase(corewarden_cpuset_writes_total{via="cgroup", result=~"failed|mismatch"}[10m]) > 0)
          or group by (node) (increase(corewarden_repairs_total{result="failed"}[10m]) > 0)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The agent on node {{ $labels.node }} keeps failing to set a cpuset or to make a repair.
          runbook: docs/alerts.md#corewardenwritesfailing

      - alert: CorewardenShieldDown
        expr: max by (node, part) (max_over_time(corewarden_shield_up[5m])) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The agent on node {{ $labels.node }} cannot apply or undo the {{ $labels.part }} part of the shield.
          runbook: docs/alerts.md#corewardenshielddown

      - alert: CorewardenPinningLate
        expr: sum by (node, reason) (increase(corewarden_nri_fallbacks_total[15m])) > 3
        for: 20m
        labels: {severity: info}
        annotations:
          summary: Containers on node {{ $labels.node }} keep starting before they are pinned ({{ $labels.reason }}).
          runbook: docs/alerts.md#corewardenpinninglate

      - alert: CorewardenAgentBlind
        expr: max by (node, source) (max_over_time(corewarden_source_up{source!="outsiders"}[5m])) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The agent on node {{ $labels.node }} has lost its {{ $labels.source }} source.
          runbook: docs/alerts.md#corewardenagentblind

      - alert: CorewardenRuleFailing
        expr: max by (node, kind) (max_over_time(corewarden_rule_up[5m])) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The agent on node {{ $labels.node }} cannot look for {{ $labels.kind }}, because that rule fails.
          runbook: docs/alerts.md#corewardenrulefailing

      # Not the timestamp's age, which would depend on the node's clock.
      - alert: CorewardenAgentStalled
        expr: |
          max by (node) (changes(corewarden_last_reconcile_timestamp_seconds[3m])) == 0
          and on (node) node:corewarden_agent:up == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The agent on node {{ $labels.node }} answers scrapes but finishes no pass.
          runbook: docs/alerts.md#corewardenagentstalled

      # An average, so that a crash loop counts too.
      - alert: CorewardenAgentDown
        expr: avg_over_time(node:corewarden_agent:up[5m]) < 0.5 and on (node) node:corewarden_agent:up
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The agent on node {{ $labels.node }} cannot be scraped, or keeps crashing.
          runbook: docs/alerts.md#corewardenagentdown

      # The kube_ series are kube-state-metrics'. A node misses its agent if it had one and is still in
      # the cluster, or if the DaemonSet wants one on every node.
      - record: node:corewarden_agent:missing
        expr: |
          (
            group by (node) (kube_node_info) and on (node) present_over_time(node:corewarden_agent:up[6h])
            or group by (node) (kube_node_info) and on () (
              sum(max by (namespace, daemonset) (kube_daemonset_status_desired_number_scheduled{daemonset=~".*corewarden.*"}))
                >= count(group by (node) (kube_node_info))
            )
          )
          unless on (node) node:corewarden_agent:up

      # Where the DaemonSet selects only some nodes, no series says which of them never had an agent.
      # The alert then names the Pending pod, or failing that the DaemonSet, once its size has settled.
      - record: corewarden:agent:unplaced
        expr: |
          group by (namespace, pod) (kube_pod_status_unschedulable{pod=~".*corewarden.*"} == 1)
            and on (namespace, pod) kube_pod_info{created_by_kind="DaemonSet"}
          or on (namespace) group by (namespace, daemonset) (
            kube_daemonset_status_desired_number_scheduled{daemonset=~".*corewarden.*"} > scalar(count(node:corewarden_agent:up))
              and changes(kube_daemonset_status_desired_number_scheduled[15m]) == 0
          )

      - alert: CorewardenAgentMissing
        expr: |
          (node:corewarden_agent:missing or on () corewarden:agent:unplaced) and on () node:corewarden_agent:up
          or absent(node:corewarden_agent:up{node!=""})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            Prometheus finds no agent on {{ if $labels.node }}node {{ $labels.node }}
            {{- else if $labels.pod }}the node for which pod {{ $labels.namespace }}/{{ $labels.pod }} waits
            {{- else if $labels.daemonset }}some nodes of DaemonSet {{ $labels.namespace }}/{{ $labels.daemonset }}
            {{- else }}any node{{ end }}.
          runbook: docs/alerts.md#corewardenagentmissing
