apiVersion: apps/v1
kind: Deployment
metadata:
  name: tidemark-worker
spec:
  # scaling.yaml sets the number of replicas.
  template:
    spec:
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: tidemark, app.kubernetes.io/component: worker}
