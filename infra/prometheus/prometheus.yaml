# For one `taskfleet start`. With separate roles, add each tool service's port and each worker's TASKFLEET_WORKER_PORT.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: taskfleet
    # With TASKFLEET_AUTH=keys, every role wants a key that has the scope deployment:
    # authorization: { credentials_file: /run/secrets/taskfleet-key }
    static_configs:
      - targets: ["127.0.0.1:8000"]
