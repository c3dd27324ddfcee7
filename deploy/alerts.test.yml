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
          - exp_labels: { job: shardwright, instance: m2, severity: critical }
            exp_annotations: { summary: Some channels have no owner. }
      - alertname: ShardwrightImbalanced
        eval_time: 65m
        exp_alerts:
          - exp_labels: { job: shardwright, instance: m2, group: hot, severity: warning }
            exp_annotations:
              summary: A node of the group hot has half as many rows again as its share.
