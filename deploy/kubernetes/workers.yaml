# A StatefulSet provides stable pod names: a pod that restarts with the same name immediately aborts
# any Kafka transaction that it left open.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: fraud-triage
spec:
  serviceName: fraud-triage-workers
  podManagementPolicy: Parallel
  selector:
    matchLabels: &worker { app.kubernetes.io/component: worker }
  template:
    metadata:
      labels: *worker
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 45
      securityContext: { runAsNonRoot: true, seccompProfile: { type: RuntimeDefault } }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: { matchLabels: *worker }
      containers:
        - name: worker
          image: fraud-triage
          args: [run, --policy, /etc/fraud-triage/policy.toml, --listen, "0.0.0.0:8300"]
          env:
            - name: FRAUD_TRIAGE_WORKER_ID
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
          envFrom:
            - configMapRef: { name: fraud-triage-settings }
            - secretRef: { name: fraud-triage, optional: true }
          ports:
            - { name: http, containerPort: 8300 }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 5
            failureThreshold: 120
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: { cpu: 500m, memory: 384Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: policy, mountPath: /etc/fraud-triage, readOnly: true }
      volumes:
        - name: policy
          configMap: { name: fraud-triage-policy }
---
apiVersion: v1
kind: Service
metadata:
  name: fraud-triage-workers
spec:
  clusterIP: None
  selector: { app.kubernetes.io/component: worker }
  ports:
    - { name: http, port: 8300, targetPort: http }
---
apiVersion: v1
kind: Service
metadata:
  name: fraud-triage
spec:
  selector: { app.kubernetes.io/component: worker }
  ports:
    - { name: http, port: 8300, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: fraud-triage
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/component: worker }
