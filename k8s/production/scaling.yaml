# Needs KEDA. It reads lag from Kafka, where the group's offsets mirror the workers' checkpoints.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: tidemark-worker
spec:
  scaleTargetRef: {name: tidemark-worker}
  minReplicaCount: 2
  maxReplicaCount: 32 # TIDEMARK_PARTITIONS: any more would have none.
  advanced:
    horizontalPodAutoscalerConfig:
      # Each change is a rebalance, after which workers load their devices' state again.
      behavior:
        scaleUp:
          stabilizationWindowSeconds: 120
        scaleDown:
          stabilizationWindowSeconds: 900
          policies: [{type: Pods, value: 1, periodSeconds: 300}]
  triggers:
    - type: kafka
      metadata:
        bootstrapServersFromEnv: TIDEMARK_KAFKA
        consumerGroup: tidemark.workers
        topic: tidemark.messages
        offsetResetPolicy: earliest
        lagThreshold: "100000" # For each worker: two full batches.
        excludePersistentLag: "true" # More workers cannot help while ClickHouse is away.
