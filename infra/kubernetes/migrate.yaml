# New pods refuse to start until this has run, and the old ones serve meanwhile.
apiVersion: batch/v1
kind: Job
metadata:
  name: taskfleet-migrate
spec:
  backoffLimit: 4
  # A job cannot be changed, so it removes itself to make way for the next release's.
  ttlSecondsAfterFinished: 60
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: taskfleet
          image: taskfleet
          args: [migrate]
          resources:
            requests: { cpu: 100m, memory: 256Mi }
            limits: { memory: 1Gi }
