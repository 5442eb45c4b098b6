apiVersion: apps/v1
kind: Deployment
metadata:
  name: taskfleet-worker
spec:
  # autoscaling.yaml sets the replicas.
  strategy:
    rollingUpdate: { maxUnavailable: 0 }
  selector:
    matchLabels: { app.kubernetes.io/name: taskfleet, app.kubernetes.io/component: worker }
  template:
    metadata:
      labels: { app.kubernetes.io/name: taskfleet, app.kubernetes.io/component: worker }
    spec:
      containers:
        - name: taskfleet
          image: taskfleet
          args: [worker, --concurrency, "100"]
          ports:
            - { name: http, containerPort: 8004 }
          resources:
            requests: { cpu: 500m, memory: 512Mi }
            limits: { memory: 1Gi }
          startupProbe: { httpGet: { path: /health, port: http }, periodSeconds: 2, failureThreshold: 60 }
          livenessProbe: { httpGet: { path: /health, port: http }, timeoutSeconds: 5 }
          readinessProbe: { httpGet: { path: /ready, port: http }, timeoutSeconds: 5, periodSeconds: 5 }
