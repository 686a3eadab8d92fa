apiVersion: batch/v1
kind: Job
metadata:
  name: tidemark-migrate
spec:
  backoffLimit: 10
  # A Job cannot be changed. Once this one has gone, the next release can make its own.
  ttlSecondsAfterFinished: 300
  template:
    metadata:
      labels: {app.kubernetes.io/component: migrate}
    spec:
      restartPolicy: Never
      containers:
        - name: migrate
          image: tidemark
          args: [migrate]
          envFrom:
            - configMapRef: {name: tidemark}
            - secretRef: {name: tidemark-engines}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
