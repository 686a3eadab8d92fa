apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: tidemark

resources: [../base, namespace.yaml, scaling.yaml, monitor.yaml]

images:
  - {name: tidemark, newName: registry.example.com/tidemark}

configMapGenerator:
  - name: tidemark
    behavior: merge
    literals:
      - TIDEMARK_KAFKA=kafka-bootstrap.kafka.svc:9092
      - TIDEMARK_PARTITIONS=32

patches:
  - path: api.yaml
  - path: worker.yaml
