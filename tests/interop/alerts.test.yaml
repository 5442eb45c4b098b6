rule_files: [../../infra/prometheus/alerts.yaml]
tests:
  - name: each agent raises only the alert that fits it
    interval: 1m
    input_series:
      - { series: taskfleet_database_up, values: 1+0x20 }
      - { series: taskfleet_webhook_oldest_wait_seconds, values: 900+60x20 }
      - { series: 'taskfleet_backlog{agent="unserved"}', values: 5+0x20 }
      - { series: 'taskfleet_oldest_wait_seconds{agent="unserved"}', values: 200+0x20 }
      - { series: 'taskfleet_workers{agent="unserved"}', values: 0+0x20 }
      - { series: 'taskfleet_paused{agent="unserved"}', values: 0+0x20 }
      - { series: 'taskfleet_backlog{agent="slow"}', values: 5+0x20 }
      - { series: 'taskfleet_oldest_wait_seconds{agent="slow"}', values: 200+0x20 }
      - { series: 'taskfleet_workers{agent="slow"}', values: 2+0x20 }
      - { series: 'taskfleet_paused{agent="slow"}', values: 0+0x20 }
      - { series: 'taskfleet_backlog{agent="paused"}', values: 5+0x20 }
      - { series: 'taskfleet_oldest_wait_seconds{agent="paused"}', values: 200+0x20 }
      - { series: 'taskfleet_workers{agent="paused"}', values: 0+0x20 }
      - { series: 'taskfleet_paused{agent="paused"}', values: 1+0x20 }
      - { series: 'taskfleet_tasks_ended_total{agent="broken",state="failed"}', values: 0+2x20 }
      - { series: 'taskfleet_tasks_ended_total{agent="broken",state="completed"}', values: 0+10x20 }
      - { series: 'taskfleet_tasks_ended_total{agent="busy",state="failed"}', values: 0+2x20 }
      - { series: 'taskfleet_tasks_ended_total{agent="busy",state="completed"}', values: 0+1000x20 }
      - { series: 'taskfleet_runs_total{agent="broken",outcome="crashed"}', values: 0+1x20 }
      - { series: 'taskfleet_runs_total{agent="busy",outcome="crashed"}', values: 0 0 50+0x18 }
      - { series: 'taskfleet_runs_total{agent="slow",outcome="outage"}', values: 0+1x20 }
    alert_rule_test:
      - eval_time: 15m
        alertname: TaskfleetNoWorker
        exp_alerts:
          - exp_labels: { agent: unserved, severity: critical }
            exp_annotations: { summary: "unserved has tasks waiting, and no worker." }
      - eval_time: 15m
        alertname: TaskfleetBacklogOld
        exp_alerts:
          - exp_labels: { agent: slow, severity: warning }
            exp_annotations: { summary: "Tasks wait over two minutes for slow." }
      - eval_time: 15m
        alertname: TaskfleetTasksFailing
        exp_alerts:
          - exp_labels: { agent: broken, severity: warning }
            exp_annotations: { summary: "Over 5% of the tasks of broken fail." }
      - eval_time: 15m
        alertname: TaskfleetWorkersCrashing
        exp_alerts:
          - exp_labels: { agent: broken, severity: warning }
            exp_annotations: { summary: "Workers keep dying or freezing while they run broken." }
      - eval_time: 15m
        alertname: TaskfleetOutage
        exp_alerts:
          - exp_labels: { agent: slow, severity: warning }
            exp_annotations: { summary: "slow cannot reach its model or the tool service." }
      - eval_time: 15m
        alertname: TaskfleetWebhooksLate
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "A webhook has been undelivered for over 15 minutes." }
      - eval_time: 15m
        alertname: TaskfleetDatabaseDown
        exp_alerts: []
      - eval_time: 15m
        alertname: TaskfleetNoGateway
        exp_alerts: []
  - name: the database is away
    interval: 1m
    input_series:
      - { series: taskfleet_database_up, values: 0+0x20 }
    alert_rule_test:
      - eval_time: 15m
        alertname: TaskfleetDatabaseDown
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "No gateway reaches Postgres, so tasks are being refused." }
  - name: the gateways have gone
    interval: 1m
    input_series:
      - { series: taskfleet_database_up, values: 1 1 stale }
    alert_rule_test:
      - eval_time: 15m
        alertname: TaskfleetNoGateway
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "No gateway can be scraped." }
