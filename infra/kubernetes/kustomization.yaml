# Needs Postgres, Redis, KEDA, and a secret that holds the two URLs and any model keys:
#   kubectl create secret generic taskfleet --from-literal=DATABASE_URL=... --from-literal=REDIS_URL=...
#   kubectl apply -k infra/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [migrate.yaml, gateway.yaml, tools.yaml, worker.yaml, autoscaling.yaml]
patches:
  - path: pod.patch.yaml
    target: { kind: Deployment|Job }
images:
  # Where you pushed the image that infra/Dockerfile builds.
  - { name: taskfleet, newName: registry.example.com/taskfleet, newTag: 0.1.0 }
configMapGenerator:
  - name: taskfleet
    literals:
      - HOST=0.0.0.0
      - TASKFLEET_AUTH=keys
      - TASKFLEET_TOOLS_URL=http://taskfleet-tools:8003/mcp
      - TASKFLEET_WORKER_PORT=8004
