apiVersion: v1
kind: Namespace
metadata:
  name: tidemark
  labels: {pod-security.kubernetes.io/enforce: restricted}
