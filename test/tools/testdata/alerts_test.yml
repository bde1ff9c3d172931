# Cases for "promtool test rules": each alert fires in its trouble, and none in a sound cluster.
rule_files: [../../../docs/deploy/alerts.yml]
evaluation_interval: 1m
tests:
  - name: a sound cluster, and a lone voter
    interval: 1m
    input_series:
      - {series: 'up{job="rollcall",instance="a"}', values: 1x20}
      - {series: 'up{job="other",instance="x"}', values: 0x20}
      - {series: 'rollcall_has_leader{job="rollcall",instance="a"}', values: 1x20}
      - {series: 'rollcall_is_leader{job="rollcall",instance="a"}', values: 1x20}
      - {series: 'rollcall_is_leader{job="rollcall",instance="b"}', values: 0x20}
      - {series: 'rollcall_term{job="rollcall",instance="a"}', values: 2x15 3x4}
      - {series: 'rollcall_voters{job="rollcall",instance="a"}', values: 1x20}
      - {series: 'rollcall_failures_tolerated{job="rollcall",instance="a"}', values: 0x20}
      - {series: 'rollcall_roles_vacant{job="rollcall",instance="b"}', values: 1x20}
      - {series: 'rollcall_group_members{job="rollcall",instance="a",group="g",state="alive"}', values: 1x20}
      - {series: 'rollcall_group_members{job="rollcall",instance="a",group="g",state="dead"}', values: 5x20}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 20m, exp_samples: []}

  - name: every trouble
    interval: 1m
    input_series:
      - {series: 'up{job="rollcall",instance="c"}', values: 0x20}
      - {series: 'rollcall_certificate_expiry_timestamp_seconds{job="rollcall",instance="a",certificate="node"}', values: 86400x20}
      - {series: 'rollcall_refusals_total{job="rollcall",instance="a",reason="BUSY"}', values: 0+600x20}
      - {series: 'rollcall_has_leader{job="rollcall-2",instance="z"}', values: 0x20}
      - {series: 'rollcall_is_leader{job="rollcall",instance="a"}', values: 1x20}
      - {series: 'rollcall_health_check{job="rollcall",instance="b",check="storage"}', values: 0x20}
      - {series: 'rollcall_term{job="rollcall",instance="a"}', values: 2+1x20}
      - {series: 'rollcall_voters{job="rollcall",instance="a"}', values: 3x20}
      - {series: 'rollcall_failures_tolerated{job="rollcall",instance="a"}', values: 0x20}
      - {series: 'rollcall_voter_lag_entries{job="rollcall",instance="a",voter="2"}', values: 5000x20}
      - {series: 'rollcall_voter_reachable{job="rollcall",instance="a",voter="2"}', values: 1x20}
      - {series: 'rollcall_limit_used_ratio{job="rollcall",instance="a",limit="max-items"}', values: 0.95x20}
      - {series: 'rollcall_link_state{job="rollcall",instance="a",link="east",state="stale"}', values: 1x20}
      - {series: 'rollcall_link_lag_seconds{job="rollcall",instance="a",link="east"}', values: 60x20}
      - {series: 'rollcall_roles_vacant{job="rollcall",instance="a"}', values: 1x20}
      - {series: 'rollcall_group_members{job="rollcall",instance="a",group="g",state="alive"}', values: 0x20}
      - {series: 'rollcall_group_members{job="rollcall",instance="a",group="g",state="dead"}', values: 5x20}
      - {series: 'rollcall_request_duration_seconds_bucket{job="rollcall",instance="a",method="Heartbeat",le="0.25"}', values: 0+9x20}
      - {series: 'rollcall_request_duration_seconds_bucket{job="rollcall",instance="a",method="Heartbeat",le="1"}', values: 0+10x20}
      - {series: 'rollcall_request_duration_seconds_bucket{job="rollcall",instance="a",method="Heartbeat",le="+Inf"}', values: 0+10x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="RollcallNoLeader"}', value: 1}
          - {labels: '{alertname="RollcallNodeDown"}', value: 1}
          - {labels: '{alertname="RollcallCheckFails"}', value: 1}
          - {labels: '{alertname="RollcallNoFailureTolerated"}', value: 1}
          - {labels: '{alertname="RollcallVoterLags"}', value: 1}
          - {labels: '{alertname="RollcallFrequentElections"}', value: 1}
          - {labels: '{alertname="RollcallSlowHeartbeats"}', value: 1}
          - {labels: '{alertname="RollcallNearlyFull"}', value: 1}
          - {labels: '{alertname="RollcallCertificateExpires"}', value: 1}
          - {labels: '{alertname="RollcallOverloaded"}', value: 1}
          - {labels: '{alertname="RollcallGroupDown"}', value: 1}
          - {labels: '{alertname="RollcallRoleVacant"}', value: 1}
          - {labels: '{alertname="RollcallLinkDown"}', value: 1}
          - {labels: '{alertname="RollcallLinkLags"}', value: 1}
