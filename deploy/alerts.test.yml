# promtool test rules deploy/alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: one member without a leader is no outage, and all of them are
    interval: 1m
    input_series:
      - { series: 'shardwright_raft_has_leader{job="shardwright", instance="m1"}', values: 0x10 }
      - { series: 'shardwright_raft_has_leader{job="shardwright", instance="m2"}', values: 1x4 0x5 }
    alert_rule_test:
      - { alertname: ShardwrightNoLeader, eval_time: 4m, exp_alerts: [] }
      - alertname: ShardwrightNoLeader
        eval_time: 7m
        exp_alerts:
          - exp_labels: { job: shardwright, severity: critical }
            exp_annotations:
              summary: No member has a leader, so owners stop and nothing can change.
  - name: trouble with placement is raised once, from the leader's figures
    interval: 1m
    input_series:
      - { series: 'shardwright_raft_is_leader{job="shardwright", instance="m1"}', values: 0x70 }
      - { series: 'shardwright_raft_is_leader{job="shardwright", instance="m2"}', values: 1x70 }
      - { series: 'shardwright_channels_without_owner{job="shardwright", instance="m1"}', values: 3x70 }
      - { series: 'shardwright_channels_without_owner{job="shardwright", instance="m2"}', values: 3x70 }
      - { series: 'shardwright_row_imbalance{job="shardwright", instance="m1", group="hot"}', values: 2x70 }
      - { series: 'shardwright_row_imbalance{job="shardwright", instance="m2", group="hot"}', values: 2x70 }
      - { series: 'shardwright_row_imbalance{job="shardwright", instance="m2", group="cold"}', values: 1x70 }
    alert_rule_test:
      - alertname: ShardwrightChannelsWithoutOwner
        eval_time: 3m
        exp_alerts:
          - exp_labels: { job: shardwright, severity: critical }
            exp_annotations: { summary: Some channels have no owner. }
      - alertname: ShardwrightImbalanced
        eval_time: 65m
        exp_alerts:
          - exp_labels: { job: shardwright, group: hot, severity: warning }
            exp_annotations:
              summary: A node of the group hot has over 1.5 times its share of rows.
  - name: a service without nodes is raised only if it has collections
    interval: 1m
    input_series:
      - { series: 'shardwright_service_collections{job="shardwright", instance="m1", service="search"}', values: 2x10 }
      - { series: 'shardwright_service_nodes_up{job="shardwright", instance="m1", service="search"}', values: 0x10 }
      - { series: 'shardwright_service_collections{job="shardwright", instance="m1", service="ledger"}', values: 2x10 }
      - { series: 'shardwright_service_nodes_up{job="shardwright", instance="m1", service="ledger"}', values: 1x10 }
      - { series: 'shardwright_service_collections{job="shardwright", instance="m1", service="default"}', values: 0x10 }
      - { series: 'shardwright_service_nodes_up{job="shardwright", instance="m1", service="default"}', values: 0x10 }
    alert_rule_test:
      - alertname: ShardwrightServiceWithoutNodes
        eval_time: 7m
        exp_alerts:
          - exp_labels: { job: shardwright, service: search, severity: critical }
            exp_annotations:
              summary: The service search has collections, and no node that is up.
  - name: one member that answers is no outage, and none is, whatever other clusters do
    interval: 1m
    input_series:
      - { series: 'up{job="shardwright", instance="m1"}', values: 0x10 }
      - { series: 'up{job="shardwright", instance="m2"}', values: 1x4 0x5 }
      - { series: 'up{job="shardwright-staging", instance="m1"}', values: 1x10 }
      - { series: 'up{job="other", instance="a"}', values: 0x10 }
    alert_rule_test:
      - { alertname: ShardwrightClusterDown, eval_time: 4m, exp_alerts: [] }
      - alertname: ShardwrightClusterDown
        eval_time: 6m
        exp_alerts: &down
          - exp_labels: { job: shardwright, severity: critical }
            exp_annotations:
              summary: No member answers, so owners stop and nothing can change.
  - name: members that service discovery has dropped are an outage too
    interval: 1m
    input_series:
      - { series: 'up{job="shardwright", instance="m1"}', values: 1x4 stale }
    alert_rule_test:
      - { alertname: ShardwrightClusterDown, eval_time: 4m, exp_alerts: [] }
      - { alertname: ShardwrightClusterDown, eval_time: 6m, exp_alerts: *down }
      - alertname: ShardwrightClusterDown
        eval_time: 3h
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: No member answers, so owners stop and nothing can change.
  - name: timers go on through a minute without a leader and under the next one, and end with the trouble
    interval: 1m
    input_series:
      - { series: 'up{job="shardwright", instance="m1"}', values: 1x70 }
      - { series: 'shardwright_raft_is_leader{job="shardwright", instance="m1"}', values: 1x7 0x70 }
      - { series: 'shardwright_raft_is_leader{job="shardwright", instance="m2"}', values: 0x8 1x70 }
      - { series: 'shardwright_channels_without_owner{job="shardwright", instance="m1"}', values: 0x6 3 stale }
      - { series: 'shardwright_channels_without_owner{job="shardwright", instance="m2"}', values: _x9 3 0x60 }
      - { series: 'shardwright_assignments_wanted{job="shardwright", instance="m1"}', values: 9x70 }
      - { series: 'shardwright_assignments_wanted{job="shardwright", instance="m2"}', values: 9x70 }
      - { series: 'shardwright_assignments_served{job="shardwright", instance="m1"}', values: 5x7 stale }
      - { series: 'shardwright_assignments_served{job="shardwright", instance="m2"}', values: _x9 5x60 }
      - { series: 'shardwright_assignments_failing{job="shardwright", instance="m1"}', values: 1x70 }
      - { series: 'shardwright_assignments_failing{job="shardwright", instance="m2"}', values: 1x70 }
      - { series: 'shardwright_row_imbalance{job="shardwright", instance="m1", group="hot"}', values: 2x70 }
      - { series: 'shardwright_row_imbalance{job="shardwright", instance="m2", group="hot"}', values: 2x70 }
      - { series: 'shardwright_kv_bytes{job="shardwright", instance="m1"}', values: 9x70 }
      - { series: 'shardwright_kv_bytes{job="shardwright", instance="m2"}', values: 9x70 }
      - { series: 'shardwright_kv_quota_bytes{job="shardwright", instance="m1"}', values: 10x70 }
      - { series: 'shardwright_kv_quota_bytes{job="shardwright", instance="m2"}', values: 10x70 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing", severity="critical"})
        eval_time: 9m
        exp_samples: [{ labels: '{alertname="ShardwrightChannelsWithoutOwner"}', value: 1 }]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="ShardwrightLoadsFailing"}', value: 1 }
          - { labels: '{alertname="ShardwrightStoreNearlyFull"}', value: 1 }
      - expr: count(ALERTS{alertstate="firing", alertname="ShardwrightNotServed"})
        eval_time: 30m
        exp_samples: [{ labels: "{}", value: 1 }]
      - expr: count(ALERTS{alertstate="firing", alertname="ShardwrightImbalanced"})
        eval_time: 60m
        exp_samples: [{ labels: "{}", value: 1 }]
  - name: a node over an amount, and reports that keep being refused
    interval: 1m
    input_series:
      - { series: 'up{job="shardwright", instance="m1"}', values: 1x30 }
      - { series: 'shardwright_node_resource_used{job="shardwright", instance="m1", node="w1", resource="cpu"}', values: 5x30 }
      - { series: 'shardwright_node_resource_used{job="shardwright", instance="m1", node="w2", resource="cpu"}', values: 4x30 }
      - { series: 'shardwright_node_resource_amount{job="shardwright", instance="m1", node="w1", resource="cpu"}', values: 4x30 }
      - { series: 'shardwright_node_resource_amount{job="shardwright", instance="m1", node="w2", resource="cpu"}', values: 4x30 }
      - { series: 'shardwright_load_reports_refused_total{job="shardwright", instance="m1"}', values: 0+2x30 }
    promql_expr_test:
      - expr: count by (node) (ALERTS{alertstate="firing", alertname="ShardwrightNodeOverloaded"})
        eval_time: 20m
        exp_samples: [{ labels: '{node="w1"}', value: 1 }]
      - expr: count(ALERTS{alertstate="firing", alertname="ShardwrightLoadReportsRefused"})
        eval_time: 20m
        exp_samples: [{ labels: "{}", value: 1 }]
  - name: a roll that halts at its second node
    interval: 1m
    input_series:
      - { series: 'up{job="shardwright", instance="m1"}', values: 1x30 }
      - { series: 'shardwright_node_awaited{job="shardwright", instance="m1", node="w1"}', values: 1x4 stale }
      - { series: 'shardwright_node_awaited{job="shardwright", instance="m1", node="w2"}', values: _x5 1x25 }
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing", alertname="ShardwrightRollHalted"})
        eval_time: 18m
        exp_samples: []
      - expr: count by (node) (ALERTS{alertstate="firing", alertname="ShardwrightRollHalted"})
        eval_time: 25m
        exp_samples: [{ labels: '{node="w2"}', value: 1 }]
  - name: a zone that cannot be lost for a while, and then for long
    interval: 1m
    input_series:
      - { series: 'up{job="shardwright", instance="m1"}', values: 1x40 }
      - { series: 'shardwright_zones_at_risk{job="shardwright", instance="m1"}', values: 1x5 0x9 1x24 }
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing", alertname="ShardwrightZoneCannotBeLost"})
        eval_time: 14m
        exp_samples: []
      - expr: count(ALERTS{alertstate="firing", alertname="ShardwrightZoneCannotBeLost"})
        eval_time: 35m
        exp_samples: [{ labels: "{}", value: 1 }]
  - name: standbys that stay missing are raised
    interval: 1m
    input_series:
      - { series: 'shardwright_standbys_wanted{job="shardwright", instance="m1"}', values: 8x40 }
      - { series: 'shardwright_standbys_warm{job="shardwright", instance="m1"}', values: 6x40 }
    alert_rule_test:
      - { alertname: ShardwrightStandbysMissing, eval_time: 20m, exp_alerts: [] }
      - alertname: ShardwrightStandbysMissing
        eval_time: 35m
        exp_alerts:
          - exp_labels: { job: shardwright, severity: warning }
            exp_annotations:
              summary: Some channels have fewer warm standbys than they should.
  - name: channels without an owner or a route name their service, and are raised once
    interval: 1m
    input_series:
      - { series: 'shardwright_raft_is_leader{job="shardwright", instance="m1"}', values: 1x20 }
      - { series: 'shardwright_channels_without_owner{job="shardwright", instance="m1"}', values: 3x20 }
      - { series: 'shardwright_service_channels_without_owner{job="shardwright", instance="m1", service="ledger"}', values: 3x20 }
      - { series: 'shardwright_service_channels_without_owner{job="shardwright", instance="m1", service="search"}', values: 0x20 }
      - { series: 'shardwright_service_channels_without_route{job="shardwright", instance="m1", service="ledger"}', values: 0x20 }
      - { series: 'shardwright_service_channels_without_route{job="shardwright", instance="m1", service="search"}', values: 2x20 }
    promql_expr_test:
      - expr: count by (alertname, service) (ALERTS{alertstate="firing", alertname!="ShardwrightClusterDown"})
        eval_time: 5m
        exp_samples:
          - { labels: '{alertname="ShardwrightChannelsWithoutOwner", service="ledger"}', value: 1 }
      - expr: count by (alertname, service) (ALERTS{alertstate="firing", alertname!="ShardwrightClusterDown"})
        eval_time: 12m
        exp_samples:
          - { labels: '{alertname="ShardwrightChannelsWithoutOwner", service="ledger"}', value: 1 }
          - { labels: '{alertname="ShardwrightChannelsWithoutRoute", service="search"}', value: 1 }
    alert_rule_test:
      - alertname: ShardwrightChannelsWithoutOwner
        eval_time: 5m
        exp_alerts:
          - exp_labels: { job: shardwright, service: ledger, severity: critical }
            exp_annotations: { summary: Some channels of the service ledger have no owner. }
  - name: a budget burns across a change of leader, until the gaps end, and one failover burns none
    interval: 1m
    input_series:
      - { series: 'shardwright_service_owner_wanted_seconds_total{job="shardwright", instance="m1", service="ledger"}', values: 0+6000x30 180000x50 }
      - { series: 'shardwright_service_owner_wanted_seconds_total{job="shardwright", instance="m2", service="ledger"}', values: 0x30 6000+6000x50 }
      - { series: 'shardwright_service_without_owner_seconds_total{job="shardwright", instance="m1", service="ledger"}', values: 0+120x30 3600x50 }
      - { series: 'shardwright_service_without_owner_seconds_total{job="shardwright", instance="m2", service="ledger"}', values: 0x30 120+120x29 3600x20 }
      - { series: 'shardwright_service_owner_wanted_seconds_total{job="shardwright", instance="m1", service="search"}', values: 0+6000x80 }
      - { series: 'shardwright_service_without_owner_seconds_total{job="shardwright", instance="m1", service="search"}', values: 0x55 100x25 }
      - { series: 'shardwright_service_route_wanted_seconds_total{job="shardwright", instance="m1", service="search"}', values: 0+6000x80 }
      - { series: 'shardwright_service_without_route_seconds_total{job="shardwright", instance="m1", service="search"}', values: 0+120x60 7200x20 }
    promql_expr_test:
      - expr: count by (alertname, service) (ALERTS{alertstate="firing", alertname!="ShardwrightClusterDown"})
        eval_time: 60m
        exp_samples:
          - { labels: '{alertname="ShardwrightOwnerBudgetBurning", service="ledger"}', value: 1 }
          - { labels: '{alertname="ShardwrightRouteBudgetBurning", service="search"}', value: 1 }
      - expr: count by (alertname, service) (ALERTS{alertstate="firing", alertname!="ShardwrightClusterDown"})
        eval_time: 70m
        exp_samples: []
  - name: slow hand-overs
    interval: 1m
    input_series:
      - { series: 'shardwright_service_handover_seconds_bucket{job="shardwright", instance="m1", service="ledger", le="300.0"}', values: 0+1x30 }
      - { series: 'shardwright_service_handover_seconds_bucket{job="shardwright", instance="m1", service="ledger", le="1800.0"}', values: 0+2x30 }
      - { series: 'shardwright_service_handover_seconds_bucket{job="shardwright", instance="m1", service="ledger", le="+Inf"}', values: 0+2x30 }
      - { series: 'shardwright_service_handover_seconds_bucket{job="shardwright", instance="m1", service="search", le="300.0"}', values: 0+2x30 }
      - { series: 'shardwright_service_handover_seconds_bucket{job="shardwright", instance="m1", service="search", le="1800.0"}', values: 0+2x30 }
      - { series: 'shardwright_service_handover_seconds_bucket{job="shardwright", instance="m1", service="search", le="+Inf"}', values: 0+2x30 }
    promql_expr_test:
      - expr: count by (alertname, service) (ALERTS{alertstate="firing", alertname!="ShardwrightClusterDown"})
        eval_time: 10m
        exp_samples: []
      - expr: count by (alertname, service) (ALERTS{alertstate="firing", alertname!="ShardwrightClusterDown"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="ShardwrightHandoversSlow", service="ledger"}', value: 1 }
  - name: only balancing that goes on and on is raised
    interval: 1m
    input_series:
      - { series: 'shardwright_service_moves_total{job="shardwright", instance="m1", service="ledger", kind="owner", cause="imbalance"}', values: 0+1x200 }
      - { series: 'shardwright_service_moves_total{job="shardwright", instance="m1", service="search", kind="owner", cause="imbalance"}', values: 0+9x100 900x100 }
      - { series: 'shardwright_service_moves_total{job="shardwright", instance="m1", service="search", kind="owner", cause="change"}', values: 0+1x200 }
    promql_expr_test:
      - expr: count by (alertname, service) (ALERTS{alertstate="firing", alertname!="ShardwrightClusterDown"})
        eval_time: 170m
        exp_samples: []
      - expr: count by (alertname, service) (ALERTS{alertstate="firing", alertname!="ShardwrightClusterDown"})
        eval_time: 190m
        exp_samples:
          - { labels: '{alertname="ShardwrightBalancingNeverEnds", service="ledger"}', value: 1 }
  - name: one burst of expired leases or refused proposals is not raised, and a steady stream is
    interval: 1m
    input_series:
      - { series: 'shardwright_lease_expiries_total{job="shardwright", instance="m1"}', values: 0 20x49 21+1x40 }
      - { series: 'shardwright_proposals_refused_total{job="shardwright", instance="m1"}', values: 0 1x49 2+1x40 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing", alertname!="ShardwrightClusterDown"})
        eval_time: 45m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing", alertname!="ShardwrightClusterDown"})
        eval_time: 85m
        exp_samples:
          - { labels: '{alertname="ShardwrightLeasesKeepExpiring"}', value: 1 }
          - { labels: '{alertname="ShardwrightProposalsRefused"}', value: 1 }
  - name: a member's own troubles, which begin after ten minutes
    interval: 1m
    input_series:
      - { series: 'up{job="shardwright", instance="m1"}', values: 1x40 }
      - { series: 'up{job="shardwright", instance="m2"}', values: 1x10 0x30 }
      - { series: 'shardwright_ready{job="shardwright", instance="m1"}', values: 1x10 0x30 }
      - { series: 'shardwright_raft_leader_changes_total{job="shardwright", instance="m1"}', values: 0x10 1+1x30 }
      - { series: 'shardwright_digest_mismatch{job="shardwright", instance="m1"}', values: 0x10 1x30 }
      - { series: 'shardwright_disk_stalled{job="shardwright", instance="m1"}', values: 0x10 1x30 }
      - { series: 'shardwright_log_syncs_total{job="shardwright", instance="m1"}', values: 0+100x40 }
      - { series: 'shardwright_log_sync_seconds_total{job="shardwright", instance="m1"}', values: 0+1x10 20+10x30 }
      - { series: 'shardwright_requests_refused_total{job="shardwright", instance="m1", reason="overloaded"}', values: 0x10 1+1x30 }
      - { series: 'shardwright_certificate_expiry_timestamp_seconds{job="shardwright", instance="m1"}', values: 9000000x10 90000x30 }
      - { series: 'shardwright_credentials_reload_failed{job="shardwright", instance="m1"}', values: 0x10 1x30 }
      - { series: 'shardwright_config_reload_failed{job="shardwright", instance="m1"}', values: 0x10 1x30 }
      - { series: 'shardwright_log_lines_dropped_total{job="shardwright", instance="m1"}', values: 0x10 1+1x30 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing", alertname!="ShardwrightClusterDown"})
        eval_time: 10m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing", alertname!="ShardwrightClusterDown"})
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="ShardwrightMemberDown"}', value: 1 }
          - { labels: '{alertname="ShardwrightMemberNotReady"}', value: 1 }
          - { labels: '{alertname="ShardwrightLeaderFlapping"}', value: 1 }
          - { labels: '{alertname="ShardwrightStateDiverged"}', value: 1 }
          - { labels: '{alertname="ShardwrightDiskStalled"}', value: 1 }
          - { labels: '{alertname="ShardwrightDiskSlow"}', value: 1 }
          - { labels: '{alertname="ShardwrightShedding"}', value: 1 }
          - { labels: '{alertname="ShardwrightCertificateExpiring"}', value: 1 }
          - { labels: '{alertname="ShardwrightCredentialsNotReloaded"}', value: 1 }
          - { labels: '{alertname="ShardwrightConfigNotReloaded"}', value: 1 }
          - { labels: '{alertname="ShardwrightLogLinesDropped"}', value: 1 }
  - name: a series that ends under a leader raises nothing, as when a service is dropped or release 1 stops leading
    interval: 1m
    input_series:
      - { series: 'shardwright_raft_is_leader{job="shardwright", instance="m1"}', values: 1 0x9 }
      - { series: 'shardwright_channels_without_owner{job="shardwright", instance="m1"}', values: 3 stale }
      - { series: 'shardwright_raft_is_leader{job="shardwright", instance="m2"}', values: 0 1x9 }
      - { series: 'shardwright_service_channels_without_owner{job="shardwright", instance="m2", service="typo"}', values: _ 3 stale }
    alert_rule_test:
      - { alertname: ShardwrightChannelsWithoutOwner, eval_time: 4m, exp_alerts: [] }
