apiVersion: apps/v1
kind: Deployment
metadata:
  name: taskfleet-gateway
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0 }
  selector:
    matchLabels: { app.kubernetes.io/name: taskfleet, app.kubernetes.io/component: gateway }
  template:
    metadata:
      labels: { app.kubernetes.io/name: taskfleet, app.kubernetes.io/component: gateway }
    spec:
      containers:
        - name: taskfleet
          image: taskfleet
          args: [gateway]
          ports:
            - { name: http, containerPort: 8000 }
          resources:
            requests: { cpu: 250m, memory: 256Mi }
            limits: { memory: 1Gi }
          startupProbe: { httpGet: { path: /health, port: http }, periodSeconds: 2, failureThreshold: 60 }
          livenessProbe: { httpGet: { path: /health, port: http }, timeoutSeconds: 5 }
          readinessProbe: { httpGet: { path: /ready, port: http }, timeoutSeconds: 5, periodSeconds: 5 }
          # Lets the service stop sending requests before the listener closes.
          lifecycle: { preStop: { exec: { command: [sleep, "5"] } } }
---
apiVersion: v1
kind: Service
metadata:
  name: taskfleet-gateway
spec:
  selector: { app.kubernetes.io/name: taskfleet, app.kubernetes.io/component: gateway }
  ports:
    - { name: http, port: 8000, targetPort: http }
