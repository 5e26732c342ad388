groups:
  - name: redrive
    rules:
      - alert: RedriveTombstonesStanding
        expr: sum by (job, kind, namespace, reason) (redrive_objects{phase="Tombstoned"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} {{ $labels.kind }} objects in {{ $labels.namespace }} are tombstoned as {{ $labels.reason }}"
      - alert: RedriveCapInert
        expr: >-
          sum by (job) (rate(redrive_drive_total{kind="Execution", stage="noop"}[10m])) > 0
          unless sum by (job) (increase(redrive_reconcile_giveup_total{kind="Execution"}[1h])) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Executions have been polled in vain for an hour, and none was given up on
      - alert: RedrivePollLag
        expr: histogram_quantile(0.9, sum by (job, le) (rate(redrive_poll_lag_seconds_bucket[10m]))) > 60
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A tenth of the polls run more than a minute late
      - alert: RedriveBreakerOpen
        expr: max by (job, namespace, policy) (redrive_circuit_state) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The breaker of StepPolicy {{ $labels.namespace }}/{{ $labels.policy }} is open"
      - alert: RedrivePassOwed
        expr: sum by (job, namespace) (redrive_objects{kind="PackReconcile", phase!="Suspended", reason!=""}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "A catalog in {{ $labels.namespace }} may lack packs: its pass has been owed for 30 minutes"
      - alert: RedriveTriggerPaused
        expr: max by (job, namespace, name) (redrive_trigger_paused) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The trigger of PackReconcile {{ $labels.namespace }}/{{ $labels.name }} has paused, and loads nothing"
      - alert: RedriveTriggerBehind
        expr: time() - max by (job, namespace, name) (redrive_trigger_oldest_pending_timestamp_seconds > 0) > 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A pack of PackReconcile {{ $labels.namespace }}/{{ $labels.name }} has waited over an hour for its load"
      - alert: RedriveHistoryBehind
        expr: max by (job, namespace) (redrive_history_unrecorded) > 0 and time() - min by (job, namespace) (redrive_history_oldest_unrecorded_timestamp_seconds > 0) > 120
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} ended Executions are not in the history, so their deletion waits"
      - alert: RedriveNoLeader
        expr: max by (job, namespace) (redrive_leader) == 0 or absent(redrive_leader)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No redrive replica is acting
