apiVersion: apps/v1
kind: Deployment
metadata:
  name: tidemark-worker
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/component: worker}
    spec:
      # Longer than TIDEMARK_CLICKHOUSE_TIMEOUT, so that the batch in hand can be committed.
      terminationGracePeriodSeconds: 90
      containers:
        - name: worker
          image: tidemark
          args: [worker]
          envFrom:
            - configMapRef: {name: tidemark}
            - secretRef: {name: tidemark-engines}
          env:
            # The API reads recent events from each worker at this address.
            - name: TIDEMARK_WORKER_HOST
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - {name: TIDEMARK_WORKER_PORT, value: "9464"}
          ports:
            - {name: http, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 4Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tidemark-worker
spec:
  maxUnavailable: 1
  # While ClickHouse is away no worker is ready, and that should not stop a node from draining.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: worker}
