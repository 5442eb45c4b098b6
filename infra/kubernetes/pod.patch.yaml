# What every role's pod has in common.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: every-role
spec:
  template:
    spec:
      automountServiceAccountToken: false
      # The service taskfleet-tools would otherwise set TASKFLEET_TOOLS_PORT to a URL.
      enableServiceLinks: false
      # Longer than the pause before a stop and TASKFLEET_DRAIN_MS together.
      terminationGracePeriodSeconds: 35
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      volumes:
        - { name: tmp, emptyDir: {} }
      containers:
        - name: taskfleet
          envFrom:
            - configMapRef: { name: taskfleet }
            - secretRef: { name: taskfleet }
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
