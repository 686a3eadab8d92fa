apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [migrate.yaml, worker.yaml, api.yaml]

labels:
  - pairs: {app.kubernetes.io/name: tidemark}
    includeSelectors: true

images:
  - {name: tidemark, newTag: 0.1.0}

# Its name ends in a hash of the settings, so that changing one restarts the pods.
configMapGenerator:
  - name: tidemark
    literals:
      - TIDEMARK_KAFKA=kafka:9092
      - TIDEMARK_LOG_FORMAT=json

patches:
  - path: restricted.yaml
    target: {kind: Deployment|Job}
