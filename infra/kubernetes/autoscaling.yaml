apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: taskfleet-worker
spec:
  scaleTargetRef: { name: taskfleet-worker }
  # Never 0: workers also recover lost jobs, expire approvals and send webhooks.
  minReplicaCount: 1
  # Each holds Postgres connections: see docs/operations.md.
  maxReplicaCount: 10
  triggers:
    - type: postgresql
      authenticationRef: { name: taskfleet-postgres }
      metadata:
        # The backlog of agents that are not paused, and the runs in progress, so that busy workers are not removed.
        query: >-
          select (select count(*) from taskfleet.leases) + count(*) from taskfleet.tasks
          where job_id is not null and due_at <= now() and agent not in (select name from taskfleet.agents where paused)
        # Tasks for each worker: a little under its --concurrency.
        targetQueryValue: "80"
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: taskfleet-postgres
spec:
  secretTargetRef:
    - { parameter: connection, name: taskfleet, key: DATABASE_URL }
