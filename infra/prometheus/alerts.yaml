# Every gateway reports the fleet's gauges, so they are taken with max. Each process counts its own work, so counters
# are summed. docs/observability.md says what to do about each alert.
groups:
  - name: taskfleet
    rules:
      - alert: TaskfleetNoGateway
        expr: absent(taskfleet_database_up)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No gateway can be scraped.
      - alert: TaskfleetDatabaseDown
        expr: max(taskfleet_database_up) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No gateway reaches Postgres, so tasks are being refused.
      - alert: TaskfleetNoWorker
        expr: >
          max by (agent) (taskfleet_backlog) > 0
          and max by (agent) (taskfleet_workers) == 0
          and max by (agent) (taskfleet_paused) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.agent }} has tasks waiting, and no worker."
      - alert: TaskfleetBacklogOld
        expr: >
          max by (agent) (taskfleet_oldest_wait_seconds) > 120
          and max by (agent) (taskfleet_workers) > 0
          and max by (agent) (taskfleet_paused) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Tasks wait over two minutes for {{ $labels.agent }}."
      - alert: TaskfleetTasksFailing
        expr: >
          sum by (agent) (increase(taskfleet_tasks_ended_total{state="failed"}[10m])) >= 3
          and sum by (agent) (increase(taskfleet_tasks_ended_total{state="failed"}[10m]))
          / sum by (agent) (increase(taskfleet_tasks_ended_total[10m])) > 0.05
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Over 5% of the tasks of {{ $labels.agent }} fail."
      - alert: TaskfleetWorkersCrashing
        expr: sum by (agent) (increase(taskfleet_runs_total{outcome="crashed"}[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Workers keep dying or freezing while they run {{ $labels.agent }}."
      - alert: TaskfleetOutage
        expr: sum by (agent) (increase(taskfleet_runs_total{outcome="outage"}[2m])) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.agent }} cannot reach its model or the tool service."
      - alert: TaskfleetWebhooksLate
        expr: max(taskfleet_webhook_oldest_wait_seconds) > 900
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A webhook has been undelivered for over 15 minutes.
