# For `promtool test rules`. Each alert has a case that fires and one that does not.
rule_files: [../../charts/redrive/files/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'redrive_objects{job="r",kind="Execution",namespace="shop",phase="Tombstoned",reason="ChainGap"}', values: 3x20}
      - {series: 'redrive_objects{job="r",kind="Execution",namespace="lab",phase="Blocked",reason="ChainGap"}', values: 9x20}
    alert_rule_test:
      - {alertname: RedriveTombstonesStanding, eval_time: 10m, exp_alerts: []}
      - alertname: RedriveTombstonesStanding
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: r, kind: Execution, namespace: shop, reason: ChainGap, severity: warning}
            exp_annotations: {summary: 3 Execution objects in shop are tombstoned as ChainGap}

  # The second operator polls as much, but gives up.
  - interval: 1m
    input_series:
      - {series: 'redrive_drive_total{job="inert",kind="Execution",stage="noop"}', values: 0+5x70}
      - {series: 'redrive_reconcile_giveup_total{job="inert",kind="Execution",reason="max_stall"}', values: 0x70}
      - {series: 'redrive_drive_total{job="fine",kind="Execution",stage="noop"}', values: 0+5x70}
      - {series: 'redrive_reconcile_giveup_total{job="fine",kind="Execution",reason="max_stall"}', values: 0x30 1x40}
    alert_rule_test:
      - {alertname: RedriveCapInert, eval_time: 45m, exp_alerts: []}
      - alertname: RedriveCapInert
        eval_time: 65m
        exp_alerts:
          - exp_labels: {job: inert, severity: warning}
            exp_annotations: {summary: "Executions have been polled in vain for an hour, and none was given up on"}

  # On time for 20 minutes, and then late.
  - interval: 1m
    input_series:
      - {series: 'redrive_poll_lag_seconds_bucket{job="r",le="60.0"}', values: 0+10x20 200x30}
      - {series: 'redrive_poll_lag_seconds_bucket{job="r",le="300.0"}', values: 0+10x51}
      - {series: 'redrive_poll_lag_seconds_bucket{job="r",le="+Inf"}', values: 0+10x51}
    alert_rule_test:
      - {alertname: RedrivePollLag, eval_time: 20m, exp_alerts: []}
      - alertname: RedrivePollLag
        eval_time: 45m
        exp_alerts:
          - exp_labels: {job: r, severity: warning}
            exp_annotations: {summary: A tenth of the polls run more than a minute late}

  # A probe does not reset it; closing does.
  - interval: 1m
    input_series:
      - {series: 'redrive_circuit_state{job="r",namespace="shop",policy="billing"}', values: 2x4 1 2x8 0x5}
    alert_rule_test:
      - {alertname: RedriveBreakerOpen, eval_time: 17m, exp_alerts: []}
      - alertname: RedriveBreakerOpen
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: r, namespace: shop, policy: billing, severity: warning}
            exp_annotations: {summary: The breaker of StepPolicy shop/billing is open}

  # An owed pass that is being tried again is still owed. A long first pass is not.
  - interval: 1m
    input_series:
      - {series: 'redrive_objects{job="r",kind="PackReconcile",namespace="data",phase="Owed",reason="ListFailed"}', values: 1x19 stale}
      - {series: 'redrive_objects{job="r",kind="PackReconcile",namespace="data",phase="Reconciling",reason="ListFailed"}', values: _x20 1x20}
      - {series: 'redrive_objects{job="r",kind="PackReconcile",namespace="big",phase="Reconciling"}', values: 1x40}
    alert_rule_test:
      - {alertname: RedrivePassOwed, eval_time: 25m, exp_alerts: []}
      - alertname: RedrivePassOwed
        eval_time: 35m
        exp_alerts:
          - exp_labels: {job: r, namespace: data, severity: warning}
            exp_annotations: {summary: "A catalog in data may lack packs: its pass has been owed for 30 minutes"}

  # One trigger pauses with a pack that came after a minute. The other has nothing to do.
  - interval: 1m
    input_series:
      - {series: 'redrive_trigger_paused{job="r",namespace="data",name="lake"}', values: 1x90}
      - {series: 'redrive_trigger_paused{job="r",namespace="data",name="idle"}', values: 0x90}
      - {series: 'redrive_trigger_oldest_pending_timestamp_seconds{job="r",namespace="data",name="lake"}', values: 60x90}
      - {series: 'redrive_trigger_oldest_pending_timestamp_seconds{job="r",namespace="data",name="idle"}', values: 0x90}
    alert_rule_test:
      - {alertname: RedriveTriggerPaused, eval_time: 10m, exp_alerts: []}
      - alertname: RedriveTriggerPaused
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: r, namespace: data, name: lake, severity: warning}
            exp_annotations: {summary: "The trigger of PackReconcile data/lake has paused, and loads nothing"}
      - {alertname: RedriveTriggerBehind, eval_time: 70m, exp_alerts: []}
      - alertname: RedriveTriggerBehind
        eval_time: 80m
        exp_alerts:
          - exp_labels: {job: r, namespace: data, name: lake, severity: warning}
            exp_annotations: {summary: A pack of PackReconcile data/lake has waited over an hour for its load}

  # A busy leader whose backlog is always young, then an outage of the database, and a standby that has no backlog.
  - interval: 1m
    input_series:
      - {series: 'redrive_history_unrecorded{job="r",instance="a"}', values: 7x30}
      - {series: 'redrive_history_oldest_unrecorded_timestamp_seconds{job="r",instance="a"}', values: 1+60x10 601x19}
      - {series: 'redrive_history_unrecorded{job="r",instance="b"}', values: 0x30}
      - {series: 'redrive_history_oldest_unrecorded_timestamp_seconds{job="r",instance="b"}', values: 0x30}
    alert_rule_test:
      - {alertname: RedriveHistoryBehind, eval_time: 15m, exp_alerts: []}
      - alertname: RedriveHistoryBehind
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: r, severity: warning}
            exp_annotations: {summary: "7 ended Executions are not in the history, so their deletion waits"}

  # A leader, then two replicas that stand by, then none at all.
  - interval: 1m
    input_series:
      - {series: 'redrive_leader{job="r",instance="a"}', values: 1x9 0x9 stale}
      - {series: 'redrive_leader{job="r",instance="b"}', values: 0x19 stale}
    alert_rule_test:
      - {alertname: RedriveNoLeader, eval_time: 9m, exp_alerts: []}
      - alertname: RedriveNoLeader
        eval_time: 17m
        exp_alerts:
          - {exp_labels: {job: r, severity: critical}, exp_annotations: {summary: No redrive replica is acting}}
      - alertname: RedriveNoLeader
        eval_time: 27m
        exp_alerts:
          - {exp_labels: {severity: critical}, exp_annotations: {summary: No redrive replica is acting}}
