# promtool test rules tests/deploy/rules.test.yaml
# One sample a minute; `1x9` is ten of them. test_alerts.py adds cases for every kind of finding.
rule_files: [../../deploy/prometheus/rules.yaml]
evaluation_interval: 30s

tests:
  - name: a leak that the scheduler has not counted is a ticket, names its pod, and resolves after the fix
    interval: 1m
    input_series:
      - &up {series: 'up{job="corewarden", node="a"}', values: 1x120}
      - &leaks-judged {series: 'corewarden_leaked_exclusive_cpus{node="a", reason="unowned"}', values: 0x120}
      - &unaccounted-judged {series: 'corewarden_unaccounted_exclusive_cpus{node="a"}', values: 0x120}
      - series: &leak corewarden_pod_leaked_exclusive_cpus{node="a", namespace="shop", pod="db", reason="init_container"}
        values: 4x19 stale
      - series: &unaccounted corewarden_pod_unaccounted_exclusive_cpus{node="a", namespace="shop", pod="db"}
        values: 1x19 stale
      # A source that has no part in a leak holds nothing.
      - {series: 'corewarden_source_up{node="a", source="netlink"}', values: 0x120}
    alert_rule_test:
      - {eval_time: 4m, alertname: CorewardenAdmissionAtRisk}
      - eval_time: 5m
        alertname: CorewardenAdmissionAtRisk
        exp_alerts: &at-risk
          - exp_labels: {severity: warning, kind: unaccounted_cpus, node: a, namespace: shop, pod: db}
            exp_annotations:
              summary: >-
                Pod shop/db holds 1 CPU(s) on node a that the scheduler thinks are free,
                so pods sent there may be rejected.
              runbook: docs/alerts.md#corewardenadmissionatrisk
      - eval_time: 5m
        alertname: CorewardenCPUsLeaked
        exp_alerts: &leaked
          - exp_labels: {severity: warning, kind: leaked_cpus, reason: init_container, node: a, namespace: shop, pod: db}
            exp_annotations:
              summary: Node a has 4 leaked CPU(s) (init_container), held by pod shop/db.
              runbook: docs/alerts.md#corewardencpusleaked
      - {eval_time: 22m, alertname: CorewardenAdmissionAtRisk}
      - {eval_time: 22m, alertname: CorewardenCPUsLeaked}

  - name: an hour of blindness and the zero after it do not heal a leak
    interval: 1m
    input_series:
      - *up
      - {series: 'corewarden_leaked_exclusive_cpus{node="a", reason="unowned"}', values: 0x9 stale _x59 0x50}
      - {series: 'corewarden_unaccounted_exclusive_cpus{node="a"}', values: 1x9 stale _x59 0 1x49}
      - {series: *leak, values: 4x9 stale _x60 4x49}
      - {series: *unaccounted, values: 1x9 stale _x60 1x49}
      - {series: 'corewarden_source_up{node="a", source="cri"}', values: 1x9 0x59 1x50}
    alert_rule_test:
      - {eval_time: 65m, alertname: CorewardenCPUsLeaked, exp_alerts: *leaked}
      - {eval_time: 65m, alertname: CorewardenAdmissionAtRisk, exp_alerts: *at-risk}
      - eval_time: 25m
        alertname: CorewardenAgentBlind
        exp_alerts:
          - exp_labels: {severity: warning, node: a, source: cri}
            exp_annotations:
              summary: The agent on node a has lost its cri source.
              runbook: docs/alerts.md#corewardenagentblind
      - {eval_time: 71m, alertname: CorewardenAgentBlind}
    promql_expr_test:
      - &both-fired-without-a-gap
        expr: min_over_time((count(ALERTS{alertstate="firing", pod="db"}) or vector(0))[110m:30s])
        eval_time: 116m
        exp_samples: [{labels: "{}", value: 2}]

  - name: a leak that was fixed while the agent was blind resolves once it sees
    interval: 1m
    input_series:
      - *up
      - {series: 'corewarden_unaccounted_exclusive_cpus{node="a"}', values: 1x9 stale _x19 0x50}
      - {series: *unaccounted, values: 1x9 stale}
    alert_rule_test:
      - {eval_time: 30m, alertname: CorewardenAdmissionAtRisk, exp_alerts: *at-risk}
      - {eval_time: 33m, alertname: CorewardenAdmissionAtRisk}

  - name: a slow rolling update, to a pod with other target labels, does not heal a leak
    interval: 1m
    input_series:
      - {series: 'up{job="kubernetes-pods", app_kubernetes_io_name="corewarden", node="a", pod="old"}', values: 1x9 stale}
      - {series: 'corewarden_leaked_exclusive_cpus{node="a", reason="unowned", pod="old"}', values: 0x9 stale}
      - {series: 'corewarden_unaccounted_exclusive_cpus{node="a", pod="old"}', values: 1x9 stale}
      - {series: 'up{job="kubernetes-pods", app_kubernetes_io_name="corewarden", node="a", pod="new"}', values: _x14 0x2 1x103}
      - {series: 'corewarden_leaked_exclusive_cpus{node="a", reason="unowned", pod="new"}', values: _x17 0x103}
      - {series: 'corewarden_unaccounted_exclusive_cpus{node="a", pod="new"}', values: _x17 0 1x102}
      - {series: *leak, values: 4x9 stale _x7 4x102}
      - {series: *unaccounted, values: 1x9 stale _x7 1x102}
    promql_expr_test:
      - *both-fired-without-a-gap
      - {expr: 'count_over_time(ALERTS{alertstate="firing", pod!="db"}[2h])', eval_time: 120m}

  - name: a restart between two scrapes does not heal a leak
    interval: 1m
    input_series:
      - *up
      - *leaks-judged
      - *unaccounted-judged
      - {series: *leak, values: 4x9 stale 4x109}
      - {series: *unaccounted, values: 1x9 stale 1x109}
    promql_expr_test: [*both-fired-without-a-gap]

  - name: a passing state does not become an alert because the agent then goes blind
    interval: 1m
    input_series:
      - *up
      - {series: 'corewarden_unaccounted_exclusive_cpus{node="a"}', values: 1x1 stale}
      - {series: *unaccounted, values: 1x1 stale}
    promql_expr_test:
      - &nothing-fired {expr: 'count_over_time(ALERTS{alertstate="firing"}[2h])', eval_time: 120m}

  - name: the alerts of a node that leaves the cluster resolve, and no agent is missed there
    interval: 1m
    input_series:
      - {series: 'up{job="corewarden", node="b"}', values: 1x120}
      - {series: 'up{job="corewarden", node="a"}', values: 1x9 0x3 stale}
      - {series: 'kube_node_info{node="a"}', values: 1x13 stale}
      - {series: 'corewarden_unaccounted_exclusive_cpus{node="a"}', values: 1x9 stale}
      - {series: *unaccounted, values: 1x9 stale}
    alert_rule_test:
      - {eval_time: 20m, alertname: CorewardenAdmissionAtRisk, exp_alerts: *at-risk}
      - {eval_time: 32m, alertname: CorewardenAdmissionAtRisk}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing", pod=""}[2h])', eval_time: 120m}

  - name: a veth's alert is held while netlink is down, but not once the agent has left the node's network
    interval: 1m
    input_series:
      - *up
      - {series: 'corewarden_findings{node="a", kind="orphaned_veth", severity="warning"}', values: 1x19 stale}
      - {series: 'corewarden_source_up{node="a", source="cri"}', values: 1x60}
      - {series: 'corewarden_source_up{node="a", source="netlink"}', values: 1x19 0x19 stale}
    promql_expr_test:
      - {expr: 'count(ALERTS{kind="orphaned_veth"})', eval_time: 39m, exp_samples: [{labels: "{}", value: 1}]}
      - {expr: 'count(ALERTS{kind="orphaned_veth"})', eval_time: 43m}

  - name: idle init CPUs that the scheduler has counted are a ticket and nothing more
    interval: 1m
    input_series: [*up, *leaks-judged, *unaccounted-judged, {series: *leak, values: 3x120}]
    alert_rule_test:
      - eval_time: 60m
        alertname: CorewardenInitCPUsIdle
        exp_alerts:
          - exp_labels: {severity: info, kind: leaked_cpus, reason: init_container, node: a, namespace: shop, pod: db}
            exp_annotations:
              summary: Pod shop/db keeps 3 CPU(s) idle on node a for an init container that has finished.
              runbook: docs/alerts.md#corewardeninitcpusidle
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{severity!="info"}[2h])', eval_time: 120m}

  - name: CPUs of a deleted pod, and CPUs of nobody
    interval: 1m
    input_series:
      - *up
      - {series: 'corewarden_leaked_exclusive_cpus{node="a", reason="unowned"}', values: 2x20}
      - {series: 'corewarden_pod_leaked_exclusive_cpus{node="a", pod="8303be30", reason="stale_assignment"}', values: 1x20}
    alert_rule_test:
      - eval_time: 5m
        alertname: CorewardenCPUsLeaked
        exp_alerts:
          - exp_labels: {severity: warning, kind: leaked_cpus, reason: unowned, node: a}
            exp_annotations:
              summary: Node a has 2 leaked CPU(s) (unowned).
              runbook: docs/alerts.md#corewardencpusleaked
          - exp_labels: {severity: warning, kind: leaked_cpus, reason: stale_assignment, node: a, pod: 8303be30}
            exp_annotations:
              summary: Node a has 1 leaked CPU(s) (stale_assignment), held by pod 8303be30.
              runbook: docs/alerts.md#corewardencpusleaked

  - name: drift names its pod
    interval: 1m
    input_series:
      - *up
      - {series: 'corewarden_findings{node="a", kind="cpuset_drift", severity="warning"}', values: 1x20}
      - series: corewarden_pod_findings{node="a", namespace="shop", pod="db", kind="cpuset_drift", severity="warning"}
        values: 1x20
    alert_rule_test:
      - eval_time: 5m
        alertname: CorewardenCpusetDrift
        exp_alerts:
          - exp_labels: {severity: warning, kind: cpuset_drift, node: a, namespace: shop, pod: db}
            exp_annotations:
              summary: Node a has cpuset_drift in pod shop/db.
              runbook: docs/alerts.md#corewardencpusetdrift
              finding: docs/findings.md#cpuset_drift

  - name: maps that outgrow the runtime
    interval: 1m
    input_series:
      - *up
      - {series: 'corewarden_runtime_objects{node="a", kind="containers"}', values: 30x120}
      - {series: 'corewarden_runtime_objects{node="a", kind="sandboxes"}', values: 20x120}
      - {series: 'corewarden_map_entries{node="a", map="containers"}', values: 30+1x120}
      - {series: 'corewarden_map_entries{node="a", map="pods"}', values: 20+2x120}
      - {series: 'corewarden_map_entries{node="a", map="topology_hints"}', values: 5x120}
      - {series: 'corewarden_map_entries{node="a", map="memory_assignments"}', values: 0+1x120}
      - {series: 'corewarden_build_info{node="a", mode="manage"}', values: 1x120}
    alert_rule_test:
      - eval_time: 60m
        alertname: CorewardenMapsGrowing
        exp_alerts:
          - exp_labels: {severity: warning, node: a, map: containers}
            exp_annotations:
              summary: The agent on node a has 90 entries in its containers map, far more than the runtime has.
              runbook: docs/alerts.md#corewardenmapsgrowing
    promql_expr_test:
      - expr: count by (map) (ALERTS{alertstate="firing"})
        eval_time: 90m
        exp_samples:
          - {labels: '{map="containers"}', value: 1}
          - {labels: '{map="memory_assignments"}', value: 1}
          - {labels: '{map="pods"}', value: 1}

  - name: writes and repairs that keep failing, and late pins
    interval: 1m
    input_series:
      - *up
      - {series: 'corewarden_cpuset_writes_total{node="a", via="cgroup", result="failed"}', values: 0+1x60}
      - {series: 'corewarden_repairs_total{node="b", repair="drift", result="failed"}', values: 0+1x60}
      - {series: 'corewarden_nri_fallbacks_total{node="c", reason="no_spec"}', values: 0+1x60}
    promql_expr_test:
      - expr: &firing count by (alertname, node) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="CorewardenWritesFailing", node="a"}', value: 1}
          - {labels: '{alertname="CorewardenWritesFailing", node="b"}', value: 1}
          - {labels: '{alertname="CorewardenPinningLate", node="c"}', value: 1}

  - name: a storm names its workload and not an old one, outlasts a restart, and ends when it is only info
    interval: 1m
    input_series:
      - {series: 'up{job="corewarden", node="a"}', values: 1x170}
      - series: 'corewarden_findings{node="a", kind="pod_rejected", severity="warning"}'
        values: 0x69 1x19 stale _x2 0 1x54 0x20
      - {series: 'corewarden_findings{node="a", kind="pod_rejected", severity="info"}', values: 1x89 stale _x2 0 1x54 2x20}
      - series: 'corewarden_rejected_pods{node="a", namespace="shop", workload="Job/old", reason="SMTAlignmentError"}'
        values: 7x89 stale _x3 7x75
      - series: 'corewarden_rejected_pods{node="a", namespace="shop", workload="Deployment/api", reason="UnexpectedAdmissionError"}'
        values: _x70 30+30x19 stale _x3 600x75
    alert_rule_test:
      - {eval_time: 74m, alertname: CorewardenPodsRejected}
      - eval_time: 92m
        alertname: CorewardenPodsRejected
        exp_alerts:
          - exp_labels:
              {severity: critical, kind: pod_rejected, node: a, namespace: shop, workload: Deployment/api, reason: UnexpectedAdmissionError}
            exp_annotations:
              summary: kubelet on node a has rejected 600 pod(s) of Deployment/api in namespace shop with UnexpectedAdmissionError.
              runbook: docs/alerts.md#corewardenpodsrejected
              finding: docs/findings.md#pod_rejected
      - {eval_time: 153m, alertname: CorewardenPodsRejected}
    promql_expr_test:
      - expr: count by (workload) (count_over_time(ALERTS{alertstate="firing"}[3h]))
        eval_time: 165m
        exp_samples: [{labels: '{workload="Deployment/api"}', value: 1}]
      - expr: min_over_time((count(ALERTS{alertstate="firing"}) or vector(0))[70m:30s])
        eval_time: 146m
        exp_samples: [{labels: "{}", value: 1}]

  - name: a pod that is replaced and rejected again alerts, though its count stands still
    interval: 1m
    input_series:
      - *up
      - {series: 'corewarden_findings{node="a", kind="pod_rejected", severity="warning"}', values: 1x90}
      - series: 'corewarden_rejected_pods{node="a", namespace="shop", workload="StatefulSet/db", reason="SMTAlignmentError"}'
        values: 1x90
    promql_expr_test:
      - expr: count by (workload) (ALERTS{alertstate="firing"})
        eval_time: 80m
        exp_samples: [{labels: '{workload="StatefulSet/db"}', value: 1}]

  - name: a loop pages while it goes on, then is a ticket, and an agent that goes away changes neither
    interval: 1m
    input_series:
      - {series: 'up{job="corewarden", node="a"}', values: 1x19 0x9 1x19 0x30}
      - {series: 'corewarden_findings{node="a", kind="pod_rejected", severity="warning"}', values: 1x19 stale _x9 1x19 stale}
      - series: 'corewarden_rejected_pods{node="a", namespace="shop", workload="StatefulSet/db", reason="SMTAlignmentError"}'
        values: 1x19 stale _x9 1x19 stale
      - series: 'corewarden_last_rejection_timestamp_seconds{node="a", namespace="shop", workload="StatefulSet/db", reason="SMTAlignmentError"}'
        values: 0+60x19 stale _x9 1800+60x4 2040x14 stale
    promql_expr_test:
      - expr: &rejections count by (alertname, severity) (ALERTS{alertstate="firing", kind="pod_rejected"})
        eval_time: 8m
        exp_samples: &page [{labels: '{alertname="CorewardenPodsRejected", severity="critical"}', value: 1}]
      - {expr: *rejections, eval_time: 28m, exp_samples: *page}
      - expr: *rejections
        eval_time: 44m
        exp_samples: &ticket [{labels: '{alertname="CorewardenPodsWereRejected", severity="warning"}', value: 1}]
      - {expr: *rejections, eval_time: 75m, exp_samples: *ticket}

  - name: single rejections, twenty minutes apart, page no one
    interval: 1m
    input_series:
      - *up
      - {series: 'corewarden_findings{node="a", kind="pod_rejected", severity="warning"}', values: 1x60}
      - series: 'corewarden_rejected_pods{node="a", namespace="shop", workload="Deployment/api", reason="TopologyAffinityError"}'
        values: 1x19 2x40
      - series: 'corewarden_last_rejection_timestamp_seconds{node="a", namespace="shop", workload="Deployment/api", reason="TopologyAffinityError"}'
        values: 10x19 1210x40
    promql_expr_test:
      - expr: count by (alertname, severity) (count_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 59m
        exp_samples: *ticket

  - name: a rule that keeps failing is named, holds its kind's alert, and a single failure is not
    interval: 1m
    input_series:
      - *up
      - {series: 'corewarden_rule_up{node="a", kind="cpu_overlap"}', values: 1x9 0x29 1x20}
      - {series: 'corewarden_findings{node="a", kind="cpu_overlap", severity="critical"}', values: 1x9 stale _x29 0x20}
      - {series: 'corewarden_rule_up{node="a", kind="cpuset_drift"}', values: 1x9 0x1 1x48}
    alert_rule_test:
      - eval_time: 30m
        alertname: CorewardenRuleFailing
        exp_alerts:
          - exp_labels: {severity: warning, node: a, kind: cpu_overlap}
            exp_annotations:
              summary: The agent on node a cannot look for cpu_overlap, because that rule fails.
              runbook: docs/alerts.md#corewardenrulefailing
    promql_expr_test:
      - expr: &kinds count by (alertname, kind) (ALERTS{alertstate="firing"})
        eval_time: 38m
        exp_samples:
          - {labels: '{alertname="CorewardenRuleFailing", kind="cpu_overlap"}', value: 1}
          - {labels: '{alertname="CorewardenIsolationBroken", kind="cpu_overlap"}', value: 1}
      - {expr: *kinds, eval_time: 45m}

  - name: a part of the shield that stays down is named, and one that fails for a moment is not
    interval: 1m
    input_series:
      - *up
      - {series: 'corewarden_shield_up{node="a", part="host"}', values: 0x30}
      - {series: 'corewarden_shield_up{node="a", part="quota"}', values: 1x9 0x2 1x9 0x2 1x4}
    promql_expr_test:
      - expr: count by (alertname, part) (count_over_time(ALERTS{alertstate="firing"}[30m]))
        eval_time: 30m
        exp_samples: [{labels: '{alertname="CorewardenShieldDown", part="host"}', value: 1}]

  - name: a kubelet that stays down pages, and one that is back in three minutes does not
    interval: 1m
    input_series:
      - *up
      - {series: 'corewarden_findings{node="a", kind="kubelet_down", severity="critical"}', values: 0x4 1x14 0x20}
      - {series: 'corewarden_findings{node="b", kind="kubelet_down", severity="critical"}', values: 0x4 1x2 0x32}
    alert_rule_test:
      - eval_time: 10m
        alertname: CorewardenKubeletDown
        exp_alerts:
          - exp_labels: {severity: critical, node: a, kind: kubelet_down}
            exp_annotations:
              summary: kubelet on node a has stopped answering, so no container there starts or stops.
              runbook: docs/alerts.md#corewardenkubeletdown
              finding: docs/findings.md#kubelet_down
    promql_expr_test:
      - {expr: *kinds, eval_time: 10m, exp_samples: [{labels: '{alertname="CorewardenKubeletDown", kind="kubelet_down"}', value: 1}]}
      - {expr: *kinds, eval_time: 23m}

  - name: agents that are stalled, down, crash-looping and missing
    interval: 1m
    input_series:
      - *up
      - {series: 'corewarden_last_reconcile_timestamp_seconds{node="a"}', values: 0+60x9 540x50}
      - {series: 'up{job="corewarden", node="down"}', values: 1x9 0x50}
      - {series: 'corewarden_last_reconcile_timestamp_seconds{node="down"}', values: 0+60x9 stale}
      - {series: 'up{job="corewarden", node="looping"}', values: 1x9 0x3 1 0x3 1 0x3 1 0x3 1 0x3 1}
      - {series: 'up{job="corewarden", node="missing"}', values: 1x9 stale}
      - {series: 'kube_node_info{node="missing"}', values: 1x60}
      - {series: 'kube_node_info{node="never-selected"}', values: 1x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="CorewardenAgentStalled", node="a"}', value: 1}
          - {labels: '{alertname="CorewardenAgentDown", node="down"}', value: 1}
          - {labels: '{alertname="CorewardenAgentDown", node="looping"}', value: 1}
          - {labels: '{alertname="CorewardenAgentMissing", node="missing"}', value: 1}

  - name: a full node that never had an agent is named, and a node that is only joining is not
    interval: 1m
    input_series:
      - *up
      - {series: 'kube_node_info{node="a"}', values: 1x60}
      - {series: 'kube_node_info{node="full"}', values: 1x60}
      - {series: 'kube_node_info{node="joining"}', values: _x20 1x40}
      - {series: 'up{job="corewarden", node="joining"}', values: _x25 1x35}
      - series: &desired kube_daemonset_status_desired_number_scheduled{namespace="corewarden", daemonset="corewarden"}
        values: 2x19 3x40
      - series: &waiting kube_pod_status_unschedulable{namespace="corewarden", pod="corewarden-x7k2p"}
        values: 1x60
      - series: &of-daemonset kube_pod_info{namespace="corewarden", pod="corewarden-x7k2p", created_by_kind="DaemonSet"}
        values: 1x60
    alert_rule_test:
      - eval_time: 33m
        alertname: CorewardenAgentMissing
        exp_alerts:
          - exp_labels: {severity: warning, node: full}
            exp_annotations:
              summary: Prometheus finds no agent on node full.
              runbook: docs/alerts.md#corewardenagentmissing

  - name: where only some nodes are selected, the Pending pod is named, and then the DaemonSet that lacks one
    interval: 1m
    input_series:
      - *up
      - {series: 'kube_node_info{node="a"}', values: 1x90}
      - {series: 'kube_node_info{node="full"}', values: 1x90}
      - {series: 'kube_node_info{node="windows"}', values: 1x90}
      - {series: *desired, values: 2x39 1x50}
      - {series: *waiting, values: 1x19 stale}
      - {series: *of-daemonset, values: 1x19 stale}
    alert_rule_test:
      - eval_time: 15m
        alertname: CorewardenAgentMissing
        exp_alerts:
          - exp_labels: {severity: warning, namespace: corewarden, pod: corewarden-x7k2p}
            exp_annotations:
              summary: Prometheus finds no agent on the node for which pod corewarden/corewarden-x7k2p waits.
              runbook: docs/alerts.md#corewardenagentmissing
      - eval_time: 35m
        alertname: CorewardenAgentMissing
        exp_alerts:
          - exp_labels: {severity: warning, namespace: corewarden, daemonset: corewarden}
            exp_annotations:
              summary: Prometheus finds no agent on some nodes of DaemonSet corewarden/corewarden.
              runbook: docs/alerts.md#corewardenagentmissing
      - {eval_time: 80m, alertname: CorewardenAgentMissing}

  - name: no agent at all is one alert, not one for each node
    interval: 1m
    input_series:
      - {series: 'up{job="corewarden", node="a"}', values: 1x9 stale}
      - {series: 'kube_node_info{node="a"}', values: 1x60}
    alert_rule_test:
      - eval_time: 25m
        alertname: CorewardenAgentMissing
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Prometheus finds no agent on any node.
              runbook: docs/alerts.md#corewardenagentmissing

  - name: ordinary churn and a rolling update fire nothing
    interval: 1m
    input_series:
      # The agent is replaced at minute 60, on a node whose clock is far off.
      - {series: 'up{job="corewarden", node="a"}', values: 1x59 stale _ 0x1 1x56}
      - {series: 'kube_node_info{node="a"}', values: 1x120}
      - {series: 'corewarden_last_reconcile_timestamp_seconds{node="a"}', values: -9000+60x59 stale _x3 -5000+60x56}
      - {series: 'corewarden_source_up{node="a", source="cri"}', values: 1x19 0x2 1x36 stale _x3 0 1x55}
      - {series: 'corewarden_leaked_exclusive_cpus{node="a", reason="unowned"}', values: 0x19 stale _x2 0x35 1 stale _x4 0x55}
      - {series: 'corewarden_unaccounted_exclusive_cpus{node="a"}', values: 0x19 stale _x2 0x36 stale _x4 0x55}
      # Short-lived pods, one after another, so that the node is never clean.
      - {series: 'corewarden_pod_unaccounted_exclusive_cpus{node="a", pod="job-1"}', values: 1x3 stale}
      - {series: 'corewarden_pod_unaccounted_exclusive_cpus{node="a", pod="job-2"}', values: _x3 1x3 stale}
      - {series: 'corewarden_pod_unaccounted_exclusive_cpus{node="a", pod="job-3"}', values: _x6 1x3 stale}
      - {series: 'corewarden_pod_leaked_exclusive_cpus{node="a", pod="job-1", reason="stale_assignment"}', values: 1x3 stale}
      - {series: 'corewarden_pod_leaked_exclusive_cpus{node="a", pod="job-2", reason="stale_assignment"}', values: _x3 1x3 stale}
      - {series: 'corewarden_pod_leaked_exclusive_cpus{node="a", pod="job-4", reason="init_container"}', values: _x25 2x30 stale}
      # Many pods go at once; later 60 wait for their volumes.
      - {series: 'corewarden_runtime_objects{node="a", kind="containers"}', values: 200x29 20x29 stale _x4 20x55}
      - {series: 'corewarden_runtime_objects{node="a", kind="sandboxes"}', values: 100x29 10x29 stale _x4 10x55}
      - {series: 'corewarden_map_entries{node="a", map="containers"}', values: 200x31 20x27 stale _x3 20x56}
      - {series: 'corewarden_map_entries{node="a", map="pods"}', values: 100x31 10x27 stale _x3 70x56}
      - {series: 'corewarden_map_entries{node="a", map="memory_assignments"}', values: 100x59 stale _x3 100x56}
      - {series: 'corewarden_build_info{node="a", mode="audit"}', values: 1x59 stale _x3 1x56}
      # The runtime refuses writes that the cgroup then takes; single failures; counters reset.
      - {series: 'corewarden_cpuset_writes_total{node="a", via="cri", result="failed"}', values: 0+1x59 stale _x3 0+1x56}
      - {series: 'corewarden_cpuset_writes_total{node="a", via="cgroup", result="failed"}', values: 0x9 1x49 stale _x3 0x56}
      - {series: 'corewarden_repairs_total{node="a", repair="drift", result="failed"}', values: 0x29 1x29 stale _x3 0x56}
      - {series: 'corewarden_nri_fallbacks_total{node="a", reason="no_spec"}', values: 0x9 10x49 stale _x3 0 5x55}
    promql_expr_test: [*nothing-fired]

  - name: a workload that stays fenced pages, and one that has found another node does not
    interval: 1m
    input_series:
      - {series: 'corewarden_fenced_workloads{node="a", namespace="shop", workload="Deployment/api"}', values: 1x30}
      - {series: 'corewarden_fenced_workloads{node="a", namespace="shop", workload="Deployment/moved"}', values: 1x11 stale}
      - {series: 'corewarden_fenced_workloads_idle{node="a", namespace="shop", workload="Deployment/api"}', values: 0x30}
      - {series: 'corewarden_fenced_workloads_idle{node="a", namespace="shop", workload="Deployment/moved"}', values: 0x5 1x5 stale}
    promql_expr_test:
      - expr: count by (workload, severity) (count_over_time(ALERTS{alertname="CorewardenWorkloadFenced", alertstate="firing"}[1h]))
        eval_time: 30m
        exp_samples: [{labels: '{workload="Deployment/api", severity="critical"}', value: 1}]
