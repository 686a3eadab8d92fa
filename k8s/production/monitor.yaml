# Needs the Prometheus Operator.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: tidemark
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: tidemark}
  podMetricsEndpoints:
    - port: http
      interval: 15s
      relabelings:
        # The alerts and the dashboard know the jobs as tidemark-worker and tidemark-api.
        - sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component]
          targetLabel: job
          replacement: tidemark-$1
