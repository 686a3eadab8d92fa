apiVersion: apps/v1
kind: Deployment
metadata:
  name: tidemark-api
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: api}
  template:
    metadata:
      labels: {app.kubernetes.io/component: api}
    spec:
      terminationGracePeriodSeconds: 60
      containers:
        - name: api
          image: tidemark
          args: [serve, --host, 0.0.0.0, --port, "8080"]
          envFrom:
            - configMapRef: {name: tidemark}
            - secretRef: {name: tidemark-engines}
          env:
            - name: TIDEMARK_API_KEY
              valueFrom:
                secretKeyRef: {name: tidemark-admin, key: TIDEMARK_API_KEY}
          ports:
            - {name: http, containerPort: 8080}
          lifecycle:
            # Requests keep coming until every proxy has heard that the pod is going.
            preStop:
              sleep: {seconds: 5}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            # An outage hits every pod at once. With Kafka alone they can send, and with ClickHouse alone, read.
            httpGet: {path: "/readyz?need=either", port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: tidemark-api
spec:
  selector: {app.kubernetes.io/component: api}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tidemark-api
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: api}
