# Prometheus alert rules for Rollcall. They expect one scrape job for each cluster, whose name
# begins with "rollcall". Facts about the whole cluster are taken from its leader.
groups:
  - name: rollcall
    rules:
      - alert: RollcallNoLeader
        expr: max by (job) (rollcall_has_leader) == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: No node of {{ $labels.job }} has a leader, so leases are running out.
          remedy: Bring back a majority of the voters. "controller health" says what each node waits for.

      - alert: RollcallNodeDown
        expr: up{job=~"rollcall.*"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Node {{ $labels.instance }} does not answer.
          remedy: Start it again; the last line of its log says why it stopped.

      - alert: RollcallCheckFails
        expr: rollcall_health_check{check!="links"} == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.check }} check fails on {{ $labels.instance }}.
          remedy: Its /healthcheck gives the reason.

      - alert: RollcallNoFailureTolerated
        expr: rollcall_failures_tolerated < 1 and rollcall_voters > 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: One more failed voter would cost {{ $labels.job }} its quorum.
          remedy: Bring back or replace the voter that "controller voters" shows as unreachable, or add a third.

      - alert: RollcallVoterLags
        expr: rollcall_voter_lag_entries > 1000 and rollcall_voter_reachable == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Voter {{ $labels.voter }} stays more than 1,000 entries behind the leader.
          remedy: Look at its disk and its network.

      - alert: RollcallFrequentElections
        expr: max by (job) (changes(rollcall_term[15m])) > 4
        labels: {severity: warning}
        annotations:
          summary: The leader of {{ $labels.job }} keeps changing.
          remedy: Look for slow disks, pauses or packet loss, or raise --leader-timeout.

      - alert: RollcallSlowHeartbeats
        expr: >-
          histogram_quantile(0.99, sum by (job, instance, le)
          (rate(rollcall_request_duration_seconds_bucket{method=~"Heartbeat|Register"}[5m]))) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Beats and registrations are slow on {{ $labels.instance }}.
          remedy: Look at the voters' load, disks and network.

      - alert: RollcallNearlyFull
        expr: rollcall_limit_used_ratio > 0.9 and on (job, instance) rollcall_is_leader == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: More than 90% of --{{ $labels.limit }} is used.
          remedy: Raise that setting on every voter, or have members drop what they no longer serve.

      - alert: RollcallCertificateExpires
        expr: rollcall_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.certificate }} certificate of {{ $labels.instance }} expires within a week.
          remedy: Write a new one over its files; no restart is needed. For short-lived certificates, lower this threshold.

      - alert: RollcallOverloaded
        expr: rate(rollcall_refusals_total{reason="BUSY"}[5m]) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Node {{ $labels.instance }} keeps refusing work.
          remedy: rollcall_load_ratio names the limit. Find the caller, add observers for readers, or raise the limit.

      - alert: RollcallGroupDown
        expr: >-
          (rollcall_group_members{state="alive"} == 0 and ignoring (state) rollcall_group_members{state="dead"} > 0)
          and on (job, instance) rollcall_is_leader == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The group "{{ $labels.group }}" has dead members and none alive.
          remedy: Run "controller members --state dead", which gives the reason for each.

      - alert: RollcallRoleVacant
        expr: rollcall_roles_vacant > 0 and on (job, instance) rollcall_is_leader == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Roles have candidates and no primary.
          remedy: Run "controller roles", which says why no candidate can have them.

      - alert: RollcallLinkDown
        expr: >-
          sum by (job, link) (rollcall_link_state{state=~"stale|full|refused"} and on (job, instance) rollcall_is_leader == 1) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The link {{ $labels.link }} is stale, full or refused.
          remedy: Run "controller links", which gives the cause.

      - alert: RollcallLinkLags
        expr: rollcall_link_lag_seconds > 30 and on (job, instance) rollcall_is_leader == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The mirror of {{ $labels.link }} is more than 30 s behind its upstream.
          remedy: Look at the network between the clusters, and at this cluster's load and disks.
