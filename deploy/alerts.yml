# Prometheus alert rules for one cluster per `job`. docs/monitoring.md says what to do about each.
#
# A rule about placement or the store reads the leader's metric, drops `instance`, and keeps the last value for five
# minutes while nobody leads. So an election does not start its timer again.
groups:
  - name: shardwright
    rules:
      - alert: ShardwrightMemberDown
        expr: up{job=~".*shardwright.*"} == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer."
      - alert: ShardwrightClusterDown
        # Service discovery may drop a member that is down, so a job that has lost its targets counts too.
        expr: |
          (count by (job) (last_over_time(up{job=~".*shardwright.*"}[1h])) unless max by (job) (up) == 1)
          or on () absent(last_over_time(up{job=~".*shardwright.*"}[1h]))
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: No member answers, so owners stop and nothing can change.
      - alert: ShardwrightNoLeader
        expr: max by (job) (shardwright_raft_has_leader) == 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: No member has a leader, so owners stop and nothing can change.
      - alert: ShardwrightMemberNotReady
        expr: shardwright_ready == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has no quorum, is lagging, or has a bad disk."
      - alert: ShardwrightLeaderFlapping
        expr: max by (job) (increase(shardwright_raft_leader_changes_total[15m])) > 5
        labels: { severity: warning }
        annotations:
          summary: Leadership keeps changing.
      - alert: ShardwrightStateDiverged
        expr: shardwright_digest_mismatch == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} and another member differ at an equal log index."
      - alert: ShardwrightDiskStalled
        expr: shardwright_disk_stalled == 1
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot sync its log."
      - alert: ShardwrightDiskSlow
        expr: rate(shardwright_log_sync_seconds_total[5m]) / rate(shardwright_log_syncs_total[5m]) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "A log sync on {{ $labels.instance }} takes over 50 ms on average."
      - record: job_service:channels_without_owner:max
        # A leader of release 1 has no figure by service.
        expr: |
          max by (job, service) (
            shardwright_service_channels_without_owner
              or on (job, instance) (shardwright_channels_without_owner and shardwright_raft_is_leader == 1)
          )
      - alert: ShardwrightChannelsWithoutOwner
        # A service's series ends with the service, so here the last value is kept only while nobody leads.
        expr: |
          job_service:channels_without_owner:max > 0
          or last_over_time(job_service:channels_without_owner:max[5m]) > 0
            unless on (job) shardwright_raft_is_leader == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Some channels{{ with $labels.service }} of the service {{ . }}{{ end }} have no owner.
      - alert: ShardwrightChannelsWithoutRoute
        expr: |
          last_over_time(max by (job, service) (shardwright_service_channels_without_route)[5m:15s]) > 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: Some channels of the service {{ $labels.service }} cannot be read.
      # These two are for an objective of 99.9% over 30 days: 0.001 is the budget, and an hour at 14.4 times that rate
      # spends 2% of it. They also catch gaps that are too short for the two alerts above, and too many.
      - alert: ShardwrightOwnerBudgetBurning
        expr: |
          sum by (job, service) (rate(shardwright_service_without_owner_seconds_total[1h]))
            / sum by (job, service) (rate(shardwright_service_owner_wanted_seconds_total[1h])) > 14.4 * 0.001
          and sum by (job, service) (rate(shardwright_service_without_owner_seconds_total[5m]))
            / sum by (job, service) (rate(shardwright_service_owner_wanted_seconds_total[5m])) > 14.4 * 0.001
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The service {{ $labels.service }} is fast using up its budget of time without an owner.
      - alert: ShardwrightRouteBudgetBurning
        expr: |
          sum by (job, service) (rate(shardwright_service_without_route_seconds_total[1h]))
            / sum by (job, service) (rate(shardwright_service_route_wanted_seconds_total[1h])) > 14.4 * 0.001
          and sum by (job, service) (rate(shardwright_service_without_route_seconds_total[5m]))
            / sum by (job, service) (rate(shardwright_service_route_wanted_seconds_total[5m])) > 14.4 * 0.001
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The service {{ $labels.service }} is fast using up its budget of time without a route.
      - alert: ShardwrightHandoversSlow
        expr: |
          histogram_quantile(0.9, sum by (job, service, le) (rate(shardwright_service_handover_seconds_bucket[30m]))) > 300
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Over a tenth of the hand-overs in the service {{ $labels.service }} take more than five minutes.
      - alert: ShardwrightBalancingNeverEnds
        expr: sum by (job, service) (increase(shardwright_service_moves_total{cause="imbalance"}[15m])) > 0
        for: 3h
        labels: { severity: warning }
        annotations:
          summary: The service {{ $labels.service }} has been moving work for balance for three hours.
      - alert: ShardwrightLeasesKeepExpiring
        expr: sum by (job) (increase(shardwright_lease_expiries_total[10m])) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Nodes keep dying, or losing touch with the leader.
      - alert: ShardwrightProposalsRefused
        expr: sum by (job) (increase(shardwright_proposals_refused_total[5m])) > 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: The leader's own proposals are being refused, so placement may be stuck.
      - alert: ShardwrightStandbysMissing
        expr: |
          last_over_time(max by (job) (
            shardwright_standbys_wanted - shardwright_standbys_warm
          )[5m:15s]) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Some channels have fewer warm standbys than they should.
      - alert: ShardwrightServiceWithoutNodes
        expr: |
          last_over_time(max by (job, service) (
            shardwright_service_collections * (shardwright_service_nodes_up == bool 0)
          )[5m:15s]) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: The service {{ $labels.service }} has collections, and no node that is up.
      - alert: ShardwrightNotServed
        expr: |
          last_over_time(max by (job) (
            shardwright_assignments_wanted - shardwright_assignments_served and shardwright_raft_is_leader == 1
          )[5m:15s]) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Some assignments have not been served for half an hour.
      - alert: ShardwrightLoadsFailing
        expr: |
          last_over_time(max by (job) (
            shardwright_assignments_failing and shardwright_raft_is_leader == 1
          )[5m:15s]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Nodes keep failing to load something.
      - alert: ShardwrightZoneCannotBeLost
        expr: |
          last_over_time(max by (job) (shardwright_zones_at_risk)[5m:15s]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The loss of one zone would stop reads of a replicated collection.
      - alert: ShardwrightImbalanced
        expr: |
          last_over_time(max by (job, group) (
            shardwright_row_imbalance and on (job, instance) shardwright_raft_is_leader == 1
              unless on (job, instance) shardwright_node_resource_used > 0
          )[5m:15s]) > 1.5
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "A node of the group {{ $labels.group }} has over 1.5 times its share of rows."
      - alert: ShardwrightNodeOverloaded
        expr: |
          last_over_time(max by (job, node, resource) (
            shardwright_node_resource_used / shardwright_node_resource_amount
          )[5m:15s]) > 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The node {{ $labels.node }} uses more {{ $labels.resource }} than it has."
      - alert: ShardwrightLoadReportsRefused
        expr: sum by (job) (rate(shardwright_load_reports_refused_total[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Workers' reports of load are being refused.
      - alert: ShardwrightRollHalted
        expr: max by (job, node) (shardwright_node_awaited) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Node {{ $labels.node }} has not been ready since its restart, and holds up the roll."
      - alert: ShardwrightShedding
        expr: rate(shardwright_requests_refused_total{reason="overloaded"}[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is overloaded, and is rejecting client requests."
      - alert: ShardwrightStoreNearlyFull
        expr: |
          last_over_time(max by (job) (
            shardwright_kv_bytes / shardwright_kv_quota_bytes and shardwright_raft_is_leader == 1
          )[5m:15s]) > 0.85
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The key-value store is near its quota.
      - alert: ShardwrightCertificateExpiring
        expr: shardwright_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: { severity: warning }
        annotations:
          summary: "The certificate of {{ $labels.instance }} expires within two weeks."
      - alert: ShardwrightCredentialsNotReloaded
        expr: shardwright_credentials_reload_failed == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot use its changed certificate or tokens, and would not restart."
      - alert: ShardwrightConfigNotReloaded
        expr: shardwright_config_reload_failed == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot use its changed config file, and would not restart."
      - alert: ShardwrightLogLinesDropped
        expr: increase(shardwright_log_lines_dropped_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is dropping log lines."
