# Checks model calibration against late labels daily. Chargebacks arrive after Kafka's retention has
# deleted their decisions, so the export is stored on a volume and updated incrementally.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: fraud-triage-monitor
spec:
  schedule: "17 3 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      activeDeadlineSeconds: 21600
      template:
        metadata:
          labels: { app.kubernetes.io/component: monitor }
        spec:
          restartPolicy: Never
          enableServiceLinks: false
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
            fsGroup: 10001
            seccompProfile: { type: RuntimeDefault }
          containers:
            - name: monitor
              image: fraud-triage
              command: [sh, -c]
              args: [fraud-triage export --out history.csv && fraud-triage monitor history.csv]
              env:
                - { name: TMPDIR, value: /data }
              envFrom:
                - configMapRef: { name: fraud-triage-settings }
                - secretRef: { name: fraud-triage, optional: true }
              resources:
                requests: { cpu: 500m, memory: 1Gi }
                limits: { memory: 2Gi }
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: { drop: [ALL] }
              volumeMounts:
                - { name: history, mountPath: /data }
          volumes:
            - name: history
              persistentVolumeClaim: { claimName: fraud-triage-history }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: fraud-triage-history
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 50Gi }
