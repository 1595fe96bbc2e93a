# Applies policy.toml once per change, including a revert.
#
# Any change replaces this pod; a Job would not rerun for a previously applied version. If the pod
# restarts for another reason, --if-changed does nothing, so a manual policy change is preserved.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fraud-triage-policy
spec:
  replicas: 1
  strategy: { type: Recreate }  # prevents two versions from being applied concurrently
  selector:
    matchLabels: &policy { app.kubernetes.io/component: policy }
  template:
    metadata:
      labels: *policy
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 1
      securityContext: { runAsNonRoot: true, seccompProfile: { type: RuntimeDefault } }
      initContainers:
        - name: apply
          image: fraud-triage
          args: [policy, apply, /etc/fraud-triage/policy.toml, --if-changed, --who, kubernetes]
          envFrom:
            - configMapRef: { name: fraud-triage-settings }
            - secretRef: { name: fraud-triage, optional: true }
          resources:
            requests: { cpu: 10m, memory: 128Mi }
            limits: { memory: 512Mi }
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: policy, mountPath: /etc/fraud-triage, readOnly: true }
      containers:
        - name: applied
          image: fraud-triage
          command: [sleep, infinity]
          resources:
            requests: { cpu: 1m, memory: 16Mi }
            limits: { memory: 32Mi }
          securityContext: *confined
      volumes:
        - name: policy
          configMap: { name: fraud-triage-policy }
